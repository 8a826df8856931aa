"""fairseq's `dict.LANGUAGE.txt`: each id's subword, and what they tell of the training text."""

import functools
import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hyper_mt.data.text import tidy
from hyper_mt.errors import UserError

SPECIAL_SYMBOLS = "<s>", "<pad>", "</s>", "<unk>"
BOS, PAD, EOS, UNK = range(SPECIAL_IDS := len(SPECIAL_SYMBOLS))
# sentencepiece marks the start of a word, and subword-nmt a subword that does not end one.
WORD_START, CONTINUED = "▁", "@@"

_ENTRY = re.compile(r"(.+) (\d+)(?: #fairseq:overwrite)?\s*")


class Dictionary:
    def __init__(self, symbols: Sequence[str], counts: Sequence[int]) -> None:
        """Both begin with the special symbols. A count is that in the training data."""
        self.symbols, self.counts = symbols, counts
        self.is_sentencepiece = any(symbol.startswith(WORD_START) for symbol in symbols)
        self.is_bpe = not self.is_sentencepiece and any(s.endswith(CONTINUED) for s in symbols)

    @classmethod
    def read(cls, path: Path) -> "Dictionary":
        with path.open(encoding="utf-8", errors="replace") as file:
            entries = [_ENTRY.fullmatch(line) for line in file]
        if not entries or not all(entries):
            raise UserError(f"{path} is damaged: copy it from the prepared data")
        symbols, counts = zip(*(entry.groups() for entry in entries if entry), strict=True)
        return cls([*SPECIAL_SYMBOLS, *symbols], [0] * SPECIAL_IDS + list(map(int, counts)))

    def write(self, path: Path) -> None:
        entries = list(zip(self.symbols, self.counts, strict=True))[SPECIAL_IDS:]
        path.write_bytes("".join(f"{symbol} {count}\n" for symbol, count in entries).encode())

    def __len__(self) -> int:
        return len(self.symbols)

    def fingerprint(self) -> str:
        """Equal for dictionaries that give each id the same subword."""
        return hashlib.sha256("\n".join(self.symbols).encode()).hexdigest()

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Without the special symbols: a literal `</s>` is text."""
        return {symbol: n for n, symbol in enumerate(self.symbols) if n >= SPECIAL_IDS}

    def spell(self, ids: Iterable[int], unknown: str = "<unk>") -> str:
        """The text of a sentence. It needs no subword model."""
        spellings = self._spellings
        text = b"".join([self.spelling(n, unknown) if n == UNK else spellings[n] for n in ids])
        return tidy(text.decode(errors="replace"))

    def spelling(self, n: int, unknown: str = "<unk>") -> bytes:
        return unknown.encode() + self._gap if n == UNK else self._spellings[n]

    def starts_word(self, before: int, after: int) -> bool:
        return self._spellings[before].endswith(b" ") or self._spellings[after].startswith(b" ")

    @functools.cached_property
    def is_tokenized(self) -> bool:
        """Whether periods stood apart from their words in the training text."""
        period = WORD_START + "." if self.is_sentencepiece else "."
        counts = {s: n for s, n in zip(self.symbols, self.counts, strict=True) if s.endswith(".")}
        return counts.get(period, 0) > 0.8 * sum(counts.values())

    @functools.cached_property
    def is_lowercase(self) -> bool:
        return all(
            text.decode(errors="ignore") == text.decode(errors="ignore").lower()
            for text in self._spellings
        )

    def characters(self) -> set[str]:
        """Those that subwords of the training text hold whole."""
        seen = (text for text, count in zip(self._spellings, self.counts, strict=True) if count)
        return set(b" ".join(seen).decode(errors="ignore"))

    @property
    def _gap(self) -> bytes:
        return b"" if self.is_sentencepiece else b" "

    @functools.cached_property
    def _spellings(self) -> list[bytes]:
        return [b""] * SPECIAL_IDS + [self._spelling(s) for s in self.symbols[SPECIAL_IDS:]]

    def _spelling(self, symbol: str) -> bytes:
        if not self.is_sentencepiece:
            return (symbol + " ").removesuffix(CONTINUED + " ").encode()
        if re.fullmatch("<0x[0-9A-F]{2}>", symbol):
            return bytes.fromhex(symbol[3:5])
        return symbol.replace(WORD_START, " ").encode()
