"""Running a recorded list of operations. It knows no architecture: see `decoding/recording.py`."""

import math
from typing import Any, NamedTuple

import numpy as np

from hyper_mt.ops.cpu.attention import attend, attend_few, scratch_shape
from hyper_mt.ops.cpu.curvature import recurve
from hyper_mt.ops.cpu.linear import project
from hyper_mt.ops.cpu.rotary import rotate
from hyper_mt.ops.cpu.simd import (
    LANES,
    WIDE,
    Array,
    inline,
    kernel,
    load,
    maximum,
    shaped,
    store,
    viewing,
)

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

# A value of n rows at place p fills its side's memory from n·p on. A missing one has no width.
VALUE = np.dtype([("place", np.int64), ("width", np.int64)])
# A table is (height, the width of `out`), at that offset in the constants.
INSTRUCTION = np.dtype(
    [(name, VALUE) for name in ("out", "first", "second")]
    + [(name, np.int64) for name in "kind table height heads start causal space_only".split()]
)


class Rows(NamedTuple):
    """The rows that are being computed: the sources' tokens, or each hypothesis's newest one."""

    tokens: Array
    positions: Array
    starts: Array  # (sentences + 1,): each sentence's first row
    lineage: Array  # (rows, steps): the row of the hypothesis's ancestor at each step
    values: Array  # their memory


class Context(NamedTuple):
    """What the instructions use besides their own rows."""

    constants: Array
    sources: Rows
    history: Array  # (steps, rows, columns): the keys and values so far
    spare: Array
    chosen: Array  # room for the rows that one sentence's hypotheses attend to


def spare_size(rows: int, points: int, length: int, width: int) -> int:
    """Enough for any instruction.

    Args:
        rows: the most that are computed at once, or that one sentence's hypotheses attend to.
        points, width: the most in one row.
        length: of the longest source.
    """
    return rows * (2 * points + LANES) + math.prod(scratch_shape(length, length, width))


@viewing
def value_of(rows: Rows, value: Any) -> Array:
    count = len(rows.tokens) if value.width else 0
    return shaped(rows.values, value.place * count, (count, value.width))


@kernel
def run(instructions: Array, rows: Rows, context: Context) -> None:
    count, constants = len(rows.tokens), context.constants
    for n in range(len(instructions)):
        step = instructions[n]
        first, second = value_of(rows, step.first), value_of(rows, step.second)
        out, width = value_of(rows, step.out), step.out.width
        table = shaped(constants, step.table, (step.height, width))
        end = step.table + table.size
        if step.kind == LINEAR:
            bias, scale = constants[end : end + width], constants[end + width :][: step.heads]
            polar, with_time = (
                shaped(context.spare, 0, (2, count * step.heads)),
                not step.space_only,
            )
            project(first, table, bias, scale, second, with_time, out, polar, polar[:0])
        elif step.kind == ATTEND:
            _attend(step, rows, constants[end], context.spare)
        elif step.kind == ATTEND_ACROSS or step.kind == ATTEND_BACK:
            _attend_each(step, rows, constants[end], context)
        elif step.kind == TOKEN or step.kind == POSITION:
            index = rows.tokens if step.kind == TOKEN else rows.positions
            for i in range(count):
                copy_row(table, min(index[i], step.height - 1), np.int64(0), out, i)
        elif step.kind == COLUMNS:
            for i in range(count):
                copy_row(first, i, step.start, out, i)
        elif step.kind == RECURVE:
            forms = shaped(constants, end + 1, (step.heads, 2))
            shape = count * step.heads, width // step.heads
            recurve(shaped(first, 0, shape), constants[end], forms, second, shaped(out, 0, shape))
        elif step.kind == ROTATE:
            rotate(first, second, np.float32(1), out)
        else:
            _elementwise(step.kind, first, second, out)


@inline
def copy_row(source: Array, row: int, start: int, out: Array, out_row: int) -> None:
    """out[out_row] = source[row, start:], which Numba is slow to run and very slow to compile."""
    for j in range(0, out.shape[1], WIDE):
        store(out, out_row, j, load(source, row, start + j, WIDE))


@kernel
def _elementwise(kind: int, first: Array, second: Array, out: Array) -> None:
    for i in range(len(out)):
        for j in range(0, out.shape[1], WIDE):
            x = load(first, i, j, WIDE)
            if kind == RELU:
                store(out, i, j, maximum(x, 0.0))
            else:
                y = load(second, i, j, WIDE)
                store(out, i, j, x + y if kind == ADD else x * y)


@viewing
def _in_heads(rows: Rows, value: Any, heads: int) -> Array:
    return shaped(value_of(rows, value), 0, (len(rows.tokens), heads, value.width // heads))


@kernel
def _attend(step: Any, rows: Rows, scale: float, spare: Array) -> None:
    query, out = _in_heads(rows, step.first, step.heads), _in_heads(rows, step.out, step.heads)
    key_value = shaped(value_of(rows, step.second), 0, (len(query), 2, *query.shape[1:]))
    for n in range(len(rows.starts) - 1):
        own = slice(rows.starts[n], rows.starts[n + 1])
        length = own.stop - own.start
        scratch = shaped(spare, 0, scratch_shape(length, length, query.shape[2]))
        inverse_norms = shaped(spare, scratch.size, (length, step.heads))
        attend(query[own], key_value[own], scale, step.causal > 0, out[own], inverse_norms, scratch)


@kernel
def _attend_each(step: Any, rows: Rows, scale: float, context: Context) -> None:
    """Each hypothesis to its source, or to its own past."""
    query, out = _in_heads(rows, step.first, step.heads), _in_heads(rows, step.out, step.heads)
    now, (steps, height, width) = rows.positions[0], context.history.shape
    is_back, sources = step.kind == ATTEND_BACK, context.sources
    key_value = value_of(sources, step.second)[:, 0:]
    if is_back:
        past = shaped(context.history, 0, (steps * height, width))
        key_value = past[:, step.start : step.start + step.second.width]
        for i in range(len(query)):
            copy_row(value_of(rows, step.second), i, np.int64(0), key_value, now * height + i)
    for n in range(len(rows.starts) - 1):
        first, count = rows.starts[n], rows.starts[n + 1] - rows.starts[n]
        keys = now + 1 if is_back else sources.starts[n + 1] - sources.starts[n]
        chosen = shaped(context.chosen, 0, (count, keys))
        for i in range(count):
            for j in range(keys):
                chosen[i, j] = (
                    j * height + rows.lineage[first + i, j] if is_back else sources.starts[n] + j
                )
        own = slice(first, first + count)
        attend_few(query[own], key_value, chosen, scale, out[own], context.spare)
