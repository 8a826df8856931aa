"""The weights of cross-attention, which its kernels never hold whole."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hyper_mt.nn.attention import CrossAttention
from hyper_mt.ops.attention import attend, attention_weights


@contextlib.contextmanager
def cross_attention_of(model: nn.Module) -> Iterator[list[Tensor]]:
    """A list that gets (batch, heads, queries, keys) from each such layer that runs inside."""
    found: list[Tensor] = []

    def note(*_: Any) -> None:
        args, kwargs = mode.latest
        found.append(attention_weights(*args, **kwargs))

    with contextlib.ExitStack() as exits, _LatestAttention() as mode:
        for layer in model.modules():
            if isinstance(layer, CrossAttention):
                exits.enter_context(layer.register_forward_hook(note))
        yield found


class _LatestAttention(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is attend:
            self.latest = args, kwargs or {}
        return function(*args, **(kwargs or {}))
