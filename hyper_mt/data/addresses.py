"""Web and mail addresses in running text."""

import re

import regex

from hyper_mt.data.languages import UNSPACED

_IN_PATH = rf"[^\s<>()\"„“”«»{UNSPACED}\u3000-\u303f\uff01-\uff5e\p{{Extended_Pictographic}}]"
# Brackets come in pairs, and a last punctuation mark is the sentence's.
_PATH = rf"(?:{_IN_PATH}|\({_IN_PATH}{{0,99}}\))+(?<![.,;:!?'’\]…])"
_LABEL = rf"[[\w\-]--[{UNSPACED}]]++"
_DOMAINS = (
    "com|org|net|edu|gov|int|info|biz|io|dev|app|ai|"
    "eu|de|at|ch|uk|us|ca|au|fr|es|it|nl|be|pl|cz|se|br|ru|cn|jp|kr"
)
ADDRESS = (
    rf"(?i:(?:https?|s?ftp|file)://|mailto:|www\.){_PATH}"
    rf"|{_LABEL}(?:[.+%']{_LABEL}){{0,9}}@{_LABEL}(?:\.{_LABEL})+"
    rf"|(?:{_LABEL}\.){{1,9}}(?:{_DOMAINS})(?![A-Za-z0-9])(?:(?=[/?#]|:\d){_PATH})?"
)
_ADDRESS = regex.compile(rf"(?<![A-Za-z0-9])(?:{ADDRESS})", regex.V1)

# A quick test, which passes all text that has one.
may_have_address = re.compile(r"@|://|\.\w\w").search


def mask_addresses(text: str) -> str:
    """With a word of the same length in the place of each."""
    if not may_have_address(text):
        return text
    return _ADDRESS.sub(lambda address: "X".ljust(len(address[0]), "x"), text)
