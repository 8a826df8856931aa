"""Beam search that follows fairseq's `SequenceGenerator` step for step."""

import functools
import math
from typing import NamedTuple

import numpy as np

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.matrix import multiply
from hyper_mt.ops.cpu.replay import Rows, run
from hyper_mt.ops.cpu.simd import (
    LANES,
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


class Program(NamedTuple):
    """A recorded model."""

    source: Array  # the instructions that run once, on the sources' tokens
    target: Array  # and those that run at each step
    constants: Array
    slots: int
    history_width: int
    result: int  # the slot of x
    # The logits are x·output + output_bias, in blocks of words that are each contiguous.
    output: Array  # (blocks, d, words in a block)
    output_bias: Array  # (blocks, words in a block); −∞ past the vocabulary
    source_vocab_size: int
    pad: int
    eos: int


class Beams(NamedTuple):
    """The open hypotheses of a few sentences, one in each row."""

    starts: Array  # (sentences + 1,): each sentence's first row
    words: Array  # (rows,): the newest token
    scores: Array  # (rows,): the log-probability so far
    lineage: Array  # (rows, steps): the row of the hypothesis's ancestor at each step


@kernel
def _logits(model: Program, x: Array, logits: Array) -> None:
    width = model.output.shape[2]
    for block in range(len(model.output)):
        part = logits[: len(x), block * width : (block + 1) * width]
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
    model: Program, logits: Array, scores: Array, beam: int, step: int, limit: int
) -> tuple[Array, Array]:
    """A sentence's best 2·beam continuations: a full beam is left if each hypothesis ends."""
    lanes = np.empty((1, LANES), np.float32)
    best, choices = np.full(2 * beam, -np.inf, np.float32), np.zeros((2 * beam, 2), np.int64)
    for row in range(len(logits)):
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
def _encode(model: Program, sources: Array, starts: Array, history: Array) -> list[Array]:
    """The slots, with what the target's instructions need of the sources. The last stays empty."""
    values, positions = [], np.empty(len(sources), np.int64)
    for _ in range(model.slots + 1):
        values.append(np.empty((0, 0), np.float32))
    for n in range(len(starts) - 1):
        for row in range(starts[n], starts[n + 1]):
            positions[row] = row - starts[n]
    lineage = np.empty((0, 0), np.int64)
    run(
        model.source,
        model.constants,
        values,
        Rows(sources, positions, starts, starts, lineage, history),
    )
    return values


@allocating
def _step(
    model: Program,
    values: list[Array],
    beams: Beams,
    step: int,
    starts: Array,
    history: Array,
    logits: Array,
) -> None:
    positions = np.full(len(beams.words), step, np.int64)
    run(
        model.target,
        model.constants,
        values,
        Rows(beams.words, positions, beams.starts, starts, beams.lineage, history),
    )
    _logits(model, values[model.result], logits)


@allocating
def _new_beams(sentences: int, rows: int, steps: int) -> Beams:
    starts, words = np.zeros(sentences + 1, np.int64), np.zeros(rows, np.int64)
    return Beams(starts, words, np.zeros(rows, np.float32), np.zeros((rows, steps), np.int64))


@functools.partial(compiled, nogil=True)
def search(
    model: Program,
    sources: Array,
    starts: Array,
    beam: int,
    lenpen: float,
    limits: Array,
    out: Array,
) -> Array:
    """Translate sources[starts[n] : starts[n + 1]] into out[n], without EOS. Returns the lengths.

    `out` is (sentences, the largest limit). Sentences go in step only to share each reading of
    the weights: none affects another.
    """
    count, steps = len(limits), out.shape[1] + 1
    history = np.empty((steps, count * beam, model.history_width), np.float32)
    values = _encode(model, sources, starts, history)
    logits = np.empty((count * beam, model.output_bias.size), np.float32)
    finished, lengths = np.zeros(count, np.int64), np.zeros(count, np.int64)
    best_scores, words_by_step = np.full(count, -np.inf, np.float32), []
    beams = _new_beams(count, count, np.int64(1))
    for n in range(count):
        beams.starts[n + 1], beams.words[n], beams.lineage[n, 0] = n + 1, model.eos, n

    for step in range(steps):
        words_by_step.append(beams.words)
        _step(model, values, beams, step, starts, history, logits)
        grown, row = _new_beams(count, count * beam, step + 2), 0
        for n in range(count):
            own = slice(beams.starts[n], beams.starts[n + 1])
            scores, choices = _candidates(
                model, logits[own], beams.scores[own], beam, step, limits[n]
            )
            for rank in range(2 * beam):
                if scores[rank] == -np.inf:
                    break
                ancestors, word = beams.lineage[own.start + choices[rank, 0]], choices[rank, 1]
                if word != model.eos and row < grown.starts[n] + beam:
                    for earlier in range(step + 1):
                        grown.lineage[row, earlier] = ancestors[earlier]
                    grown.lineage[row, step + 1], grown.words[row], grown.scores[row] = (
                        row,
                        word,
                        scores[rank],
                    )
                    row += 1
                elif word == model.eos and rank < beam and finished[n] < beam:
                    finished[n] += 1
                    if scores[rank] / (step + 1) ** lenpen > best_scores[n]:
                        best_scores[n], lengths[n] = scores[rank] / (step + 1) ** lenpen, step
                        for i in range(step):
                            out[n, i] = words_by_step[i + 1][ancestors[i + 1]]
            if finished[n] == beam:
                row = grown.starts[n]
            grown.starts[n + 1] = row
        if row == 0:
            break
        beams = Beams(grown.starts, grown.words[:row], grown.scores, grown.lineage)
    return lengths


@functools.partial(compiled, nogil=True)
def follow(model: Program, source: Array, previous: Array) -> Array:
    """The logits after each of the `previous` tokens, step by step as `search` computes them."""
    history = np.empty((len(previous), 1, model.history_width), np.float32)
    logits = np.empty((len(previous), model.output_bias.size), np.float32)
    starts, beams = np.zeros(2, np.int64), _new_beams(np.int64(1), np.int64(1), len(previous))
    starts[1], beams.starts[1] = len(source), 1
    values = _encode(model, source, starts, history)
    for step in range(len(previous)):
        beams.words[0] = previous[step]
        _step(model, values, beams, step, starts, history, logits[step:])
    return logits
