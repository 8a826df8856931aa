"""A run's training settings, by their flags, out of fairseq's nested configuration."""

import argparse
import ast
import contextlib
from collections.abc import Mapping
from typing import Any

Settings = dict[str, Any]

# The groups that hold settings, with the flag that chooses each, if one does.
_GROUPS = {
    "model": "arch",
    "task": "task",
    "criterion": "criterion",
    "optimizer": "optimizer",
    "lr_scheduler": "lr_scheduler",
    "optimization": None,
    "dataset": None,
    "checkpoint": None,
}
_COMMON = "seed fp16 memory_efficient_fp16 amp log_interval".split()
# Where, how fast and from which file one command trains. None of these belongs to the run.
_CIRCUMSTANCES = """_name data source_lang target_lang num_workers data_buffer_size no_cuda_graphs
    kernels no_seed_provided save_dir restore_file continue_once finetune_from_model
    optimizer_overrides reset_dataloader reset_lr_scheduler reset_meters reset_optimizer
    load_checkpoint_on_all_dp_ranks write_checkpoints_asynchronously update_freq scoring tokenizer
    bpe""".split()
# These say which files are kept, and change no weight.
HOUSEKEEPING = """keep-interval-updates keep-interval-updates-pattern keep-last-epochs
    keep-best-checkpoints log-interval""".split()
BATCHES = "batches-per-update"


def as_mapping(group: Any) -> dict[str, Any]:
    """One group of fairseq's settings, which its older parts keep as a Namespace."""
    return vars(group) if isinstance(group, argparse.Namespace) else dict(group or {})


def training_settings(cfg: Mapping[str, Any]) -> Settings:
    """Each flag, without its dashes, and its value."""
    common = cfg["common"]
    settings = {name: common[name] for name in _COMMON}
    for group, chooser in _GROUPS.items():
        settings |= _own_settings(cfg, group, chooser)
    workers = cfg["distributed_training"]["distributed_world_size"]
    settings[BATCHES] = [workers * count for count in cfg["optimization"]["update_freq"]]
    return _as_flags(settings)


def is_circumstance(name: str, cfg: Mapping[str, Any]) -> bool:
    """Whether a flag belongs to one command, and not to the run."""
    name = name.replace("-", "_")
    is_general = name in cfg["common"] or name in cfg["distributed_training"]
    return (is_general and name not in _COMMON) or (
        name in _CIRCUMSTANCES and name != "update_freq"
    )


def wiring(cfg: Mapping[str, Any]) -> Settings:
    """The model's settings that its weights depend on. Rates and bounds are not among them."""
    settings = _as_flags(_own_settings(cfg, "model", "arch"))
    for size in "embed-dim", "ffn-embed-dim", "attention-heads":
        if settings.get(f"decoder-{size}", 0) is None:
            settings[f"decoder-{size}"] = settings[f"encoder-{size}"]
    free = "max-radius", "init-gain", "precision"
    return {name: value for name, value in settings.items() if not (name in free or "drop" in name)}


def differences(before: Settings, after: Settings) -> dict[str, tuple[Any, Any]]:
    """Both values of each setting that they share and disagree on."""
    shared = (name for name in before if name in after)
    return {name: (before[name], after[name]) for name in shared if before[name] != after[name]}


def describe(changed: dict[str, tuple[Any, Any]], most: int = 4) -> str:
    """Such as "--dropout 0.1, not 0.3"."""
    parts = [f"--{name} {spell(old)}, not {spell(new)}" for name, (old, new) in changed.items()]
    return "; ".join(parts[:most]) + (f"; and {len(parts) - most} more" if parts[most:] else "")


def spell(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "on" if value is True else "off" if value is False or value is None else str(value)


def _own_settings(cfg: Mapping[str, Any], group: str, chooser: str | None) -> Settings:
    settings = as_mapping(cfg[group])
    if isinstance(cfg[group], argparse.Namespace):
        # It repeats every flag of the command. noam, for its part, repeats the model's dimension.
        others = (cfg[name] for name in cfg if isinstance(cfg[name], Mapping))
        elsewhere = {*_GROUPS, *(name for other in others for name in other)} - {
            "encoder_embed_dim"
        }
        settings = {name: value for name, value in settings.items() if name not in elsewhere}
    return {chooser: as_mapping(cfg[group])["_name"], **settings} if chooser else settings


def _as_flags(settings: Settings) -> Settings:
    kept = (name for name in settings if name not in _CIRCUMSTANCES)
    return {name.replace("_", "-"): _canonical(settings[name]) for name in kept}


def _canonical(value: Any) -> Any:
    """Adam's betas come as a tuple, a list or the string of either."""
    if isinstance(value, str) and value.startswith(("(", "[")):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
    return list(value) if isinstance(value, tuple) else value
