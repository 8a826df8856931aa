"""How a run translates and is scored: a recipe's [decode] and [score]."""

import numbers
from typing import Any

from hyper_mt.errors import UserError

TOKENIZERS = "13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab"
DECODE = {"beam": 4, "lenpen": 1.0}
SCORE = {"tokenize": "13a", "lowercase": False}
# Beyond this penalty, a long translation's score leaves float32.
MAX_BEAM, MAX_LENPEN = 1000, 10


def check_decoding(beam: Any, lenpen: Any) -> None:
    if not (isinstance(beam, numbers.Integral) and 1 <= int(beam) <= MAX_BEAM):
        raise UserError(f"the beam must be a whole number from 1 to {MAX_BEAM}, not {beam}")
    if not (isinstance(lenpen, numbers.Real) and abs(float(lenpen)) <= MAX_LENPEN):
        raise UserError(
            f"the length penalty (lenpen) must be from -{MAX_LENPEN} to {MAX_LENPEN}, not {lenpen}"
        )


def check_scoring(tokenize: Any, lowercase: Any) -> None:
    if tokenize not in TOKENIZERS:
        raise UserError(f"unknown tokenizer {tokenize!r}: choose from {', '.join(TOKENIZERS)}")
    if not isinstance(lowercase, bool):
        raise UserError(f"lowercase must be true or false, not {lowercase!r}")
