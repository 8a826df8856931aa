"""A run's score on a prepared validation or test set."""

import hashlib
from pathlib import Path

from hyper_mt.data.folder import DataFolder
from hyper_mt.data.text import read_lines
from hyper_mt.errors import UserError
from hyper_mt.evaluation.bleu import Score, score
from hyper_mt.files import atomic_file
from hyper_mt.progress import track
from hyper_mt.runs.run import Run
from hyper_mt.translator import Translator


def evaluate(
    path: Path,
    data: DataFolder,
    split: str,
    checkpoint: str | None = None,
    beam: int | None = None,
    lenpen: float | None = None,
) -> Score:
    """Translate the split into RUN/translations, unless that is done, and score the result.

    The score's name is that file, whose own name tells apart whatever could change its content.
    """
    run = Run.open(path)
    if (data.source, data.target, data.moses) != (run.source, run.target, run.moses):
        raise UserError(
            f"{data.path} differs from the run's data in direction or tokenisation: "
            "give the right --data"
        )
    source, reference = (
        data.path / f"{split}.{language}" for language in (data.source, data.target)
    )
    weights = run.choose_checkpoint(checkpoint)
    settings = repr((beam, lenpen, run.decode)).encode()
    key = hashlib.sha256(weights.read_bytes() + source.read_bytes() + settings).hexdigest()[:8]
    output = run.path / "translations" / f"{split}.{weights.stem}.{key}.{run.target}"
    references = list(read_lines(reference))
    if not output.exists():
        translations = Translator.load(path, checkpoint).stream(
            read_lines(source), beam, lenpen, tokenized=True
        )
        output.parent.mkdir(exist_ok=True)
        with atomic_file(output) as file:
            for line in track(translations, "translating", "lines", len(references)):
                file.write(line.encode() + b"\n")
    return score(references, [(str(output), list(read_lines(output)))], **run.score)[0]
