"""Beam search that follows fairseq's `SequenceGenerator` step for step."""

import functools
from typing import NamedTuple

import numpy as np

from hyper_mt.ops.cpu.choices import draw, log_sum_exp, mix_in, offer
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.matrix import multiply, scratch
from hyper_mt.ops.cpu.replay import Rows, run
from hyper_mt.ops.cpu.simd import WIDE, Array, allocating, kernel, load, store


class Program(NamedTuple):
    """One or more recorded models."""

    source: Array  # the instructions that run once, on the sources' tokens
    target: Array  # and those that run at each step
    constants: Array
    slots: int
    history_width: int
    results: Array  # (models,): the slot of each one's x
    # The logits are x·output + output_bias, in blocks of words that are each contiguous.
    output: Array  # (models, blocks, the largest d, WIDE)
    output_bias: Array  # (models, blocks, WIDE); −∞ past the vocabulary
    source_vocab_size: int
    pad: int
    eos: int


class Beams(NamedTuple):
    """The open hypotheses of a few sentences, one in each row."""

    starts: Array  # (sentences + 1,): each sentence's first row
    words: Array  # (rows,): the newest token
    scores: Array  # (rows,): the log-probability so far
    lineage: Array  # (rows, steps): the row of the hypothesis's ancestor at each step


class Task(NamedTuple):
    sources: Array  # the tokens of sentence n are sources[starts[n] : starts[n + 1]]
    starts: Array
    limits: Array  # (sentences,): the most tokens in each translation
    beam: int
    is_scored: bool  # if not, the beam is 1 and log-probabilities are not computed
    temperature: float
    uniforms: Array  # (sentences, the largest limit + 1) to draw words by; empty to take the best


@kernel
def _logits(x: Array, output: Array, bias: Array, logits: Array) -> None:
    for block in range(len(output)):
        part = logits[: len(x), block * WIDE : (block + 1) * WIDE]
        for i in range(len(x)):
            store(part, i, 0, load(bias, block, 0, WIDE))
        multiply(x, output[block, : x.shape[1]], part, True)


@kernel
def _candidates(
    model: Program,
    task: Task,
    sentence: int,
    step: int,
    logits: Array,
    scores: Array,
    found: tuple[Array, Array, Array],
) -> None:
    """A sentence's best 2·beam continuations: a full beam is left if each hypothesis ends."""
    best, choices, lanes = found
    for rank in range(len(best)):
        best[rank] = -np.inf
    for row in range(len(logits)):
        offset = scores[row] - log_sum_exp(logits, row, lanes) if task.is_scored else np.float32(0)
        logits[row, model.pad] = -np.inf
        if step == 0:
            logits[row, model.eos] = -np.inf
        elif step == task.limits[sentence]:
            for word in range(logits.shape[1]):
                if word != model.eos:
                    logits[row, word] = -np.inf
        if len(task.uniforms):
            word = draw(logits, row, task.temperature, task.uniforms[sentence, step], lanes)
            best[0], choices[0, 0], choices[0, 1] = logits[row, word] + offset, row, word
        else:
            offer(logits, row, offset, best, choices, lanes)


@functools.partial(allocating, inline="always")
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


@functools.partial(allocating, inline="always")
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
    _logits(values[model.results[0]], model.output[0], model.output_bias[0], logits)
    for n in range(1, len(model.results)):
        own = scratch(len(positions), logits.shape[1])
        _logits(values[model.results[n]], model.output[n], model.output_bias[n], own)
        mix_in(own, n, logits, np.empty((1, WIDE), np.float32))


@allocating
def _new_beams(sentences: int, rows: int, steps: int) -> Beams:
    starts, words = np.zeros(sentences + 1, np.int64), np.zeros(rows, np.int64)
    return Beams(starts, words, np.zeros(rows, np.float32), np.zeros((rows, steps), np.int64))


@functools.partial(compiled, nogil=True)
def search(model: Program, task: Task, words: Array, lengths: Array, logprobs: Array) -> None:
    """Fill in each sentence's finished hypotheses, in the order in which they end.

    `words` is (sentences, beam, the largest limit), without EOS. Sentences go in step only to
    share each reading of the weights: none affects another.
    """
    count, beam, steps, starts = len(task.limits), task.beam, words.shape[2] + 1, task.starts
    history = np.empty((steps, count * beam, model.history_width), np.float32)
    values = _encode(model, task.sources, starts, history)
    logits = scratch(count * beam, model.output_bias[0].size)
    scores, choices = np.empty(2 * beam, np.float32), np.zeros((2 * beam, 2), np.int64)
    lanes, finished, words_by_step = np.empty((1, WIDE), np.float32), np.zeros(count, np.int64), []
    beams = _new_beams(count, count, np.int64(1))
    for n in range(count):
        beams.starts[n + 1], beams.words[n], beams.lineage[n, 0] = n + 1, model.eos, n

    for step in range(steps):
        words_by_step.append(beams.words)
        _step(model, values, beams, step, starts, history, logits)
        grown, row = _new_beams(count, count * beam, step + 2), 0
        for n in range(count):
            own = slice(beams.starts[n], beams.starts[n + 1])
            _candidates(
                model, task, n, step, logits[own], beams.scores[own], (scores, choices, lanes)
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
                    lengths[n, finished[n]], logprobs[n, finished[n]] = step, scores[rank]
                    for i in range(step):
                        words[n, finished[n], i] = words_by_step[i + 1][ancestors[i + 1]]
                    finished[n] += 1
            if finished[n] == beam:
                row = grown.starts[n]
            grown.starts[n + 1] = row
        if row == 0:
            break
        beams = Beams(grown.starts, grown.words[:row], grown.scores, grown.lineage)


@functools.partial(compiled, nogil=True)
def follow(model: Program, source: Array, previous: Array) -> Array:
    """The logits after each of the `previous` tokens, step by step as `search` computes them."""
    history = np.empty((len(previous), 1, model.history_width), np.float32)
    logits = scratch(len(previous), model.output_bias[0].size)
    starts, beams = np.zeros(2, np.int64), _new_beams(np.int64(1), np.int64(1), len(previous))
    starts[1], beams.starts[1] = len(source), 1
    values = _encode(model, source, starts, history)
    for step in range(len(previous)):
        beams.words[0] = previous[step]
        _step(model, values, beams, step, starts, history, logits[step:])
    return logits
