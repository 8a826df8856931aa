"""fairseq's training loop, with its whole log in train.log and only the progress on the screen."""

import logging
import logging.handlers
import shlex
from pathlib import Path
from typing import Any

from fairseq.distributed import utils as distributed_utils

from hyper_mt.plugin.commands.screen import Screen
from hyper_mt.plugin.trainer.trainer import ON_UPDATE
from hyper_mt.runs.run import Run, checkpoints_in


def train_with_log(cfg: Any, command: str) -> None:
    is_master = distributed_utils.is_master(cfg.distributed_training)
    # On a terminal, fairseq's own bar would keep the updates' lines out of the log.
    cfg.common.log_format = cfg.common.log_format or "simple"
    screen = Screen(cfg.optimization.max_update, is_master)
    file = logging.FileHandler(
        Path(cfg.checkpoint.save_dir, "train.log"), encoding="utf-8", delay=True
    )
    for handler in screen, file:
        handler.setFormatter(
            logging.Formatter("%(asctime)s | %(name)s | %(message)s", "%Y-%m-%d %H:%M:%S")
        )
    logging.basicConfig(
        level=logging.INFO if is_master else logging.ERROR,
        handlers=[screen, _OnceTrainingBegins(file)] if is_master else [screen],
        force=True,
    )
    logging.getLogger(__name__).info(command)
    # Importing this sets up logging, unless that has been done.
    from fairseq_cli.train import main

    token = ON_UPDATE.set(screen.advance)
    try:
        main(cfg)
    finally:
        ON_UPDATE.reset(token)
        screen.close()
    if is_master:
        for line in _summary(Path(cfg.checkpoint.save_dir), cfg):
            logging.getLogger("hyper_mt.plugin.trainer").info(line)


def _summary(path: Path, cfg: Any) -> list[str]:
    """The best checkpoint, its score, and what to run next."""
    if not (Run.is_at(path) and checkpoints_in(path)):
        return []
    run, metric = Run.read(path), cfg.checkpoint.best_checkpoint_metric
    best = run.best()
    score = best.state["extra_state"].get("val_loss")
    found = (
        "not validated"
        if score is None
        else f"validation {metric.replace('bleu', 'BLEU')} {score:g}"
    )
    here = Path.cwd()
    folder, data = (
        p.relative_to(here) if p.is_relative_to(here) else p for p in (path, Path(cfg.task.data))
    )
    evaluate = shlex.join(["hyper-mt", "evaluate", str(folder), "--data", str(data)])
    average = shlex.join(["hyper-mt", "average", str(folder)])
    return [
        f"best checkpoint: {folder / best.path.name}, from update {best.updates:,}; {found}",
        f"next: {average} && {evaluate}",
    ]


class _OnceTrainingBegins(logging.handlers.MemoryHandler):
    """A command that is refused leaves no trace in the run folder."""

    def __init__(self, target: logging.Handler) -> None:
        super().__init__(0, target=target, flushOnClose=False)
        self.has_begun = False

    def shouldFlush(self, record: logging.LogRecord) -> bool:
        self.has_begun |= str(record.msg).startswith("begin training epoch")
        return self.has_begun

    def flush(self) -> None:
        if self.has_begun:
            super().flush()
