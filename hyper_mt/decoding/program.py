"""Laying out recorded operations for the search kernel: instructions, slots and constants."""

import itertools
import sys
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.data.dictionary import EOS
from hyper_mt.ops.cpu import replay
from hyper_mt.ops.cpu.search import Program
from hyper_mt.ops.cpu.simd import LANES, WIDE, Array

SOURCE, TARGET = 0, 1


@dataclass(frozen=True, eq=False)
class Value:
    """A row for each token of one side, and the instruction that makes it."""

    kind: int
    side: int
    width: int
    inputs: tuple["Value", ...]
    options: dict[str, int]


class Assembly:
    def __init__(self) -> None:
        self.vocab_sizes = [sys.maxsize, sys.maxsize]
        self._values: list[Value] = []
        self._constants: list[Tensor] = []
        self._size = self._history_width = 0
        self._tables: dict[tuple[int, int, bytes], Value] = {}

    def add(self, kind: int, side: int, width: int, *inputs: Value, **options: int) -> Value:
        self._values.append(Value(kind, side, width, inputs, options))
        return self._values[-1]

    def store(self, *tensors: Tensor) -> int:
        """The offset of these constants, one after the other, aligned for vectors."""
        flat = torch.cat([_on_cpu(tensor).flatten() for tensor in tensors])
        self._constants.append(functional.pad(flat, (0, -len(flat) % LANES)))
        offset, self._size = self._size, self._size + len(self._constants[-1])
        return offset

    def by_token(self, table: Tensor, side: int) -> Value:
        self.vocab_sizes[side] = min(self.vocab_sizes[side], len(table))
        return self.add(
            replay.TOKEN, side, table.shape[1], table=self.store(table), height=len(table)
        )

    def by_position(self, table: Tensor, side: int) -> Value:
        """Each layer makes the same masks and angles, which need loading only once."""
        key = side, len(table), _on_cpu(table).numpy().tobytes()
        if key not in self._tables:
            options = {"table": self.store(table), "height": len(table)}
            self._tables[key] = self.add(replay.POSITION, side, table.shape[1], **options)
        return self._tables[key]

    def attend(
        self, query: Value, key_value: Value, *, heads: int, scale: Tensor, causal: bool
    ) -> Value:
        kind = replay.ATTEND if query.side == SOURCE else replay.ATTEND_ACROSS
        start = self._history_width
        if key_value.side == TARGET:
            kind, self._history_width = replay.ATTEND_BACK, start + key_value.width
        options = {
            "table": self.store(scale),
            "heads": heads,
            "start": start,
            "causal": int(causal),
        }
        return self.add(kind, query.side, query.width, query, key_value, **options)

    def finish(self, outputs: list[tuple[Value, Tensor, Tensor]], pad: int) -> Program:
        """With the logits x·weightᵀ + bias of each model."""
        sides = [
            [value for value in self._values if value.side == side] for side in (SOURCE, TARGET)
        ]
        results, weights, biases = zip(*outputs, strict=True)
        slots = _assign_slots([*sides[SOURCE], *sides[TARGET]], set(results))
        filler, dim = -len(biases[0]) % WIDE, max(x.width for x in results)
        weight = torch.stack([functional.pad(w, (0, dim - w.shape[1], 0, filler)) for w in weights])
        bias = functional.pad(torch.stack(biases), (0, filler), value=-torch.inf)
        return Program(
            source=_instructions(sides[SOURCE], slots),
            target=_instructions(sides[TARGET], slots),
            constants=torch.cat(self._constants).numpy(),
            slots=max(slots.values()) + 1,
            history_width=self._history_width,
            results=np.array([slots[x] for x in results]),
            output=_on_cpu(weight.unflatten(1, (-1, WIDE)).mT).numpy(),
            output_bias=_on_cpu(bias.unflatten(1, (-1, WIDE))).numpy(),
            source_vocab_size=self.vocab_sizes[SOURCE],
            pad=pad,
            eos=EOS,
        )


def _assign_slots(values: list[Value], results: set[Value]) -> dict[Value, int]:
    """A slot is used again after its value's last use, so that few rows stay in the cache."""
    last_use = {used: n for n, value in enumerate(values) for used in value.inputs}
    # Every step of the target reads these again.
    kept = {
        *results,
        *(used for value in values for used in value.inputs if used.side != value.side),
    }
    slots: dict[Value, int] = {}
    free, fresh = list[int](), itertools.count()
    for n, value in enumerate(values):
        slots[value] = free.pop() if free else next(fresh)
        free += [
            slots[used]
            for used in dict.fromkeys(value.inputs)
            if last_use[used] == n and used not in kept
        ]
    return slots


def _instructions(values: list[Value], slots: dict[Value, int]) -> Array:
    instructions = np.zeros(len(values), replay.INSTRUCTION)
    for instruction, value in zip(instructions, values, strict=True):
        first, second, *_ = *(slots[used] for used in value.inputs), -1, -1
        fields = {"kind": value.kind, "out": slots[value], "first": first, "second": second}
        for name, number in {**fields, "width": value.width, **value.options}.items():
            instruction[name] = number
    return instructions


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to(
        "cpu", torch.float32, copy=True, memory_format=torch.contiguous_format
    )
