"""A data folder: fairseq's files, from `hyper-mt prepare` or from `fairseq-preprocess`."""

import dataclasses
import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from hyper_mt.data.dictionary import Dictionary
from hyper_mt.data.text import Pair
from hyper_mt.errors import UserError
from hyper_mt.support.manifests import Described

SUBWORDS = "sentencepiece.model"
# A folder's subword model, under the names that fairseq's examples give it.
SENTENCEPIECE_NAMES, BPE_NAMES = (
    (SUBWORDS, "sentencepiece.bpe.model"),
    ("code", "codes", "bpecodes"),
)
LANGUAGE = re.compile(r"\w+(-\w+)*")


@dataclass(frozen=True)
class VocabularyFolder(Described):
    """What data folders and run folders share."""

    source: str
    target: str
    moses: bool = False  # `prepare` tokenised and lowercased the text
    # What `prepare` noted of each language's training text: its characters, and the words that
    # only ever begin a sentence.
    alphabets: dict[str, str] = field(default_factory=dict, hash=False)
    openers: dict[str, str] = field(default_factory=dict, hash=False)

    def check(self) -> None:
        super().check()
        if not (LANGUAGE.fullmatch(self.source) and LANGUAGE.fullmatch(self.target)):
            raise ValueError("source and target must be names of languages")
        if not all(
            isinstance(text, str) for text in (*self.alphabets.values(), *self.openers.values())
        ):
            raise ValueError("alphabets and openers must hold strings")

    @property
    def languages(self) -> Pair:
        return self.source, self.target

    @property
    def vocabulary_path(self) -> Path:
        return self.path

    def dictionary_path(self, language: str) -> Path:
        return self.vocabulary_path / f"dict.{language}.txt"

    def dictionary(self, language: str) -> Dictionary:
        return Dictionary.read(self.dictionary_path(language))

    def alphabet(self, language: str) -> set[str]:
        return set(self.alphabets.get(language) or self.dictionary(language).characters())

    def vocabulary_fingerprints(self) -> list[str]:
        return [self.dictionary(language).fingerprint() for language in self.languages]

    def subword_model(self) -> Path | None:
        paths = (self.vocabulary_path / name for name in (*SENTENCEPIECE_NAMES, *BPE_NAMES))
        return next((path for path in paths if path.is_file()), None)


@dataclass(frozen=True)
class DataFolder(VocabularyFolder):
    MANIFEST, FORMAT = "data.json", 2

    @classmethod
    def open(cls, path: Path, source: str | None = None, target: str | None = None) -> "DataFolder":
        """In the direction that it was made for, unless a language says otherwise."""
        folders = [cls.read(path)] if cls.is_at(path) else [cls(path, *p) for p in _pairs_in(path)]
        if not folders:
            raise UserError(
                f"{path} is not a data folder: make one with `hyper-mt prepare` "
                "or `fairseq-preprocess`"
            )
        backwards = [dataclasses.replace(f, source=f.target, target=f.source) for f in folders]
        for candidates in folders, backwards:
            fitting = [
                f for f in candidates if source in (None, f.source) and target in (None, f.target)
            ]
            if len(fitting) == 1:
                return fitting[0]
        held = " and ".join("-".join(folder.languages) for folder in folders)
        wanted = f", not {source or '*'}-{target or '*'}" if source or target else ""
        raise UserError(f"{path} holds {held}{wanted}: check --data, or choose with -s and -t")

    @property
    def is_prepared(self) -> bool:
        """By `hyper-mt prepare`, which keeps the text of the validation and the test set."""
        return self.is_at(self.path)

    def has(self, split: str) -> bool:
        return bool(_files_of(self.binary(split, self.target)))

    def text(self, split: str, language: str) -> Path:
        path = self.path / f"{split}.{language}"
        if not path.is_file():
            raise self.lacks(path.name)
        return path

    def lacks(self, name: str) -> UserError:
        return UserError(
            f"{self.path} has no {name}: choose another --split, or prepare the data with that one"
        )

    def binary(self, split: str, language: str) -> Path:
        """The path without .bin and .idx. As in fairseq, the other direction's files serve too."""
        forth, back = (
            self.path / f"{split}.{first}-{second}.{language}"
            for first, second in (self.languages, self.languages[::-1])
        )
        return back if _files_of(back) and not _files_of(forth) else forth

    def fingerprint(self) -> str:
        """Changes with anything that training reads, but not with the folder's place."""
        digest = hashlib.sha256()
        for language in self.languages:
            train, valid = (_files_of(self.binary(split, language)) for split in ("train", "valid"))
            for path in self.dictionary_path(language), *train, *valid:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def _files_of(binary: Path) -> list[Path]:
    return [
        path for suffix in ("", ".bin", ".idx") if (path := Path(f"{binary}{suffix}")).is_file()
    ]


def _pairs_in(path: Path) -> list[Pair]:
    """The language pairs that have dictionaries and a split."""
    languages = sorted(file.name[5:-4] for file in path.glob("dict.*.txt"))
    return [
        (source, target)
        for source in languages
        for target in languages
        if any(
            _files_of(path / f"{s}.{source}-{target}.{source}") for s in ("train", "valid", "test")
        )
    ]
