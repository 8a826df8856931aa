"""Running a recorded list of operations. It knows no architecture: see `decoding/recording.py`."""

from typing import Any, NamedTuple

import numpy as np

from hyper_mt.ops.cpu.attention import attend, scratch_shape
from hyper_mt.ops.cpu.curvature import recurve
from hyper_mt.ops.cpu.linear import project
from hyper_mt.ops.cpu.rotary import rotate
from hyper_mt.ops.cpu.simd import Array, allocating, kernel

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
    ATTEND,  # to the source's rows in second
    ATTEND_BACK,  # to second at this and earlier steps, which is kept from column `start` on
) = range(11)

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
            project(first, table, bias, scale, second, step.space_only == 0, out, polar, None)
        elif step.kind == ATTEND:
            for i in range(len(rows.starts) - 1):
                own = slice(rows.starts[i], rows.starts[i + 1])
                keys = second[rows.source_starts[i] : rows.source_starts[i + 1]]
                if own.stop > own.start:
                    scratch = _scratch(own.stop - own.start, len(keys), step)
                    _attend(first[own], keys, constants[end], step.causal > 0, out[own], scratch)
        elif step.kind == ATTEND_BACK:
            past = np.empty((rows.positions[0] + 1, second.shape[1]), np.float32)
            scratch = _scratch(np.int64(1), len(past), step)
            _attend_back(step.start, first, second, constants[end], rows, past, out, scratch)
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
def _scratch(queries: int, keys: int, step: Any) -> tuple[Array, Array]:
    shape = scratch_shape(queries, keys, step.width // step.heads)
    return np.empty((queries, step.heads), np.float32), np.empty(shape, np.float32)


@kernel
def _attend(
    queries: Array,
    keys: Array,
    scale: float,
    causal: bool,
    out: Array,
    scratch: tuple[Array, Array],
) -> None:
    inverse_norms, weights = scratch
    heads = inverse_norms.shape[1]
    shape = len(queries), heads, out.shape[1] // heads
    key_value = keys.reshape((len(keys), 2, heads, shape[2]))
    attend(
        queries.reshape(shape), key_value, scale, causal, out.reshape(shape), inverse_norms, weights
    )


@kernel
def _attend_back(
    start: int,
    queries: Array,
    keys: Array,
    scale: float,
    rows: Rows,
    own: Array,
    out: Array,
    scratch: tuple[Array, Array],
) -> None:
    """`own` is room for one hypothesis's keys and values."""
    now = len(own) - 1
    for i in range(len(queries)):
        _copy(keys[i], rows.history[now, i, start:])
        for earlier in range(now + 1):
            _copy(rows.history[earlier, rows.lineage[i, earlier], start:], own[earlier])
        _attend(queries[i : i + 1], own, scale, np.bool_(False), out[i : i + 1], scratch)
