"""logsumexp(x·Wᵀ + b) of each row, with the gradients of their sum, a tile of rows at a time."""

import math

import numba
import numpy as np

from hyper_mt.ops.cpu.matrix import multiply, softmax, transpose
from hyper_mt.ops.cpu.simd import WIDE, Array, full, kernel, load, store, total
from hyper_mt.ops.cpu.threads import parallel, share

# This many words' weights and probabilities stay in the first-level cache together.
WORDS = 64


@kernel
def _tile(
    x: Array,
    weight: Array,
    bias: Array,
    out: Array,
    gradients: tuple[Array, Array, Array],
    scratch: Array,
) -> None:
    words, (rows, dim) = len(weight), x.shape
    scores, columns, statistics = (
        scratch[:words, :rows],
        scratch[words : words + dim, :rows],
        scratch[-2:],
    )
    transpose(x, columns, np.float32(1))
    for first in range(0, words, WORDS):
        block = slice(first, min(first + WORDS, words))
        for word in range(block.start, block.stop):
            store(scores, word, 0, full(bias[word], WIDE))
        multiply(weight[block], columns, scores[block], True)
    softmax(scores, statistics)
    for i in range(rows):
        out[i] = statistics[0, i] + math.log(statistics[1, i])

    d_x, d_weight, d_bias = gradients
    for first in range(0, len(d_bias), WORDS):
        block = slice(first, min(first + WORDS, words))
        multiply(scores[block], x, d_weight[block], True)
        multiply(scores[block].T, weight[block], d_x, first > 0)
        for word in range(block.start, block.stop):
            d_bias[word] += total(load(scores, word, 0, WIDE))


@parallel
def log_normalizers(
    x: Array,
    weight: Array,
    bias: Array,
    out: Array,
    d_x: Array,
    d_weight: Array,
    d_bias: Array,
    scratch: Array,
) -> None:
    """The last three have a first dimension for threads. With no words in `d_bias`, no gradients.

    `scratch` is (threads, words + d + 2, WIDE).
    """
    for thread in numba.prange(len(scratch)):
        start, stop = share(len(x), np.int64(thread), len(scratch))
        for first in range(start, stop, WIDE):
            tile = slice(first, min(first + WIDE, stop))
            _tile(
                x[tile],
                weight,
                bias,
                out[tile],
                (d_x[tile], d_weight[thread], d_bias[thread]),
                scratch[thread],
            )
