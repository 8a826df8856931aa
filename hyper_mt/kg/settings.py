"""What a knowledge-graph recipe sets. Each setting is also a flag of `hyper-mt kg train`."""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any

from hyper_mt.errors import UserError
from hyper_mt.runs.recipe import CONFIGS, read_recipe, with_defaults
from hyper_mt.support.settings import setting
from hyper_mt.transformer.config import check_curvature

CHOICES = {"optimizer": ("rsam", "riemannian_adam"), "loss": ("bce", "softmax")}
_MAY_BE_ZERO = ("margin", "rho", "rsam_shard_tokens", "bias_decay", "clip_norm", "seed")


@dataclass(frozen=True)
class GraphSettings:
    """The defaults are the first column of Table 4 in Yun and Yang (2023)."""

    benchmark: str = setting("", "the graph to download if there is no --data")
    dim: int = setting(32, "dimension of the points, counting time")
    max_norm: float = setting(1.5, "bound on the norm of an entity's space part")
    max_scale: float = setting(3.5, "the scale of `lift`")
    curvature: float = setting(-1.0, "0 or less; 0 is flat")
    self_score: bool = setting(False, "learn, for each relation, how likely a head is its own tail")
    identity_start: bool = setting(False, "each relation starts by keeping a head's direction")
    margin: float = setting(8.0, "added to every score")
    loss: str = setting("bce", "bce (the paper's), or softmax over the true and the false tails")
    negatives: int = setting(50, "false tails drawn for each fact")
    optimizer: str = setting("rsam", "rsam or riemannian_adam")
    rho: float = setting(0.05, "how far SAM ascends")
    rsam_normalize: bool = setting(False, "ascend by rho·g/|g| in place of rho·g")
    rsam_shard_tokens: int = setting(
        0, "each shard of about this many facts ascends alone, normalised"
    )
    lr: float = setting(0.005, "learning rate")
    lr_decay: bool = setting(False, "lower the rate linearly, to reach 0 after the last epoch")
    point_lr_scale: float = setting(1.0, "multiplies the entities' learning rate; 1 is the paper's")
    bias_decay: float = setting(0.0, "weight decay of the entities' biases, as in AdamW")
    clip_norm: float = setting(0.5, "bound on the gradient's norm; 0 for none")
    batch_size: int = setting(1000, "facts a step, counting inverses")
    epochs: int = setting(1000, "the most epochs")
    validate_every: int = setting(10, "epochs between validations and checkpoints")
    patience: int = setting(20, "stop after this many validations without a better MRR")
    seed: int = setting(1, "of the initial weights, the order and the false tails")

    @classmethod
    def from_recipe(cls, name: str, **overrides: Any) -> "GraphSettings":
        recipe = {
            key.replace("-", "_"): value for key, value in read_recipe(name, CONFIGS / "kg").items()
        }
        return cls(**with_defaults({**recipe, **overrides}, asdict(cls()), name))

    def __post_init__(self) -> None:
        for field in fields(self):
            value, flag = getattr(self, field.name), flag_of(field.name)
            if value not in CHOICES.get(field.name, [value]):
                raise UserError(f"{flag} must be {' or '.join(CHOICES[field.name])}, not {value}")
            allows_zero = field.name in _MAY_BE_ZERO
            if (
                field.type in (int, float)
                and field.name != "curvature"
                and not (0 < value < math.inf or (allows_zero and value == 0))
            ):
                raise UserError(
                    f"{flag} must be {'0 or more' if allows_zero else 'above 0'}, not {value}"
                )
        if self.curvature != -1:
            check_curvature(self.curvature, self.max_norm, "--max-norm")
        if self.dim < 2:
            raise UserError("--dim counts the time coordinate, so it must be 2 or more")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
