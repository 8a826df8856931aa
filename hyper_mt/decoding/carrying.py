"""Carrying past the model what it cannot know: addresses, and characters that it never saw."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import regex

from hyper_mt.data.addresses import ADDRESS, may_have_address
from hyper_mt.data.languages import UNSPACED

_WORD = rf"(?:[[\p{{L}}\p{{N}}]--[{UNSPACED}]]\p{{M}}*)++"
# An address, a word or a number, white space, or else one character as a reader sees it.
_UNIT = regex.compile(
    rf"(?P<address>{ADDRESS})|{_WORD}(?:(?:(?<=\d)[.,:/](?=\d)|[\u200c\u200d]){_WORD})*|\s+|\X",
    regex.V1,
)
_GAP = regex.compile(rf"(?=\s)|(?<=[{UNSPACED}]\p{{M}}*)(?=\p{{L}})")
_LAST_PUNCTUATION = regex.compile(r"(?r)[\p{P}\s]*$")
_ALL_UNSPACED = regex.compile(f"[{UNSPACED}]+")
_PAUSES = ",", ";", ":"
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")


@dataclass(frozen=True)
class Carried:
    text: str
    place: float  # the share of the sentence's letters that stood before it
    before: str  # its neighbours in the source; empty at either end
    after: str


class Carrier:
    def __init__(self, knows: Callable[[str], bool]) -> None:
        """`knows` says whether training saw a character."""
        self._knows, self._known, self._unknown = knows, {" "}, set[str]()

    def take_out(self, sentence: str) -> tuple[str, list[Carried]]:
        """What is left for the model, and the rest. If that is nothing, copy the sentence."""
        if unknown := self._unknown_in(sentence):
            sentence = self._respell(sentence, unknown)
        elif not may_have_address(sentence):
            return (sentence if any(map(str.isalnum, sentence)) else ""), []
        units = [
            (m[0], bool(m["address"]) or not unknown.isdisjoint(m[0]))
            for m in _UNIT.finditer(sentence)
        ]
        runs = _runs(units)
        if not any(is_carried for _, is_carried in runs):
            return sentence, []
        kept = [text for text, is_carried in runs if not is_carried]
        if not (letters := sum(map(_letters, kept))):
            return "", []
        carried, rest, before = [], "", 0
        for index, (text, is_carried) in enumerate(runs):
            if not is_carried:
                rest, before = _mend(rest, text), before + _letters(text)
                continue
            left = runs[index - 1][0][-1] if index else ""
            right = runs[index + 1][0][0] if index + 1 < len(runs) else ""
            carried.append(Carried(text, before / letters, left, right))
        return rest, carried

    def _unknown_in(self, sentence: str) -> set[str]:
        characters = set(sentence)
        for character in characters - self._known - self._unknown:
            (self._known if self._knows(character) else self._unknown).add(character)
        return characters & self._unknown

    def _respell(self, sentence: str, unknown: set[str]) -> str:
        """Another kind of space or of apostrophe is no content, and means the same to the model."""
        for character in filter(str.isspace, unknown):
            sentence = sentence.replace(character, " ")
        known = [mark for mark in "'’" if not self._unknown_in(mark)]
        return _APOSTROPHE.sub(known[0], sentence) if len(known) == 1 else sentence


def put_back(translation: str, carried: list[Carried]) -> str:
    """Each between words, as far along as it was in the source."""
    if not carried:
        return translation
    end = _LAST_PUNCTUATION.search(translation).start()
    gaps = [0, *(gap.start() for gap in _GAP.finditer(translation, 0, end)), end]
    text, done = "", 0
    for item in carried:
        gap = (
            min(gaps, key=lambda gap: abs(gap - item.place * end))
            if item.after
            else len(translation)
        )
        if item.after in _PAUSES:
            gap = len(translation[:gap].rstrip("".join(_PAUSES)))
        text, done = _mend(text, translation[done:gap]), max(gap, done)
        # A mark clings to its word, as a quotation mark does. An address must stand free.
        is_free = bool(may_have_address(item.text))
        opens = not is_free and item.before.isspace() and item.after.isalnum()
        left, right = (" " * (is_free or side.isspace()) for side in (item.before, item.after))
        text = _mend(text, left + item.text) + right
        done += opens and translation[done : done + 1].isspace()
    return " ".join(filter(None, _mend(text, translation[done:]).split(" ")))


def _runs(units: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Alternately kept and carried. What has no letters between two carried units goes along."""
    runs: list[tuple[list[str], bool]] = []
    for text, is_carried in units:
        if is_carried and len(runs) > 1 and not runs[-1][1] and not any(map(_letters, runs[-1][0])):
            between = runs.pop()[0]
            runs[-1][0].extend(between)
        if runs and runs[-1][1] == is_carried:
            runs[-1][0].append(text)
        else:
            runs.append(([text], is_carried))
    return [("".join(texts), is_carried) for texts, is_carried in runs]


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))


def _mend(text: str, more: str) -> str:
    """Join, with no space before punctuation, and one between two words."""
    if more[:1] in (*_PAUSES, ".", "!", "?"):
        return text.rstrip(" ") + more
    meeting = text[-1:] + more[:1]
    are_words = len(meeting) == 2 and meeting.isalnum() and not _ALL_UNSPACED.fullmatch(meeting)
    return text + " " * are_words + more
