"""Laying out recorded operations for the search kernel: instructions, places and constants."""

import sys
from collections import defaultdict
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


# Each value as a `replay.VALUE`.
Places = dict[Value, tuple[int, int]]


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
        places, columns = _assign_places([*sides[SOURCE], *sides[TARGET]], set(results))
        filler, dim = -len(biases[0]) % WIDE, max(x.width for x in results)
        weight = torch.stack([functional.pad(w, (0, dim - w.shape[1], 0, filler)) for w in weights])
        bias = functional.pad(torch.stack(biases), (0, filler), value=-torch.inf)
        output = torch.cat([bias[..., None], weight], -1)
        return Program(
            source=_instructions(sides[SOURCE], places),
            target=_instructions(sides[TARGET], places),
            constants=torch.cat(self._constants).numpy(),
            columns=columns,
            points=max(value.options.get("heads", 1) for value in self._values),
            width=max(value.width for value in self._values),
            history_width=self._history_width,
            results=np.array([places[x] for x in results], replay.VALUE),
            output=_on_cpu(output.unflatten(1, (-1, WIDE)).mT).numpy(),
            vocab_sizes=(self.vocab_sizes[SOURCE], len(biases[0])),
            pad=pad,
            eos=EOS,
        )


def _assign_places(values: list[Value], results: set[Value]) -> tuple[Places, tuple[int, int]]:
    """And the columns that each side takes in all.

    A place is used again after its value's last use, so that few rows stay in the cache.
    """
    last_use = {used: n for n, value in enumerate(values) for used in value.inputs}
    # Every step of the target reads these again.
    kept = {
        *results,
        *(used for value in values for used in value.inputs if used.side != value.side),
    }
    places: Places = {}
    free, columns = defaultdict[tuple[int, int], list[tuple[int, int]]](list), [0, 0]
    for n, value in enumerate(values):
        if vacant := free[value.side, value.width]:
            places[value] = vacant.pop()
        else:
            places[value] = columns[value.side], value.width
            columns[value.side] += value.width + -value.width % LANES
        for used in dict.fromkeys(value.inputs):
            if last_use[used] == n and used not in kept:
                free[used.side, used.width].append(places[used])
    return places, (columns[SOURCE], columns[TARGET])


def _instructions(values: list[Value], places: Places) -> Array:
    instructions = np.zeros(len(values), replay.INSTRUCTION)
    for instruction, value in zip(instructions, values, strict=True):
        operands = zip(("out", "first", "second"), (value, *value.inputs), strict=False)
        for name, operand in operands:
            instruction[name] = places[operand]
        for name, number in {"kind": value.kind, **value.options}.items():
            instruction[name] = number
    return instructions


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to(
        "cpu", torch.float32, copy=True, memory_format=torch.contiguous_format
    )
