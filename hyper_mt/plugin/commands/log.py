"""fairseq's training loop, with its whole log in train.log and only the progress on the screen."""

import logging
import logging.handlers
import sys
from pathlib import Path
from typing import Any

from fairseq.distributed import utils as distributed_utils

from hyper_mt.support.progress import discard_stdout

_SHOWN = "train", "valid", "hyper_mt.plugin.trainer"


def train_with_log(cfg: Any, command: str) -> None:
    is_master = distributed_utils.is_master(cfg.distributed_training)
    screen = _Screen(sys.stdout)
    screen.addFilter(
        lambda record: record.levelno >= logging.WARNING or record.name.startswith(_SHOWN)
    )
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

    main(cfg)


class _Screen(logging.StreamHandler):  # type: ignore[type-arg]
    def handleError(self, record: logging.LogRecord) -> None:
        """Training goes on when its reader, such as `head`, has left."""
        if isinstance(sys.exception(), BrokenPipeError):
            discard_stdout()
        else:
            super().handleError(record)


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
