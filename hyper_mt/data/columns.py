"""Which column, key or element of a corpus holds which language."""

import re
from collections.abc import Sequence

from hyper_mt.data.languages import base, named_by, normal
from hyper_mt.data.text import Pair
from hyper_mt.errors import UserError

_SIDES = (
    {"source", "src", "input", "original"},
    {"target", "tgt", "trg", "output", "translation", "translated", "reference", "ref"},
)
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "language", "lang", "words"}
# Enough for a language identifier to be sure.
SAMPLE_CHARACTERS = 5000


def find_columns(labels: Sequence[str], languages: Pair) -> tuple[int, int] | None:
    """Where the source and the target are, if the labels name both."""
    named = [language_of(label, languages) for label in labels]
    for names, wanted in (
        (
            [label.strip().lower() for label in labels],
            [{language.lower()} for language in languages],
        ),
        (named, [{normal(language)} for language in languages]),
        ([name and base(name) for name in named], [{base(language)} for language in languages]),
        (
            [
                None if name else " ".join(_words(label))
                for label, name in zip(labels, named, strict=True)
            ],
            _SIDES,
        ),
    ):
        places = [[n for n, name in enumerate(names) if name in side] for side in wanted]
        if all(len(side) == 1 for side in places) and places[0] != places[1]:
            return places[0][0], places[1][0]
    return None


def language_of(label: str, languages: Pair) -> str | None:
    """For "German", "de-DE", "deu_Latn", "text_de" and "Source (German)" alike."""
    words = [word for word in _words(label) if word not in _SIDES[0] | _SIDES[1]]
    candidates = label, "-".join(words), " ".join(words)
    return next(filter(None, (named_by(text, languages) for text in candidates)), None)


def check_not_swapped(sample: Sequence[Pair], languages: Pair, name: object) -> None:
    import py3langid

    texts = (" ".join(side)[:SAMPLE_CHARACTERS] for side in zip(*sample, strict=True))
    source, target = map(base, languages)
    if source != target and [base(py3langid.classify(text)[0]) for text in texts] == [
        target,
        source,
    ]:
        raise UserError(
            f"in {name}, the {languages[0]} side reads as {languages[1]}, and the other way round: "
            f"swap them, or say which is which with --columns {languages[1]},{languages[0]}"
        )


def _words(label: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", label.lower()) if word not in _FILLERS]
