"""A prepared data folder: fairseq's files, the subword model, and a note of what they hold."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from hyper_mt.errors import UserError
from hyper_mt.support.files import read_manifest, write_manifest

MANIFEST, SUBWORDS = "data.json", "sentencepiece.model"


@dataclass(frozen=True)
class DataFolder:
    path: Path
    source: str
    target: str
    moses: bool  # the text is Moses-tokenised and lowercased

    @classmethod
    def open(cls, path: Path) -> "DataFolder":
        return read_manifest(
            cls, path / MANIFEST, "a data folder: make one with `hyper-mt prepare`"
        )

    def save(self) -> None:
        write_manifest(self, self.path / MANIFEST)

    def dictionary(self, language: str) -> Path:
        return self.path / f"dict.{language}.txt"

    def text(self, split: str, language: str) -> Path:
        """Kept for the validation and the test set."""
        path = self.path / f"{split}.{language}"
        if not path.is_file():
            raise UserError(
                f"{self.path} has no {path.name}: choose another --split, or prepare with --{split}"
            )
        return path

    def binary(self, split: str, language: str, suffix: str) -> Path:
        return self.path / f"{split}.{self.source}-{self.target}.{language}.{suffix}"

    def fingerprint(self) -> str:
        """Changes with anything that training reads, but not with the folder's place."""
        digest = hashlib.sha256()
        for language in self.source, self.target:
            binaries = [
                self.binary(split, language, kind)
                for split in ("train", "valid")
                for kind in ("bin", "idx")
            ]
            for path in self.dictionary(language), *binaries:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()
