"""The whole Transformer, without dropout, for a few sentences and their hypotheses."""

import functools
from typing import Any, NamedTuple

import numpy as np

from hyper_mt.ops.cpu.attention import attend, scratch_shape
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.linear import project
from hyper_mt.ops.cpu.rotary import rotate
from hyper_mt.ops.cpu.simd import Array

allocating: Any = functools.partial(compiled, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Maps(NamedTuple):
    """The same `LorentzLinear` of every layer."""

    transposed: Array  # (layers, inputs, outputs)
    bias: Array  # (layers, outputs)
    scale: Array  # (layers, points in an output)
    space_only: bool


class Stack(NamedTuple):
    points: Array
    positions: Array
    turns: Array  # (positions, head_dim); no rows without rotary positions
    embed: Maps
    query_key_value: Maps
    sharpness: Array
    merge: Maps
    up: Maps
    down: Maps


class Cross(NamedTuple):
    query: Maps
    key_value: Maps
    sharpness: Array
    merge: Maps


class Beams(NamedTuple):
    """The open hypotheses of a few sentences, one in each row."""

    starts: Array  # (sentences + 1,): each sentence's first row
    words: Array  # (rows,): the newest token
    scores: Array  # (rows,): the log-probability so far
    lineage: Array  # (rows, steps): the row of the hypothesis's ancestor at each step


@allocating
def _map(maps: Maps, layer: int, x: Array, residual: Array) -> Array:
    """This is the residual's last use, so it may be changed."""
    if maps.space_only:
        for i in range(len(residual)):
            residual[i, 0] = 0
    out = np.empty((len(x), maps.bias.shape[1]), np.float32)
    polar = np.empty((2, len(x) * maps.scale.shape[1]), np.float32)
    project(x, maps.transposed[layer], maps.bias[layer], maps.scale[layer], residual, out, polar)
    return out


@allocating
def _embed(stack: Stack, tokens: Array, first_position: int, advance: int) -> Array:
    points = np.empty((len(tokens), stack.points.shape[1]), np.float32)
    positions = np.empty_like(points)
    for i in range(len(tokens)):
        _copy(stack.points[tokens[i]], points[i])
        _copy(stack.positions[first_position + i * advance], positions[i])
    return _map(stack.embed, np.int64(0), points, positions)


@allocating
def _copy(source: Array, destination: Array) -> None:
    """Numba's slice assignment is slow to run, and very slow to compile."""
    for j in range(len(source)):
        destination[j] = source[j]


@allocating
def _attend(queries: Array, keys: Array, heads: int, sharpness: float, out: Array) -> None:
    """A query is the start of a row of `queries`; a key and its value end a row of `keys`."""
    width = out.shape[1] // heads
    query = queries.reshape((len(queries), -1, width))[:, :heads]
    key_value = keys.reshape((len(keys), -1, heads, width))[:, -2:]
    scratch = np.empty(scratch_shape(len(queries), len(keys), width), np.float32)
    inverse_norms = np.empty((len(queries), heads), np.float32)
    attend(
        query,
        key_value,
        sharpness,
        False,
        out.reshape((len(out), heads, width)),
        inverse_norms,
        scratch,
    )


@allocating
def _query_key_value(stack: Stack, layer: int, x: Array, turns: Array) -> Array:
    projected = _map(stack.query_key_value, layer, x, x[:0])
    if len(turns):
        rotate(projected, turns, np.float32(1))
    return projected


@allocating
def _feed_forward(stack: Stack, layer: int, x: Array) -> Array:
    hidden = _map(stack.up, layer, x, x[:0])
    for i in range(len(hidden)):
        for j in range(hidden.shape[1]):
            hidden[i, j] = max(hidden[i, j], np.float32(0))
    return _map(stack.down, layer, hidden, x)


@allocating
def encode(stack: Stack, cross: Cross, tokens: Array) -> list[Array]:
    """The keys and values that each decoder layer makes of the source."""
    x = _embed(stack, tokens, np.int64(0), np.int64(1))
    heads, centroids = stack.query_key_value.scale.shape[1] // 3, np.empty_like(x)
    for layer in range(len(stack.sharpness)):
        projected = _query_key_value(stack, layer, x, stack.turns[: len(x)])
        _attend(projected, projected, heads, stack.sharpness[layer], centroids)
        x = _feed_forward(stack, layer, _map(stack.merge, layer, centroids, x))
    return [_map(cross.key_value, layer, x, x[:0]) for layer in range(len(cross.sharpness))]


@allocating
def decode_step(
    stack: Stack, cross: Cross, memories: list[list[Array]], beams: Beams, step: int, history: Array
) -> Array:
    """The decoder's points for each hypothesis's newest token.

    Args:
        memories: what `encode` made of each sentence.
        history: (steps, layers, rows, 2d), the keys and values so far. This step's are added.
    """
    x = _embed(stack, beams.words, step, np.int64(0))
    heads, centroids = cross.query.scale.shape[1], np.empty_like(x)
    own_history = np.empty((step + 1, history.shape[3]), np.float32)
    for layer in range(len(stack.sharpness)):
        projected = _query_key_value(stack, layer, x, stack.turns[step : step + 1])
        for i in range(len(x)):
            _copy(projected[i, x.shape[1] :], history[step, layer, i])
            for earlier in range(step + 1):
                _copy(history[earlier, layer, beams.lineage[i, earlier]], own_history[earlier])
            _attend(
                projected[i : i + 1],
                own_history,
                heads,
                stack.sharpness[layer],
                centroids[i : i + 1],
            )
        x = _map(stack.merge, layer, centroids, x)
        queries = _map(cross.query, layer, x, x[:0])
        for n in range(len(memories)):
            rows = slice(beams.starts[n], beams.starts[n + 1])
            if rows.stop > rows.start:
                _attend(
                    queries[rows],
                    memories[n][layer],
                    heads,
                    cross.sharpness[layer],
                    centroids[rows],
                )
        x = _feed_forward(stack, layer, _map(cross.merge, layer, centroids, x))
    return x
