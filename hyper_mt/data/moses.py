"""Moses tokenisation, the form in which IWSLT'14 is trained and scored."""

import functools
import re
from typing import Any

# Moses splits the period off a line's last word, even off an abbreviation; sacremoses does not.
_LAST_PERIOD = re.compile(r"(?<=[^\s.])\.$")
_ATTACHED_PUNCTUATION = re.compile(r"""[^\W\d][,!?:](\s|$)|[^\s.]\.\s*$|['"]""")


def tokenize(line: str, language: str, lowercase: bool = True) -> str:
    tokenized: str = _tools(language)[0].tokenize(line.replace("’", "'"), return_str=True)
    tokenized = _LAST_PERIOD.sub(" .", tokenized)
    return tokenized.lower() if lowercase else tokenized


def detokenize(line: str, language: str) -> str:
    return _tools(language)[1].detokenize(line.split())


def is_raw(line: str, lowercase: bool) -> bool:
    """Whether the line plainly has not been through `tokenize`."""
    return (lowercase and line != line.lower()) or bool(_ATTACHED_PUNCTUATION.search(line))


@functools.cache
def _tools(language: str) -> tuple[Any, Any]:
    # Half a second to import, which other corpora need not pay.
    import sacremoses

    return sacremoses.MosesTokenizer(language), sacremoses.MosesDetokenizer(language)
