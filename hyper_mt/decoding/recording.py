"""What a model's own `forward` does, as a flat list of operations for the fast search.

The model runs once, on a source and a target of the greatest lengths. Whatever comes of the
tokens is a value, which is noted and not computed. Whatever does not is a constant: a weight, or
a table by position. Any operation on a value that the search lacks ends the recording.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from hyper_mt.decoding.program import SOURCE, TARGET, Assembly, Value
from hyper_mt.ops.cpu import replay
from hyper_mt.ops.cpu.curvature import forms_of
from hyper_mt.ops.cpu.search import Program
from hyper_mt.ops.linear import without_time
from hyper_mt.ops.loss import DeferredLogits, deferring_logits

Forward = Callable[[Tensor, Tensor], Any]

_QUESTIONS = {"__get__", "__len__", "dim", "size", "numel", "stride", "is_floating_point"}


class NotReplayable(Exception):
    """The message completes "the model ..."."""


@torch.no_grad()
def record(
    models: Sequence[Forward], lengths: tuple[int, int], pad: int, device: torch.device
) -> Program:
    assembly = Assembly()
    return assembly.finish(
        [_output(m, _Recorder(lengths, pad, assembly), device) for m in models], pad
    )


def _output(
    forward: Forward, recorder: "_Recorder", device: torch.device
) -> tuple[Value, Tensor, Tensor]:
    tokens = [recorder.tokens(side, device) for side in (SOURCE, TARGET)]
    try:
        with recorder, deferring_logits():
            logits = forward(*tokens)
    except NotReplayable:
        raise
    except Exception as error:  # the general search will meet a real fault again
        raise NotReplayable("works on its logits, or cannot be recorded") from error
    if not isinstance(logits, DeferredLogits) or recorder.holds(logits.weight, logits.bias):
        raise NotReplayable("does not end in an output layer")
    if recorder.assembly.vocab_sizes[TARGET] < len(logits.weight):
        raise NotReplayable("can write words that it cannot read")
    return recorder.value(logits.x, TARGET), logits.weight, logits.bias


@dataclass(frozen=True)
class _Placeholder:
    tensor: Tensor  # kept, so that no other takes its memory
    side: int
    value: Value | None  # None for tokens


class _Recorder(TorchFunctionMode):
    def __init__(self, lengths: tuple[int, int], pad: int, assembly: Assembly) -> None:
        super().__init__()
        self.lengths, self.pad, self.assembly = lengths, pad, assembly
        self._placeholders: dict[int, _Placeholder] = {}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        if not self.holds(*tree_leaves((args, kwargs))):
            return function(*args, **kwargs)
        if note := getattr(
            self, f"_note_{name.strip('_') if name.startswith('__') else name}", None
        ):
            try:
                return note(*args, **kwargs)
            except TypeError:
                raise NotReplayable(f"uses {name} in a way of its own") from None
        versions = [x._version for x in tree_leaves(args) if isinstance(x, Tensor)]
        result = function(*args, **kwargs)
        is_unchanged = versions == [x._version for x in tree_leaves(args) if isinstance(x, Tensor)]
        is_view = all(self.holds(x) for x in tree_leaves(result))
        if not (is_unchanged and (is_view or (name in _QUESTIONS and not torch.is_tensor(result)))):
            raise NotReplayable(f"uses {name}")
        return result

    def tokens(self, side: int, device: torch.device) -> Tensor:
        tensor = torch.full((1, self.lengths[side]), self.pad + 1, device=device)
        return self._hold(_Placeholder(tensor, side, None))

    def holds(self, *candidates: Any) -> bool:
        return any(isinstance(x, Tensor) and _memory(x) in self._placeholders for x in candidates)

    def value(self, x: Tensor, side: int) -> Value:
        """The value whose rows are x's, for a constant too. It may be some columns of another."""
        rows, held = self.lengths[side], self._placeholders.get(_memory(x))
        if held is None:
            table = x.reshape(rows, -1)
            return self.assembly.by_position(table[:1] if table.stride(0) == 0 else table, side)
        if held.value is None or held.side != side or rows not in (x.shape[0], x.shape[:2].numel()):
            raise NotReplayable("mixes positions outside attention")
        width, start = x.numel() // rows, int(x.storage_offset())
        if start + width > held.value.width or x.view(rows, width).stride() != (
            held.value.width,
            1,
        ):
            raise NotReplayable("rearranges its points")
        is_whole = width == held.value.width
        return (
            held.value
            if is_whole
            else self.assembly.add(replay.COLUMNS, side, width, held.value, start=start)
        )

    def _hold(self, placeholder: _Placeholder) -> Tensor:
        self._placeholders[_memory(placeholder.tensor)] = placeholder
        return placeholder.tensor

    def _side(self, *tensors: Any) -> int:
        return next(self._placeholders[_memory(x)].side for x in tensors if self.holds(x))

    def _result(self, value: Value, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        tensor = torch.empty(shape, dtype=torch.float32, device=like.device)
        return self._hold(_Placeholder(tensor, value.side, value))

    def _constants(self, *tensors: Any) -> None:
        if self.holds(*tensors):
            raise NotReplayable("computes weights from its input")

    def _note_ne(self, tokens: Tensor, other: Any) -> Tensor:
        """The mask. A search sees no padding."""
        if self._placeholders[_memory(tokens)].value is not None or other != self.pad:
            raise NotReplayable("compares its input")
        return torch.ones_like(tokens, dtype=torch.bool)

    def _note_embedding(self, tokens: Tensor, table: Tensor, *_: Any, **options: Any) -> Tensor:
        self._constants(table)
        side = self._side(tokens)
        if tokens.numel() != self.lengths[side] or table.dim() != 2 or options.get("max_norm"):
            raise NotReplayable("looks up its tokens in a way of its own")
        return self._result(
            self.assembly.by_token(table, side), table, (*tokens.shape, table.shape[1])
        )

    def _note_index_select(self, table: Tensor, dim: int, tokens: Tensor) -> Tensor:
        if dim != 0 or self.holds(table):
            raise NotReplayable("uses index_select")
        return self._note_embedding(tokens, table)

    def _note_relu(self, x: Tensor, inplace: bool = False) -> Tensor:
        if inplace:
            raise NotReplayable("uses relu in place")
        return self._elementwise(replay.RELU, x)

    def _note_add(self, x: Any, y: Any) -> Tensor:
        return self._elementwise(replay.ADD, x, y)

    def _note_mul(self, x: Any, y: Any) -> Tensor:
        return self._elementwise(replay.MULTIPLY, x, y)

    def _note_neg(self, x: Tensor) -> Tensor:
        return self._note_mul(x, -1)

    def _note_div(self, x: Any, y: Any) -> Tensor:
        self._constants(y)
        return self._note_mul(x, 1 / y)

    _note_radd, _note_rmul = _note_add, _note_mul

    def _elementwise(self, kind: int, *operands: Any) -> Tensor:
        side, like = self._side(*operands), next(filter(self.holds, operands))
        tensors = [x if self.holds(x) else torch.as_tensor(x, device=like.device) for x in operands]
        if any(
            x.shape != like.shape
            for x in torch.broadcast_tensors(*tensors) + tuple(filter(self.holds, tensors))
        ):
            raise NotReplayable("broadcasts a value")
        values = [self.value(x.expand(like.shape), side) for x in tensors]
        return self._result(
            self.assembly.add(kind, side, values[0].width, *values), like, like.shape
        )

    def _note_lorentz_linear(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Any,
        log_scale: Tensor,
        residual: Any,
        heads: int,
        dropout: None,
        is_space: Tensor | None,
    ) -> Tensor:
        self._constants(weight, bias, log_scale, is_space)
        weight, _ = without_time(weight, None, is_space)
        side, shape = self._side(x, residual), (*x.shape[:-1], len(weight))
        inputs = [self.value(part, side) for part in (x, residual) if part is not None]
        if dropout or [value.width for value in inputs] != [*weight.shape[::-1]][: len(inputs)]:
            raise NotReplayable("has dropout, or a linear map within a head")
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        scale = log_scale.exp().repeat_interleave(heads)
        table = self.assembly.store(weight.T, bias, scale)
        options = {"table": table, "height": weight.shape[1], "heads": len(scale)}
        options["space_only"] = int(is_space is not None)
        return self._result(
            self.assembly.add(replay.LINEAR, side, len(weight), *inputs, **options), x, shape
        )

    def _note_rotate(self, x: Tensor, cos_sin: Tensor) -> Tensor:
        side = self._side(x)
        values = self.value(x, side), self.value(cos_sin, side)
        return self._result(
            self.assembly.add(replay.ROTATE, side, values[0].width, *values), x, x.shape
        )

    def _note_recurve(self, x: Tensor, c: float, roles: str, heads: int) -> Tensor:
        value, forms = self.value(x, self._side(x)), torch.from_numpy(forms_of(c, roles, heads))
        options = {"table": self.assembly.store(torch.tensor(c), forms), "heads": len(forms)}
        return self._result(
            self.assembly.add(replay.RECURVE, value.side, value.width, value, **options), x, x.shape
        )

    def _note_attend(
        self,
        query: Tensor,
        key_value: Tensor,
        scale: Tensor,
        mask: Tensor,
        key_mask: Tensor,
        causal: bool,
    ) -> Tensor:
        self._constants(scale, mask, key_mask)
        if not (self.holds(query) and self.holds(key_value) and mask.all() and key_mask.all()):
            raise NotReplayable("masks attention in a way of its own")
        sides = self._side(query), self._side(key_value)
        if (*sides, causal) in ((TARGET, TARGET, False), (TARGET, SOURCE, True)) or sides == (
            SOURCE,
            TARGET,
        ):
            raise NotReplayable("attends to later words")
        values = map(self.value, (query, key_value), sides)
        value = self.assembly.attend(*values, heads=query.shape[-2], scale=scale, causal=causal)
        return self._result(value, query, query.shape)


def _memory(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()
