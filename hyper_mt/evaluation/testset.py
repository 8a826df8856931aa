"""A checkpoint's score on a validation or test set, whose lines are taken as they are."""

import dataclasses
import hashlib
import itertools
from pathlib import Path

from hyper_mt.data.folder import DataFolder
from hyper_mt.data.pool import chunks
from hyper_mt.data.subwords import subword_encoder
from hyper_mt.data.text import read_lines
from hyper_mt.decoding.ensemble import Ensemble
from hyper_mt.decoding.search import Decoding
from hyper_mt.decoding.trained import Trained
from hyper_mt.decoding.translator import LINES_AT_ONCE
from hyper_mt.errors import UserError
from hyper_mt.evaluation.bleu import Score, score
from hyper_mt.evaluation.tokenizers import choose_tokenizer
from hyper_mt.runs.run import Run
from hyper_mt.runs.settings import Settings
from hyper_mt.support.caches import cache_folder
from hyper_mt.support.files import atomic_file
from hyper_mt.support.progress import track

# A reference's word that the dictionary lacks. Nothing that a model writes may match it.
UNKNOWN_WORD = "UNKNOWNINREF"


def evaluate(
    trained: Trained,
    data: DataFolder,
    split: str,
    beam: int | None = None,
    lenpen: float | None = None,
    conventions: Settings | None = None,
    device: str | None = None,
) -> Score:
    """The score, whose name is that of the file of translations. They are always made anew."""
    decoding = trained.decoding(beam, lenpen)
    translations = translate_split(Ensemble([trained], device), data, split, decoding)
    path = translations_path(trained, data, split, decoding, trained.is_faithful)
    path = keep_translations(path, translations)
    references = split_text(data, split, data.target)
    conventions = {**conventions_for(trained.run, references), **(conventions or {})}
    (found,) = score([references], [(str(path), translations)], **conventions)
    return dataclasses.replace(found, checkpoint=trained.checkpoint.path.name)


def conventions_for(run: Run, references: list[str]) -> Settings:
    """The recipe's, with the tokenizer that the run's language needs."""
    return {
        **run.score,
        "tokenize": choose_tokenizer(run.score["tokenize"], run.target, references),
    }


def split_text(data: DataFolder, split: str, language: str) -> list[str]:
    """Out of the binary files, if the folder has nothing else."""
    if data.is_prepared:
        return list(read_lines(data.text(split, language)))
    dictionary = data.dictionary(language)
    return [dictionary.spell(ids, UNKNOWN_WORD) for ids in _ids(data, split, language)]


def translate_split(
    models: Ensemble, data: DataFolder, split: str, decoding: Decoding | None = None
) -> list[str]:
    decoding, sources = (
        decoding or models.first.decoding(),
        split_sources(models.first, data, split),
    )
    parts = (models.translate(part, decoding) for part in chunks(sources, LINES_AT_ONCE))
    found = track(itertools.chain.from_iterable(parts), "translating", "lines", len(sources))
    return [models.target.spell(best.ids) for (best,) in found]


def keep_translations(path: Path, translations: list[str]) -> Path:
    """For a read-only run, they go to the cache."""
    path = cache_folder(path.parent) / path.name
    content = "".join(f"{line}\n" for line in translations).encode()
    if not (path.is_file() and path.read_bytes() == content):
        with atomic_file(path) as file:
            file.write(content)
    return path


def translations_path(
    trained: Trained, data: DataFolder, split: str, decoding: Decoding, faithful: bool
) -> Path:
    """Those by the code that trained the weights have a name that no other code's take."""
    settings = int(decoding.beam), float(decoding.lenpen)
    digest = hashlib.sha256(repr((settings, split_text(data, split, data.source))).encode())
    digest.update(trained.checkpoint.path.read_bytes())
    parts = (
        split,
        trained.checkpoint.path.stem,
        digest.hexdigest()[:8],
        *([] if faithful else ["edited"]),
    )
    return trained.run.path / "translations" / ".".join([*parts, trained.run.target])


def split_sources(trained: Trained, data: DataFolder, split: str) -> list[list[int]]:
    run = trained.run
    if data.is_prepared and run.is_prepared and data.moses != run.moses:
        raise UserError(
            f"{data.path} differs from the run's data in its tokenisation: give the right --data"
        )
    if data.is_prepared and run.subword_model():
        encode = subword_encoder(trained.source, run.subword_model())
        return encode(split_text(data, split, data.source))
    if data.vocabulary_fingerprints() != run.vocabulary_fingerprints():
        raise UserError(f"{data.path} has another vocabulary than the run: give the right --data")
    return _ids(data, split, data.source)


def _ids(data: DataFolder, split: str, language: str) -> list[list[int]]:
    # Only this needs fairseq, which takes a second to import.
    from hyper_mt.plugin.datasets import read_ids

    return [ids[:-1].tolist() for ids in read_ids(data, split, language)]
