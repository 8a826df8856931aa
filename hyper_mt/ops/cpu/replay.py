"""Running a recorded list of operations. It knows no architecture: see `decoding/recording.py`."""

from typing import Any, NamedTuple

import numpy as np

from hyper_mt.ops.cpu.attention import attend, attend_one, scratch_shape
from hyper_mt.ops.cpu.curvature import recurve
from hyper_mt.ops.cpu.linear import project
from hyper_mt.ops.cpu.matrix import room_for
from hyper_mt.ops.cpu.rotary import rotate
from hyper_mt.ops.cpu.simd import LANES, Array, allocating, kernel

# What each kind of instruction makes of a row of its first and second value.
(
    TOKEN,  # the table's row for the token
    POSITION,  # the table's row for the position, or its only one
    COLUMNS,  # first[start : start + width]
    RELU,
    ADD,
    MULTIPLY,
    LINEAR,  # second is the residual; the table is Wᵀ, and the bias and the scales follow it
    ROTATE,
    RECURVE,  # at `table` stand c, and then the forms of `heads` points
    ATTEND,  # from the source's rows to those in second
    ATTEND_ACROSS,  # from the target's rows to those
    ATTEND_BACK,  # to second at this and earlier steps, which is kept from column `start` on
) = range(12)

# Values are slots of a list, or −1. A table is (height, width), at that offset in the constants.
INSTRUCTION = np.dtype(
    [
        (name, np.int64)
        for name in "kind out first second width table height heads start causal space_only".split()
    ]
)


class Rows(NamedTuple):
    """The rows that are being computed: the sources' tokens, or each hypothesis's newest one."""

    tokens: Array
    positions: Array
    starts: Array  # (sentences + 1,): each sentence's first row
    source_starts: Array
    lineage: Array  # (rows, steps): the row of the hypothesis's ancestor at each step
    history: Array  # (steps, rows, columns): the keys and values so far


@allocating
def run(instructions: Array, constants: Array, values: list[Array], rows: Rows) -> None:
    count = len(rows.tokens)
    for n in range(len(instructions)):
        step = instructions[n]
        first, second = values[step.first], values[step.second]
        end = step.table + step.height * step.width
        table = constants[step.table : end].reshape((step.height, step.width))
        out = np.empty((count, step.width), np.float32)
        if step.kind == LINEAR:
            bias, scale = (
                constants[end : end + step.width],
                constants[end + step.width :][: step.heads],
            )
            polar = np.empty((2, count * step.heads), np.float32)
            project(
                first,
                table,
                bias,
                scale,
                second,
                step.space_only == 0,
                out,
                polar,
                room_for(np.bool_(False)),
            )
        elif step.kind == ATTEND:
            _attend(step, first, second, constants[end], rows, out)
        elif step.kind == ATTEND_ACROSS or step.kind == ATTEND_BACK:
            _attend_each(step, first, second, constants[end], rows, out)
        elif step.kind == TOKEN or step.kind == POSITION:
            index = rows.tokens if step.kind == TOKEN else rows.positions
            for i in range(count):
                _copy(table[min(index[i], step.height - 1)], out[i])
        elif step.kind == COLUMNS:
            for i in range(count):
                _copy(first[i, step.start :], out[i])
        elif step.kind == RECURVE:
            forms = constants[end + 1 : end + 1 + 2 * step.heads].reshape((step.heads, 2))
            shape = count * step.heads, step.width // step.heads
            recurve(first.reshape(shape), constants[end], forms, second, out.reshape(shape))
        elif step.kind == ROTATE:
            rotate(first, second, np.float32(1), out)
        else:
            _elementwise(step.kind, first.ravel(), second.ravel(), out.ravel())
        values[step.out] = out


@kernel
def _copy(source: Array, destination: Array) -> None:
    """Numba's slice assignment is slow to run, and very slow to compile."""
    for j in range(min(len(source), len(destination))):
        destination[j] = source[j]


@kernel
def _elementwise(kind: int, first: Array, second: Array, out: Array) -> None:
    if kind == RELU:
        for i in range(len(out)):
            out[i] = max(first[i], np.float32(0))
    elif kind == ADD:
        for i in range(len(out)):
            out[i] = first[i] + second[i]
    else:
        for i in range(len(out)):
            out[i] = first[i] * second[i]


@allocating
def _attend(step: Any, queries: Array, keys: Array, scale: float, rows: Rows, out: Array) -> None:
    shape = len(queries), step.heads, step.width // step.heads
    query, key_value = queries.reshape(shape), keys.reshape((len(keys), 2, step.heads, shape[2]))
    inverse_norms = np.empty(shape[:2], np.float32)
    for n in range(len(rows.starts) - 1):
        own = slice(rows.starts[n], rows.starts[n + 1])
        length = own.stop - own.start
        scratch = np.empty(scratch_shape(length, length, shape[2]), np.float32)
        causal, means = step.causal > 0, out.reshape(shape)[own]
        attend(query[own], key_value[own], scale, causal, means, inverse_norms[own], scratch)


@allocating
def _attend_each(
    step: Any, queries: Array, keys: Array, scale: float, rows: Rows, out: Array
) -> None:
    """Each hypothesis to its source, or to its own past."""
    shape = len(queries), step.heads, step.width // step.heads
    now, (steps, height, width) = rows.positions[0], rows.history.shape
    is_back = step.kind == ATTEND_BACK
    past = rows.history.reshape((steps * height, width))[:, step.start :]
    chosen = np.empty(max(len(keys), now + 1), np.int64)
    weights = np.zeros((1, len(chosen) + LANES), np.float32)
    for n in range(len(rows.starts) - 1):
        first = rows.source_starts[n]
        count = now + 1 if is_back else rows.source_starts[n + 1] - first
        for i in range(rows.starts[n], rows.starts[n + 1]):
            if is_back:
                _copy(keys[i], past[now * height + i])
            for j in range(count):
                chosen[j] = j * height + rows.lineage[i, j] if is_back else first + j
            own, mean = queries.reshape(shape)[i], out.reshape(shape)[i]
            attend_one(own, past if is_back else keys, chosen[:count], scale, mean, weights)
