"""A synthetic English-German corpus, from a small seeded grammar.

German articles and adjectives agree in gender, case and number; verbs agree with their subject,
come second after an adverb, and go last after a modal or in a subordinate clause.
"""

import random
from typing import NamedTuple

from hyper_mt.data.text import Pair

# English, then German: singular, plural, gender.
_NOUNS = [
    row.split()
    for row in """dog dogs Hund Hunde m|bird birds Vogel Vögel m|teacher teachers Lehrer Lehrer m
    |king kings König Könige m|man men Mann Männer m|fox foxes Fuchs Füchse m
    |cat cats Katze Katzen f|woman women Frau Frauen f|mouse mice Maus Mäuse f
    |cow cows Kuh Kühe f|sister sisters Schwester Schwestern f|duck ducks Ente Enten f
    |child children Kind Kinder n|horse horses Pferd Pferde n|girl girls Mädchen Mädchen n
    |pig pigs Schwein Schweine n|chicken chickens Huhn Hühner n""".split("|")
]
# English, then German: third person singular, plural and infinitive, the object's case.
_VERBS = [
    row.split()
    for row in """sees see sieht sehen acc|finds find findet finden acc|loves love liebt lieben acc
    |hears hear hört hören acc|knows know kennt kennen acc|visits visit besucht besuchen acc
    |helps help hilft helfen dat|follows follow folgt folgen dat|thanks thank dankt danken dat
    |trusts trust vertraut vertrauen dat""".split("|")
]
_ADJECTIVES = [
    ("small", "klein"), ("big", "groß"), ("young", "jung"), ("quick", "schnell"),
    ("sad", "traurig"), ("clever", "klug"), ("hungry", "hungrig"), ("white", "weiß"),
]  # fmt: skip
_MODALS = [("can", "kann", "können"), ("must", "muss", "müssen"), ("will", "wird", "werden")]
_ADVERBS = [("today", "heute"), ("now", "jetzt"), ("sometimes", "manchmal")]
_CONJUNCTIONS = [("because", "weil"), ("although", "obwohl"), ("if", "wenn")]

# Article and adjective ending, by case, for masculine, feminine, neuter and plural.
_DEFINITE = {
    "nom": "der-e die-e das-e die-en",
    "acc": "den-en die-e das-e die-en",
    "dat": "dem-en der-en dem-en den-en",
}
_INDEFINITE = {
    "nom": "ein-er eine-e ein-es",
    "acc": "einen-en eine-e ein-es",
    "dat": "einem-en einer-en einem-en",
}


class _Clause(NamedTuple):
    english: str
    subject: str
    finite_verb: str
    rest: str


def generate(count: int, seed: int = 0) -> list[Pair]:
    """`count` pairs, no two alike."""
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        english, german = (f"{text[0].upper()}{text[1:]}." for text in _sentence(rng))
        pairs[english] = german
    return list(pairs.items())


def _sentence(rng: random.Random) -> Pair:
    main = _clause(rng)
    english, german = main.english, f"{main.subject} {main.finite_verb} {main.rest}"
    if rng.random() < 0.3:
        adverb = rng.choice(_ADVERBS)
        english, german = (
            f"{adverb[0]} {english}",
            f"{adverb[1]} {main.finite_verb} {main.subject} {main.rest}",
        )
    if rng.random() < 0.3:
        conjunction, second = rng.choice(_CONJUNCTIONS), _clause(rng)
        english += f" {conjunction[0]} {second.english}"
        german += f", {conjunction[1]} {second.subject} {second.rest} {second.finite_verb}"
    return english, german


def _clause(rng: random.Random) -> _Clause:
    sees, see, sieht, sehen, case = rng.choice(_VERBS)
    plural = rng.random() < 0.3
    subject, patient = _noun_phrase(rng, "nom", plural), _noun_phrase(rng, case, rng.random() < 0.3)
    if rng.random() < 0.3:
        can, *forms = rng.choice(_MODALS)
        return _Clause(
            f"{subject[0]} {can} {see} {patient[0]}",
            subject[1],
            forms[plural],
            f"{patient[1]} {sehen}",
        )
    english = f"{subject[0]} {see if plural else sees} {patient[0]}"
    return _Clause(english, subject[1], sehen if plural else sieht, patient[1])


def _noun_phrase(rng: random.Random, case: str, plural: bool) -> Pair:
    dog, dogs, hund, hunde, gender = rng.choice(_NOUNS)
    definite = plural or rng.random() < 0.5
    forms = (_DEFINITE if definite else _INDEFINITE)[case].split()
    article, ending = forms[3 if plural else "mfn".index(gender)].split("-")
    english, german = ["the" if definite else "a"], [article]
    if rng.random() < 0.5:
        adjective = rng.choice(_ADJECTIVES)
        english.append(adjective[0])
        german.append(adjective[1] + ending)
    if case == "dat" and not hunde.endswith("n"):
        hunde += "n"
    return " ".join([*english, dogs if plural else dog]), " ".join(
        [*german, hunde if plural else hund]
    )
