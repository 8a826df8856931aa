"""`hyper-mt train`: a recipe as a fairseq-train command, and that command run with quieter logs."""

import argparse
import logging
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from hydra.errors import HydraException

import hyper_mt
from hyper_mt.data.folder import DataFolder
from hyper_mt.errors import UserError
from hyper_mt.plugin.trainer.guards import check_training_flags
from hyper_mt.runs.checkpoint import load_checkpoint, settings_of, updates_of
from hyper_mt.runs.cluster import launcher_placement
from hyper_mt.runs.recipe import Recipe, as_flags
from hyper_mt.runs.run import Run
from hyper_mt.support.files import locked

logger = logging.getLogger(__name__)

MAX_LOADERS = 6


@dataclass(frozen=True)
class Training:
    recipe: Recipe
    data: DataFolder
    out: Path
    arguments: list[str]
    cfg: Any

    @classmethod
    def plan(
        cls,
        recipe: Recipe,
        data: DataFolder,
        out: Path,
        flags: list[str],
        workers: int | None = None,
    ) -> "Training":
        """Work out and check the command, touching no file. `flags` win over the recipe's."""
        if ":" in str(data.path.resolve()):
            raise UserError(
                f"fairseq reads the ':' in {data.path.resolve()} as a separator: rename the folder"
            )
        places = {
            "user-dir": str(Path(hyper_mt.__file__).parent),
            "source-lang": data.source,
            "target-lang": data.target,
            "save-dir": str(out.resolve()),
            "tensorboard-logdir": str(out.resolve() / "tensorboard"),
        }
        fixed = [str(data.path.resolve()), *as_flags(places)]
        arguments = [*fixed, *_recipe_flags(recipe, fixed, flags)]
        arguments += [*_worker_flags(recipe, arguments, flags, workers), *flags]
        args, unknown = _parse(arguments)
        if unknown:
            raise UserError(
                f"unknown flag {unknown[0]}: `fairseq-train --help` and docs/flags.md list them"
            )
        if args.save_dir != str(out.resolve()):
            raise UserError(
                "checkpoints belong in the run folder: use --out in place of --save-dir"
            )
        try:
            cfg = convert_namespace_to_omegaconf(args)
        except HydraException as error:
            raise UserError(
                f"a flag is missing or has a value of the wrong kind: {error}"
            ) from None
        check_training_flags(cfg)
        return cls(recipe, data, out, arguments, cfg)

    @property
    def command(self) -> str:
        return shlex.join(["fairseq-train", *self.arguments])

    @property
    def update_size(self) -> str:
        workers = self.cfg.distributed_training.distributed_world_size
        accumulated, dataset = self.cfg.optimization.update_freq[-1], self.cfg.dataset
        batch = (
            f"{dataset.max_tokens:,} tokens"
            if dataset.max_tokens
            else f"{dataset.batch_size} sentences"
        )
        return f"each update: {workers} worker(s) × {accumulated} accumulated batch(es) × {batch}"

    def run(self) -> bool:
        """Train, or resume. Returns False if the run had finished already."""
        placement = launcher_placement()
        if placement is not None and placement.rank > 0:
            return self._train_unless_finished()
        run = Run.start(self.out, self.data, self.recipe)
        with locked(self.out):
            run.save()
            return self._train_unless_finished()

    def _train_unless_finished(self) -> bool:
        last, limit = self.out / "checkpoint_last.pt", self.cfg.optimization.max_update
        if last.is_file():
            state = load_checkpoint(last)
            # fairseq would take one more update each time it is started.
            if 0 < limit <= updates_of(state):
                return False
            if _wiring(state["cfg"]["model"]) != _wiring(self.cfg.model):
                raise _begun_otherwise(self.out)
            del state
        distributed_utils.call_main(self.cfg, _train_quietly, command=self.command)
        return True


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    def refuse(message: str) -> NoReturn:
        raise UserError(message if len(message) < 300 else f"{message[:300]}...")

    parser = options.get_training_parser()
    parser.error = refuse
    return options.parse_args_and_arch(parser, arguments, parse_known=True)


def _recipe_flags(recipe: Recipe, fixed: list[str], flags: list[str]) -> list[str]:
    """The recipe's flags, less those of a part that `flags` replace, such as rsam's --rho."""
    own = as_flags(recipe.train)
    orphaned = set(_parse([*fixed, *own, *flags])[1])
    if orphaned:
        orphaned -= set(_parse([*fixed, *own])[1])
    return as_flags(
        {name: value for name, value in recipe.train.items() if f"--{name}" not in orphaned}
    )


def _worker_flags(
    recipe: Recipe, arguments: list[str], flags: list[str], workers: int | None
) -> list[str]:
    """The number of workers, and the accumulation that keeps the recipe's update size."""
    unset = ["--distributed-world-size", "0", "--update-freq", "0"]
    given, _ = _parse([*unset, *arguments, *flags])
    batches, workers = recipe.batches_per_update, given.distributed_world_size or workers
    on_gpus = torch.cuda.is_available() and not given.cpu
    if placement := launcher_placement():
        if workers not in (None, placement.world_size):
            raise UserError(
                f"the launcher started {placement.world_size} workers, not {workers}: "
                "leave out --workers"
            )
        workers = placement.world_size
    elif workers is None:
        gpus = torch.cuda.device_count() if on_gpus else 0
        workers = max((n for n in range(1, gpus + 1) if batches % n == 0), default=1)
    if workers < 1:
        raise UserError("--workers must be 1 or more")
    chosen = ["--distributed-world-size", str(workers)]
    if "num-workers" not in recipe.train:
        chosen += ["--num-workers", str(_loaders(workers) if on_gpus else 0)]
    if given.update_freq != [0]:
        return chosen
    # An update of one batch cannot be shared, so there each worker adds a batch.
    if batches > 1 and batches % workers:
        raise UserError(
            f"{workers} workers cannot share the recipe's {batches} batches an update: "
            "choose a divisor, or set --update-freq"
        )
    return [*chosen, "--update-freq", str(max(batches // workers, 1))]


def _loaders(workers: int) -> int:
    """Processes that read batches for each GPU. Beside a CPU they only compete for its cores."""
    return max(min(torch.get_num_threads() // workers - 1, MAX_LOADERS), 1)


def _train_quietly(cfg: Any, command: str) -> None:
    """fairseq's own loop. Its whole log goes to train.log, and only the progress to the screen."""
    screen = logging.StreamHandler(sys.stdout)
    shown = ("train", "valid")
    screen.addFilter(
        lambda record: record.levelno >= logging.WARNING or record.name.startswith(shown)
    )
    handlers: list[logging.Handler] = [screen]
    is_master = distributed_utils.is_master(cfg.distributed_training)
    if is_master:
        handlers.append(
            logging.FileHandler(Path(cfg.checkpoint.save_dir, "train.log"), encoding="utf-8")
        )
    logging.basicConfig(
        format="%(asctime)s | %(name)s | %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S",
        level=logging.INFO if is_master else logging.ERROR,
        handlers=handlers,
        force=True,
    )
    # It would warn of tokenised text at every batch of IWSLT'14's validation.
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    logger.info(command)
    # Importing this sets up logging, unless that has been done.
    from fairseq_cli.train import main

    try:
        main(cfg)
    except Exception as error:
        if "architectures match" in str(error) or "does not match; please reset" in str(error):
            raise _begun_otherwise(cfg.checkpoint.save_dir) from error
        raise


def _wiring(model: Any) -> list[Any]:
    """What changes a model but not the shape of any weight, so that fairseq would go on."""
    settings = settings_of(model)
    encoder = settings.get("encoder_attention_heads")
    switches = "share_all_embeddings", "space_only", "rotary_positions"
    decoder = settings.get("decoder_attention_heads") or encoder
    return [encoder, decoder, *(bool(settings.get(name)) for name in switches)]


def _begun_otherwise(run: Path) -> UserError:
    return UserError(
        f"{run} was begun with another model, optimizer or criterion: "
        "repeat its flags (they are in train.log), or choose another --out"
    )
