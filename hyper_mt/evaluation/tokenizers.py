"""Which of sacreBLEU's tokenizers a text needs."""

import functools
from collections.abc import Sequence

import regex

from hyper_mt.data.languages import UNSPACED, base
from hyper_mt.support.progress import say

# sacreBLEU's choices. 13a and none take a clause without spaces for one word.
_BY_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
SAMPLE_LINES = 500


def choose_tokenizer(usual: str, language: str | None, references: Sequence[str]) -> str:
    """`usual`, unless that cannot find the words of this language or of this text."""
    if usual not in ("13a", "none"):
        return usual
    sample = " ".join(references[:: max(len(references) // SAMPLE_LINES, 1)])
    needed = _by_script(sample)
    if usual == "13a" and language:
        needed = _BY_LANGUAGE.get(base(language), needed)
    return _installed(needed) if needed else usual


def _by_script(text: str) -> str | None:
    """None for text that has spaces between its words, or has been given some."""
    runs = regex.findall(rf"[{UNSPACED}][{UNSPACED}\p{{M}}]*", text)
    unspaced, letters = "".join(runs), len(regex.findall(r"[\p{L}\p{M}]", text))
    if len(unspaced) <= 0.3 * letters:
        return None
    kana, han = (len(regex.findall(rf"\p{{{s}}}", unspaced)) for s in ("Hiragana", "Han"))
    is_ideographic = kana + han > 0.3 * len(unspaced)
    if len(unspaced) < (2.5 if is_ideographic else 6) * len(runs):
        return None
    return "char" if not is_ideographic else "ja-mecab" if kana > 0.1 * han else "zh"


@functools.cache
def _installed(tokenizer: str) -> str:
    from sacrebleu.metrics import BLEU

    try:
        BLEU(tokenize=tokenizer)
    except RuntimeError:
        say(f"scoring by characters: for {tokenizer}, run pip install 'sacrebleu[{tokenizer[:2]}]'")
        return "char"
    return tokenizer
