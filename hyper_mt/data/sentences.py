"""A paragraph's sentences. A model that was trained on single ones would drop all but one."""

import itertools
import re
import string
from collections import Counter
from collections.abc import Iterable, Set

import regex
import sentencex

from hyper_mt.data.addresses import mask_addresses

# A shorter word may be an abbreviation.
_DIGIT_AFTER_STOP = re.compile(r"([.!?](?<=[^\W\d]{5}.)\s+)\d")
_AFTER_STOP = re.compile(r"""(?<=[.!?])["')»«“”]*\s+["'(„«»“]*\w""")
# Thai and its neighbours put a space between sentences, though none between words.
_JOINS_TIGHTLY = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3001-\u303f\uff01-\uff5e][”’]*$")


# An opener began this many and this share of the training lines, and hardly ever stood inside one.
MIN_OPENINGS, MIN_SHARE, MAX_INSIDE = 10, 0.004, 0.01
MIN_WORDS = 3


def split_sentences(line: str, language: str, openers: Set[str] = frozenset()) -> list[str]:
    """At sentences' ends, and where one lacks its period, before one of the `openers`."""
    return [
        part for sentence in _at_stops(line, language) for part in _at_openers(sentence, openers)
    ]


def find_openers(lines: Iterable[str]) -> set[str]:
    """The words that have a capital only where they begin a sentence, such as "The"."""
    first, inside = Counter[str](), Counter[str]()
    for words in map(str.split, lines):
        first.update(words[:1])
        inside.update(
            word.rstrip(string.punctuation)
            for before, word in itertools.pairwise(words)
            if word[0].isupper() and before[-1].isalnum()
        )
    fewest = max(MIN_OPENINGS, MIN_SHARE * first.total())
    frequent = (word for word, count in first.items() if count >= fewest and word.istitle())
    return {word for word in frequent if inside[word] <= MAX_INSIDE * first[word]}


def _at_openers(sentence: str, openers: Set[str]) -> list[str]:
    words, parts, start = sentence.split(" "), [], 0
    if openers.isdisjoint(words[MIN_WORDS:]):
        return [sentence]
    for n in range(MIN_WORDS, len(words) - MIN_WORDS + 1):
        # In a heading, every word may have a capital.
        is_prose = any(word.islower() for word in words[max(start, n - 5) : n])
        if (
            words[n] in openers
            and n - start >= MIN_WORDS
            and words[n - 1][-1:].isalnum()
            and is_prose
        ):
            parts.append(" ".join(words[start:n]))
            start = n
    return [*parts, " ".join(words[start:])]


def _at_stops(line: str, language: str) -> list[str]:
    # The splitter ends a sentence inside an address. It goes on at a digit, and at a small letter
    # even where there are no capitals. So it gets other text of the same length.
    cued = _DIGIT_AFTER_STOP.sub(r"\1X", mask_addresses(line))
    if line.islower():
        cued = _AFTER_STOP.sub(_capitalized, cued)
    sentences, start = [], 0
    for sentence in sentencex.segment(language, cued):
        if found := sentence.strip():
            end = cued.index(found, start) + len(found)
            sentences.append(line[start:end].strip())
            start = end
    return [*sentences, rest] if (rest := line[start:].strip()) else sentences


def join_sentences(sentences: Iterable[str]) -> str:
    kept = filter(None, sentences)
    return "".join(
        text if _JOINS_TIGHTLY.search(text[-3:]) else f"{text} " for text in kept
    ).rstrip(" ")


def _capitalized(match: re.Match[str]) -> str:
    capital = match[0].upper()
    return capital if len(capital) == len(match[0]) else match[0]
