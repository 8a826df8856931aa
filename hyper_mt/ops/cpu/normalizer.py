"""logsumexp(x·Wᵀ + b) of each row, with the gradients of their sum, a tile of rows at a time."""

import math
from typing import Any

import numpy as np

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.matrix import product, room_for, scratch, transpose
from hyper_mt.ops.cpu.rows import ONE
from hyper_mt.ops.cpu.simd import (
    WIDE,
    Array,
    allocating,
    exp,
    full,
    kernel,
    load,
    maximum,
    store,
    total,
)
from hyper_mt.ops.cpu.threads import in_parallel, share

# This many words' weights and odds stay in the first-level cache together.
WORDS = 64
# Smaller probabilities would give subnormal products, which are slow.
TINY = 1e-20


@kernel
def _odds(
    columns: Array, weight: Array, bias: Array, odds: Array, peaks: Array, room: Array
) -> None:
    """exp(logit − peak), (words, rows), where a block's peak is the largest logit up to it.

    The last row of `peaks` gets the sum of all odds against the last peak.
    """
    peak, sums = full(-1e30, WIDE), full(0.0, WIDE)
    for block in range(len(peaks) - 1):
        start, stop = block * WORDS, min((block + 1) * WORDS, len(weight))
        # The term of the first coordinate, time, is the large one, and is never rounded to bf16.
        for word in range(start, stop):
            store(odds, word, 0, load(columns, 0, 0, WIDE) * weight[word, 0] + bias[word])
        product(weight[start:stop, 1:], columns[1:], odds[start:stop], True, room)
        earlier = peak
        for word in range(start, stop):
            peak = maximum(peak, load(odds, word, 0, WIDE))
        sums = sums * exp(earlier - peak)
        for word in range(start, stop):
            own = exp(load(odds, word, 0, WIDE) - peak)
            sums += own
            store(odds, word, 0, own)
        store(peaks, block, 0, peak)
    store(peaks, len(peaks) - 1, 0, sums)


@allocating
def _part(
    part: int, parts: int, inputs: tuple[Array, ...], outputs: tuple[Array, ...], bf16: bool
) -> None:
    """From (x, weight, bias, counted) to (the normalizers, d_x, d_weight, d_bias).

    `weight` and `bias` are stacks, and their gradients have a first dimension for parts. `d_bias`
    starts at zero. With no words in it, no gradients are computed.
    """
    (start, stop), entry = share(len(inputs[0]), part, parts), part * len(inputs[1]) // parts
    x, counted = inputs[0][start:stop], inputs[3][start:stop]
    weight, bias = inputs[1][entry], inputs[2][entry]
    out, d_x = outputs[0][start:stop], outputs[1][start:stop]
    d_weight, d_bias = outputs[2][part], outputs[3][part]
    room = room_for(bf16)
    words, blocks = len(weight), -(-len(weight) // WORDS)
    odds, peaks = scratch(words, np.int64(WIDE)), scratch(blocks + 1, np.int64(WIDE))
    columns = scratch(x.shape[1], np.int64(WIDE))
    for first in range(0, len(x), WIDE):
        tile = slice(first, min(first + WIDE, len(x)))
        rows = tile.stop - first
        transpose(x[tile], columns[:, :rows], ONE)
        _odds(columns[:, :rows], weight, bias, odds[:, :rows], peaks, room)
        for i in range(rows):
            out[first + i] = peaks[-2, i] + math.log(peaks[-1, i])
            peaks[-1, i] = counted[first + i] / peaks[-1, i]
        for block in range(blocks if len(d_bias) else 0):
            own = slice(block * WORDS, min((block + 1) * WORDS, words))
            factor = exp(load(peaks, block, 0, WIDE) - load(peaks, blocks - 1, 0, WIDE))
            factor, probabilities = factor * load(peaks, blocks, 0, WIDE), odds[own, :rows]
            for word in range(len(probabilities)):
                scaled = maximum(load(probabilities, word, 0, WIDE) * factor, TINY)
                store(probabilities, word, 0, scaled)
            product(probabilities, x[tile], d_weight[own], first > 0, room)
            product(probabilities.T, weight[own], d_x[tile], block > 0, room)
            for word in range(len(probabilities)):
                d_bias[own.start + word] += total(load(probabilities, word, 0, WIDE))


@compiled
def log_normalizers(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_part, division, args)
