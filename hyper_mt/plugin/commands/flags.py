"""Between settings and the flags of fairseq-train."""

import argparse
import ast
import contextlib
import json
import re
from typing import Any, NoReturn

from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from hydra.errors import HydraException

from hyper_mt.errors import UserError
from hyper_mt.runs.recipe import as_flags
from hyper_mt.runs.settings import Settings

_CHOOSERS = "arch", "task", "criterion", "optimizer", "lr-scheduler"


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str], dict[str, argparse.Action]]:
    """The values, the unknown flags, and every flag that the chosen parts have."""

    def refuse(message: str) -> NoReturn:
        raise UserError(message if len(message) < 300 else f"{message[:300]}...")

    parser = options.get_training_parser()
    parser.error = refuse
    args, unknown = options.parse_args_and_arch(parser, arguments, parse_known=True)
    return args, unknown, parser._option_string_actions


def configuration(arguments: list[str]) -> Any:
    args, unknown, _ = parse(arguments)
    if unknown:
        raise UserError(
            f"unknown flag {unknown[0]}: `fairseq-train --help` and docs/flags.md list them"
        )
    try:
        return convert_namespace_to_omegaconf(args)
    except HydraException as error:
        raise UserError(f"a flag is missing or has a value of the wrong kind: {error}") from None


def surviving_flags(settings: Settings, fixed: list[str], flags: list[str]) -> list[str]:
    """The settings as flags, less those of a part that `flags` replace, such as rsam's --rho."""
    own = as_flags(settings)
    orphaned = set(parse([*fixed, *own, *flags])[1])
    if orphaned:
        orphaned -= set(parse([*fixed, *own])[1])
    return as_flags({name: v for name, v in settings.items() if f"--{name}" not in orphaned})


def check_switched_off(settings: Settings, inherited: Settings, arguments: list[str]) -> None:
    """`false` gives no flag for fairseq to refuse, so a misspelt key would do nothing."""
    switched_off = [
        name for name, value in settings.items() if value is False and name not in inherited
    ]
    known = parse(arguments)[2] if switched_off else {}
    for name in switched_off:
        if f"--{name}" not in known:
            raise UserError(f"unknown flag --{name} in the recipe: docs/flags.md lists them")


def restated(stored: Settings, fixed: list[str]) -> Settings:
    """A run's settings in the form of a recipe: those that have flags, and are no default."""
    chosen = {name: stored[name] for name in _CHOOSERS}
    actions = parse([*fixed, *as_flags(chosen)])[2]
    follow = {f"{name}-valid": stored.get(name) for name in ("max-tokens", "batch-size")}
    for name, value in stored.items():
        action = actions.get(f"--{name}")
        if action is None or value is None or value == follow.get(name, action.default):
            continue
        if action.nargs == 0:
            chosen[name] = value == action.const
        # A flag without a type can only give a string, so any other value was derived.
        elif value is not False and (action.type is not None or isinstance(value, str)):
            _check_harmless(name, value)
            chosen[name] = value
    return chosen


def _check_harmless(name: str, value: Any) -> None:
    """fairseq passes some strings to `eval`, and a run folder may be a stranger's."""
    if isinstance(value, str) and not re.fullmatch(r"[\w .,@/+-]*", value):
        for literal in json.loads, ast.literal_eval:
            with contextlib.suppress(ValueError, SyntaxError):
                literal(value)
                return
        raise UserError(f"the run's --{name} is more than a value, so it is not resumed")
