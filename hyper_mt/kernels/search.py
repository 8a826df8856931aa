"""Beam search that follows fairseq's `SequenceGenerator` step for step, one sentence at a time."""

import math
from typing import NamedTuple

import numba
import numpy as np

from hyper_mt.kernels.decoding import Cross, Stack, allocating, decode_step, encode
from hyper_mt.kernels.matrix import multiply
from hyper_mt.kernels.simd import LANES, Array, exp, full, kernel, load, maximum, store, total


class Model(NamedTuple):
    encoder: Stack
    decoder: Stack
    cross: Cross
    # The logits are x·output + output_bias, in blocks of words that are each contiguous.
    output: Array  # (blocks, d, words in a block)
    output_bias: Array  # (blocks, words in a block); −∞ past the vocabulary
    pad: int
    eos: int


@kernel
def _logits(model: Model, x: Array, logits: Array) -> None:
    width = model.output.shape[2]
    for block in range(len(model.output)):
        part = logits[:, block * width : (block + 1) * width]
        for i in range(len(x)):
            for j in range(0, width, LANES):
                store(part, i, j, load(model.output_bias, block, j, LANES))
        multiply(x, model.output[block], part, True)


@kernel
def _log_sum_exp(logits: Array, row: int, lanes: Array) -> float:
    peaks, sums = full(-np.inf, LANES), full(0.0, LANES)
    for j in range(0, logits.shape[1], LANES):
        peaks = maximum(peaks, load(logits, row, j, LANES))
    store(lanes, 0, 0, peaks)
    peak = lanes[0, 0]
    for lane in range(LANES):
        peak = max(peak, lanes[0, lane])
    for j in range(0, logits.shape[1], LANES):
        sums += exp(load(logits, row, j, LANES) - peak)
    return peak + math.log(total(sums))


@kernel
def _offer(logits: Array, row: int, offset: float, scores: Array, choices: Array) -> None:
    """Merge one hypothesis's continuations into the best so far: (parent, word), best first."""
    for first in range(0, logits.shape[1], LANES):
        worst = full(scores[-1] - offset, LANES)
        if total(maximum(load(logits, row, first, LANES) - worst, 0.0)) == 0:
            continue
        for word in range(first, first + LANES):
            score, place = logits[row, word] + offset, len(scores) - 1
            if score > scores[place]:
                while place > 0 and score > scores[place - 1]:
                    scores[place] = scores[place - 1]
                    choices[place, 0], choices[place, 1] = (
                        choices[place - 1, 0],
                        choices[place - 1, 1],
                    )
                    place -= 1
                scores[place], choices[place, 0], choices[place, 1] = score, row, word


@allocating
def _candidates(
    model: Model, x: Array, scores: Array, beam: int, step: int, limit: int
) -> tuple[Array, Array]:
    """The best 2·beam continuations, so that a full beam is left if each hypothesis ends."""
    logits = np.empty((len(x), model.output_bias.size), np.float32)
    lanes = np.empty((1, LANES), np.float32)
    best, choices = np.full(2 * beam, -np.inf, np.float32), np.zeros((2 * beam, 2), np.int64)
    _logits(model, x, logits)
    for row in range(len(x)):
        offset = scores[row] - _log_sum_exp(logits, row, lanes)
        logits[row, model.pad] = -np.inf
        if step == 0:
            logits[row, model.eos] = -np.inf
        elif step == limit:
            for word in range(logits.shape[1]):
                if word != model.eos:
                    logits[row, word] = -np.inf
        _offer(logits, row, offset, best, choices)
    return best, choices


@allocating
def _search(model: Model, source: Array, beam: int, lenpen: float, limit: int, out: Array) -> int:
    """Write the best translation of at most `limit` tokens, without EOS. Returns its length."""
    memory = encode(model.encoder, model.cross, source)
    layers, dim = len(memory), model.decoder.points.shape[1]
    history = np.empty((limit + 1, layers, beam, 2 * dim), np.float32)
    words, lineage = np.full((limit + 2, beam), model.eos, np.int64), np.zeros((1, 1), np.int64)
    scores = np.zeros(beam, np.float32)
    alive, finished, best_score, best_length = 1, 0, -np.inf, 0
    for step in range(limit + 1):
        x = decode_step(
            model.decoder, model.cross, memory, words[step, :alive], step, history, lineage
        )
        candidates, choices = _candidates(model, x, scores, beam, step, limit)
        parents, lineage, alive = lineage, np.zeros((beam, step + 2), np.int64), 0
        for rank in range(2 * beam):
            score, parent, word = candidates[rank], choices[rank, 0], choices[rank, 1]
            if score == -np.inf:
                break
            if word != model.eos and alive < beam:
                for earlier in range(step + 1):
                    lineage[alive, earlier] = parents[parent, earlier]
                lineage[alive, step + 1], words[step + 1, alive], scores[alive] = alive, word, score
                alive += 1
            elif word == model.eos and rank < beam and finished < beam:
                finished += 1
                if score / (step + 1) ** lenpen > best_score:
                    best_score, best_length = score / (step + 1) ** lenpen, step
                    for i in range(step):
                        out[i] = words[i + 1, parents[parent, i + 1]]
        if finished == beam or not alive:
            break
    return best_length


@numba.njit(cache=True, nogil=True)
def search(
    model: Model, sources: Array, starts: Array, beam: int, lenpen: float, limits: Array, out: Array
) -> Array:
    """Translate sources[starts[n] : starts[n + 1]] into out[n], and return the lengths."""
    lengths = np.empty(len(limits), np.int64)
    for n in range(len(limits)):
        lengths[n] = _search(
            model, sources[starts[n] : starts[n + 1]], beam, lenpen, limits[n], out[n]
        )
    return lengths
