"""Recipes: the TOML files in configs/, the only place where hyperparameters are written."""

import hashlib
import json
import tomllib
from pathlib import Path

from hyper_mt.data.text import read_lines
from hyper_mt.errors import UserError
from hyper_mt.runs.conventions import DECODE, SCORE, check_decoding, check_scoring
from hyper_mt.runs.settings import Settings

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, and beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def read_recipe(
    name: str, named: Path = CONFIGS, within: Path = Path(), seen: tuple[Path, ...] = ()
) -> Settings:
    """The recipe in the folder `named`, or at a path, laid over the one that it `extends`."""
    path = _locate(name, named, within)
    if path in seen:
        raise UserError(f"{path} extends itself")
    settings = _own_settings(path)
    if "extends" not in settings:
        return settings
    base = read_recipe(str(settings.pop("extends")), named, path.parent, (*seen, path))
    for key, value in settings.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = {**base[key], **value} if both_tables else value
    return base


def _locate(name: str, named: Path = CONFIGS, within: Path = Path()) -> Path:
    for path in named / f"{name}.toml", within / name:
        if path.is_file():
            return path.resolve()
    names = ", ".join(sorted(path.stem for path in named.glob("*.toml")))
    raise UserError(f"unknown recipe {name!r}: choose from {names}, or give a file's path")


def _own_settings(path: Path) -> Settings:
    try:
        return tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def with_defaults(settings: Settings, defaults: Settings, where: str) -> Settings:
    """The settings, completed. Each must have a default, and be of its type."""
    for key, value in settings.items():
        if key not in defaults:
            raise UserError(f"{where}: unknown setting {key!r}; choose from {', '.join(defaults)}")
        kind = type(defaults[key])
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise UserError(f"{where}: {key} must be of type {kind.__name__}, not {value!r}")
    return {**defaults, **settings}


class Recipe:
    """A translation recipe.

    Attributes:
        train: fairseq-train's flags, without their dashes.
        inherited: those of the recipe that it extends.
        batches_per_update: how many batches make one update, however many workers share them.
        decode, score: what `translate` and `evaluate` use for a run of this recipe.
    """

    def __init__(self, name: str) -> None:
        sections = {"batches_per_update": 1, "train": {}, "decode": {}, "score": {}}
        settings = with_defaults(read_recipe(name), sections, name)
        self.name = Path(name).name.removesuffix(".toml")
        self.train: Settings = settings["train"]
        base = _own_settings(_locate(name)).get("extends")
        self.inherited: Settings = (
            read_recipe(str(base), within=_locate(name).parent).get("train", {}) if base else {}
        )
        self.batches_per_update: int = settings["batches_per_update"]
        self.decode = with_defaults(settings["decode"], DECODE, name)
        self.score: Settings = settings["score"]
        score = with_defaults(self.score, SCORE, name)
        try:
            check_decoding(**self.decode)
            check_scoring(**score)
            if self.batches_per_update < 1:
                raise UserError("batches_per_update must be 1 or more")
        except UserError as error:
            raise UserError(f"{name}: {error}") from None

    def fingerprint(self) -> str:
        content = self.train, self.batches_per_update, self.decode, self.score
        return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def as_flags(settings: Settings) -> list[str]:
    """Flags: `true` gives a bare one, `false` none, and a list or a table its JSON."""
    flags = []
    for name, value in settings.items():
        if value is not False:
            flags.append(f"--{name}")
        if not isinstance(value, bool):
            flags.append(value if isinstance(value, str) else json.dumps(value, default=str))
    return flags
