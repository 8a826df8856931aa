"""`hyper-mt train`: a recipe, or the run that it began, as a fairseq-train command."""

import functools
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from omegaconf import open_dict

from hyper_mt.data.folder import DataFolder
from hyper_mt.errors import UserError
from hyper_mt.plugin.commands.flags import (
    check_switched_off,
    configuration,
    parse,
    restated,
    surviving_flags,
)
from hyper_mt.plugin.commands.log import train_with_log
from hyper_mt.plugin.trainer.guards import check_training_flags
from hyper_mt.plugin.trainer.launch import launch, launched_workers
from hyper_mt.plugin.trainer.run_keeper import finished_otherwise, plain_configuration
from hyper_mt.plugin.user_dirs import PACKAGE, import_user_dir
from hyper_mt.runs.checkpoint import OURS, Checkpoint
from hyper_mt.runs.cluster import launcher_placement
from hyper_mt.runs.recipe import Recipe, as_flags
from hyper_mt.runs.run import Run, checkpoints_in
from hyper_mt.runs.settings import (
    BATCHES,
    HOUSEKEEPING,
    Settings,
    describe,
    differences,
    is_circumstance,
    training_settings,
)
from hyper_mt.support.cores import usable_cores
from hyper_mt.support.files import refuse_existing
from hyper_mt.support.progress import say

MAX_LOADERS = 6


@dataclass(frozen=True)
class Training:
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
        user_dir: Path | None = None,
    ) -> "Training":
        """Work out and check the command, touching no file.

        `flags` win over the settings that the run has already, and those over its recipe's.
        """
        plugin = _plugin(user_dir or recipe.train.get("user-dir"))
        fixed = _places(data, out, plugin)
        check_switched_off(recipe.train, recipe.inherited, [*fixed, *as_flags(recipe.train)])
        compose = functools.partial(
            _arguments, recipe=recipe, fixed=fixed, flags=flags, workers=workers
        )
        arguments, record = compose(recipe.train, recipe.batches_per_update), _record(recipe)
        cfg = configuration(arguments)
        if begun := _begun_by(recipe, out):
            # What is no setting of a run, such as --cpu, still comes from the recipe.
            own = {name: v for name, v in recipe.train.items() if is_circumstance(name, begun.cfg)}
            arguments = compose(own | restated(begun.settings, fixed), begun.settings[BATCHES][-1])
            asked, cfg = cfg, configuration(arguments)
            record |= _keep_own_settings(begun, cfg, asked, record)
        if cfg.checkpoint.save_dir != str(out.resolve()):
            raise UserError(
                "checkpoints belong in the run folder: use --out in place of --save-dir"
            )
        with open_dict(cfg):
            cfg[OURS] = record
        check_training_flags(cfg)
        return cls(out, arguments, cfg)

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

    def run(self) -> None:
        placement = launcher_placement()
        is_first = not (
            placement.rank if placement else self.cfg.distributed_training.distributed_rank
        )
        if is_first and not (Run.is_at(self.out) or checkpoints_in(self.out)):
            refuse_existing(self.out)
        launch(self.cfg, train_with_log, {"command": self.command})


def _plugin(user_dir: Path | str | None) -> Path:
    """The researcher's own, which is imported, or else this package."""
    if not user_dir or str(user_dir) == PACKAGE.name:
        return PACKAGE
    import_user_dir(user_dir)
    return Path(user_dir).absolute()


def _begun_by(recipe: Recipe, out: Path) -> Checkpoint | None:
    """The checkpoint to resume from, unless it names another recipe."""
    if not (last := out / "checkpoint_last.pt").is_file():
        return None
    begun = Checkpoint(last)
    begun.check_user_dir()
    begun.check_sizes()
    return begun if begun.group(OURS).get("recipe", recipe.name) == recipe.name else None


def _places(data: DataFolder, out: Path, plugin: Path) -> list[str]:
    if ":" in str(data.path.resolve()):
        raise UserError(
            f"fairseq reads the ':' in {data.path.resolve()} as a separator: rename the folder"
        )
    places = {
        "user-dir": str(plugin),
        "source-lang": data.source,
        "target-lang": data.target,
        "save-dir": str(out.resolve()),
        "tensorboard-logdir": str(out.resolve() / "tensorboard"),
    }
    return [str(data.path.resolve()), *as_flags(places)]


def _record(recipe: Recipe) -> Settings:
    """What the trainer stores of the recipe."""
    return {
        "recipe": recipe.name,
        "recipe_fingerprint": recipe.fingerprint(),
        "recipe_decode": recipe.decode,
        "recipe_score": recipe.score,
    }


def _keep_own_settings(begun: Checkpoint, cfg: Any, asked: Any, record: Settings) -> Settings:
    """Say where the run differs from what its recipe gives now. Returns the run's conventions."""
    out = begun.path.parent
    own, wanted = (training_settings(plain_configuration(c)) for c in (cfg, asked))
    run = Run.read(out) if Run.is_at(out) else None
    if run:
        own, wanted = (
            {**own, **run.decode, **run.score},
            {**wanted, **record["recipe_decode"], **record["recipe_score"]},
        )
    if kept := {k: v for k, v in differences(own, wanted).items() if k not in HOUSEKEEPING}:
        has_changed = begun.group(OURS).get("recipe_fingerprint") != record["recipe_fingerprint"]
        if has_changed and begun.is_finished(own):
            raise finished_otherwise(out, kept)
        say(f"{out} keeps its own settings: {describe(kept)}")
    return {"recipe_decode": run.decode, "recipe_score": run.score} if run else {}


def _arguments(
    settings: Settings,
    batches: int,
    recipe: Recipe,
    fixed: list[str],
    flags: list[str],
    workers: int | None,
) -> list[str]:
    """With the number of workers, and the accumulation that makes an update of `batches`."""
    # `fixed` has settled these.
    settings = {
        name: v
        for name, v in settings.items()
        if name not in ("source-lang", "target-lang", "user-dir")
    }
    arguments = [*fixed, *surviving_flags(settings, fixed, flags)]
    unset = ["--distributed-world-size", "0", "--update-freq", "0"]
    given = parse([*unset, *arguments, *flags])[0]
    on_gpus = torch.cuda.is_available() and not given.cpu
    workers = _count_workers(
        given.distributed_world_size or workers, batches, on_gpus, given.distributed_port
    )
    arguments += ["--distributed-world-size", str(workers)]
    if "num-workers" not in settings:
        arguments += ["--num-workers", str(_loaders(workers) if on_gpus else 0)]
    if given.update_freq == [0]:
        # An update of one batch cannot be shared, so there each worker adds a batch.
        if batches % workers and recipe.batches_per_update > 1:
            raise UserError(
                f"{workers} workers cannot share the {batches} batches of an update: "
                "choose a divisor, or set --update-freq"
            )
        arguments += ["--update-freq", str(max(batches // workers, 1))]
    return [*arguments, *flags]


def _count_workers(asked: int | None, batches: int, on_gpus: bool, port: int) -> int:
    if placement := launcher_placement():
        launched = launched_workers(placement, on_gpus, port)
        if asked not in (None, launched):
            raise UserError(
                f"the launcher started {launched} workers, not {asked}: leave out --workers"
            )
        return launched
    if asked is None:
        gpus = torch.cuda.device_count() if on_gpus else 0
        return max((n for n in range(1, gpus + 1) if batches % n == 0), default=1)
    if asked < 1:
        raise UserError("--workers must be 1 or more")
    return asked


def _loaders(workers: int) -> int:
    """Processes that read batches for each GPU. Beside a CPU they only compete for its cores."""
    cores, placement = usable_cores(), launcher_placement()
    if placement is None:
        cores //= workers
    elif "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ:
        cores = int(os.environ["SLURM_CPUS_PER_TASK"]) * placement.world_size // workers
    else:
        cores = cores * placement.nodes // workers
    return max(min(cores - 1, MAX_LOADERS), 1)
