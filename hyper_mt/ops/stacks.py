"""Several sets of weights in one pass, which is how SAM's shards are fast on a CPU.

Each parameter is a stack with a first dimension for its entries, and the packed rows fall evenly
to those. The CPU kernels and `look_up` know this. Other code may broadcast rightly or not, so
whoever stacks a model first compares it with one pass for each entry.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from torch import Tensor, nn

IS_STACKED = ContextVar("stacked", default=False)


@contextlib.contextmanager
def stacked(model: nn.Module, stacks: dict[Tensor, Tensor]) -> Iterator[None]:
    """Inside, the model has each parameter's stack in its place."""
    places = [
        (own, name, parameter)
        for own in (module._parameters for module in model.modules())
        for name, parameter in own.items()
        if parameter in stacks
    ]
    token = IS_STACKED.set(True)
    try:
        for own, name, parameter in places:
            own[name] = stacks[parameter]  # type: ignore[assignment]
        yield
    finally:
        IS_STACKED.reset(token)
        for own, name, parameter in places:
            own[name] = parameter
