"""A run's score on a prepared validation or test set."""

import hashlib
from pathlib import Path

from hyper_mt.data.folder import DataFolder
from hyper_mt.data.text import read_lines
from hyper_mt.decoding.translator import Translator
from hyper_mt.errors import UserError
from hyper_mt.evaluation.bleu import Score, score
from hyper_mt.runs.run import Run
from hyper_mt.support.files import atomic_file
from hyper_mt.support.progress import track


def evaluate(
    path: Path,
    data: DataFolder,
    split: str,
    checkpoint: str | None = None,
    beam: int | None = None,
    lenpen: float | None = None,
) -> Score:
    """The score, whose name is that of the file of translations."""
    run = Run.open(path)
    output = translate_split(run, data, split, checkpoint, beam, lenpen)
    references = list(read_lines(data.text(split, data.target)))
    return score(references, [(str(output), list(read_lines(output)))], **run.score)[0]


def translate_split(
    run: Run,
    data: DataFolder,
    split: str,
    checkpoint: str | None = None,
    beam: int | None = None,
    lenpen: float | None = None,
) -> Path:
    """Translate into RUN/translations, unless that is done.

    The file's name tells apart whatever could change its content.
    """
    if (data.source, data.target, data.moses) != (run.source, run.target, run.moses):
        raise UserError(
            f"{data.path} differs from the run's data in direction or tokenisation: "
            "give the right --data"
        )
    source, weights = data.text(split, data.source), run.choose_checkpoint(checkpoint)
    settings = repr((beam, lenpen, run.decode)).encode()
    key = hashlib.sha256(weights.read_bytes() + source.read_bytes() + settings).hexdigest()[:8]
    output = run.path / "translations" / f"{split}.{weights.stem}.{key}.{run.target}"
    if not output.exists():
        lines, translator = list(read_lines(source)), Translator.load(run.path, checkpoint)
        translations = translator.stream(lines, beam, lenpen, tokenized=True)
        output.parent.mkdir(exist_ok=True)
        with atomic_file(output) as file:
            for line in track(translations, "translating", "lines", len(lines)):
                file.write(line.encode() + b"\n")
    return output
