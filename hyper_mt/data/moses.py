"""Moses tokenisation with lowercasing, the form in which IWSLT'14 is trained and scored."""

import functools
from typing import Any


def tokenize(line: str, language: str) -> str:
    tokenized: str = _tools(language)[0].tokenize(line.replace("’", "'"), return_str=True)
    return tokenized.lower()


def detokenize(line: str, language: str) -> str:
    return _tools(language)[1].detokenize(line.split())


@functools.cache
def _tools(language: str) -> tuple[Any, Any]:
    # Half a second to import, which other corpora need not pay.
    import sacremoses

    return sacremoses.MosesTokenizer(language), sacremoses.MosesDetokenizer(language)
