"""Beam search that follows fairseq's `SequenceGenerator` step for step.

It allocates nothing, which would take a tenth of its time: `search` sets its memory aside first.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hyper_mt.ops.cpu.choices import draw, log_sum_exp, mix_in, offer, peak_of
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.matrix import multiply
from hyper_mt.ops.cpu.replay import Context, Rows, copy_row, run, spare_size, value_of
from hyper_mt.ops.cpu.simd import LANES, WIDE, Array, inline, kernel


class Program(NamedTuple):
    """One or more recorded models."""

    source: Array  # the instructions that run once, on the sources' tokens
    target: Array  # and those that run at each step
    constants: Array
    columns: tuple[int, int]  # the memory that a row of each side takes
    points: int  # the most in a row of any value
    width: int  # of the widest value
    history_width: int
    results: Array  # (models,): each one's x
    # The logits are (1, x)·output, in blocks of words that are each contiguous. Its first row, the
    # bias, is −∞ past the vocabulary.
    output: Array  # (models, blocks, 1 + the largest d, WIDE)
    vocab_sizes: tuple[int, int]  # the source's and the target's
    pad: int
    eos: int


class Task(NamedTuple):
    limits: Array  # (sentences,): the most tokens in each translation
    beam: int
    is_scored: bool  # if not, the beam is 1 and log-probabilities are not computed
    temperature: float = 1.0
    # (sentences, the largest limit + 1) to draw words by; empty to take the best.
    uniforms: Array = np.empty((0, 0))
    # Of the same shape: the words to take in place of a search, with EOS at each limit.
    forced: Array = np.empty((0, 0), np.int64)
    keeps_logits: bool = False  # of each step, for one sentence with a beam of 1


class Found(NamedTuple):
    """Each sentence's finished hypotheses, in the order in which they end."""

    counts: Array  # (sentences,)
    words: Array  # (sentences, beam, the largest limit), without EOS
    lengths: Array  # (sentences, beam)
    logprobs: Array  # likewise
    logits: Array  # (rows or steps, words)


class _Beams(NamedTuple):
    """The open hypotheses, one in each row. Where there are two, steps take turns with them."""

    starts: Array  # (2, sentences + 1): each sentence's first row
    scores: Array  # (2, rows): the log-probability so far
    lineage: Array  # (2, rows, steps): the row of the hypothesis's ancestor at each step
    words: Array  # (steps, rows): the newest token
    positions: Array  # (rows,)
    values: Array


class _Scratch(NamedTuple):
    best: Array  # (2·beam,): the scores of a sentence's best continuations
    choices: Array  # (2·beam, 2): their rows and words
    lanes: Array  # (1, WIDE)
    points: Array  # (rows, 1 + d): a 1, and x
    logits: Array  # of one model of an ensemble


def search(model: Program, sources: Sequence[Sequence[int]], task: Task) -> Found:
    """Sentences go in step only to share each reading of the weights: none affects another."""
    count, lengths = len(sources), [*map(len, sources)]
    rows, tokens, steps = count * task.beam, sum(lengths), int(task.limits.max()) + 1
    seen, words = task.beam * max(*lengths, steps), model.output[0, :, 0].size
    # Rows of logits lie an odd number of cache lines apart, as those of `matrix.scratch` do.
    source_values, values, history, spare, logits, others, lanes, points = _aligned(
        (tokens * model.columns[0],),
        (rows * model.columns[1],),
        (steps, rows, model.history_width),
        (spare_size(max(rows, tokens, seen), model.points, max(lengths), model.width),),
        (steps if task.keeps_logits else rows, words + LANES),
        (rows * (len(model.results) > 1), words + LANES),
        (1, WIDE),
        (rows, model.output.shape[2]),
    )
    points[:, 0] = 1
    source_rows = Rows(
        np.fromiter(itertools.chain.from_iterable(sources), np.int64),
        np.fromiter(itertools.chain.from_iterable(map(range, lengths)), np.int64),
        np.array([0, *itertools.accumulate(lengths)]),
        np.empty((0, 0), np.int64),
        source_values,
    )
    chosen = np.empty(seen, np.int64)
    beams = _Beams(
        np.zeros((2, count + 1), np.int64),
        np.zeros((2, rows), np.float32),
        np.empty((2, rows, steps + 1), np.int64),
        np.empty((steps + 1, rows), np.int64),
        np.empty(rows, np.int64),
        values,
    )
    found = Found(
        np.zeros(count, np.int64),
        np.empty((count, task.beam, steps - 1), np.int64),
        np.zeros((count, task.beam), np.int64),
        np.full((count, task.beam), -np.inf),
        logits,
    )
    best, choices = np.empty(2 * task.beam, np.float32), np.zeros((2 * task.beam, 2), np.int64)
    context = Context(model.constants, source_rows, history, spare, chosen)
    _search(model, task, context, beams, _Scratch(best, choices, lanes, points, others), found)
    return found


def _aligned(*shapes: tuple[int, ...]) -> list[Array]:
    """Empty arrays that start on cache lines."""
    sizes = [*map(math.prod, shapes)]
    memory = np.empty(sum(sizes) + LANES * len(sizes), np.float32)
    start, arrays = -memory.ctypes.data // memory.itemsize % LANES, []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(memory[start : start + size].reshape(shape))
        start += size + -size % LANES
    return arrays


@functools.partial(compiled, nogil=True, _nrt=False)
def _search(
    model: Program, task: Task, context: Context, beams: _Beams, scratch: _Scratch, found: Found
) -> None:
    count = len(task.limits)
    run(model.source, context.sources, context)
    for n in range(count):
        beams.starts[0, n + 1], beams.words[0, n], beams.lineage[0, n, 0] = n + 1, model.eos, n
    for step in range(len(beams.words) - 1):
        turn = step % 2
        logits = found.logits[step * task.keeps_logits :, : model.output.shape[1] * WIDE]
        starts = beams.starts[turn]
        if starts[count] == 0:
            break
        for row in range(starts[count]):
            beams.positions[row] = step
        words = beams.words[step, : starts[count]]
        rows = Rows(words, beams.positions, starts, beams.lineage[turn], beams.values)
        run(model.target, rows, context)
        _predict(model, rows, logits[: len(words)], scratch)
        for n in range(count):
            own = slice(starts[n], starts[n + 1])
            _candidates(model, task, n, step, logits[own], beams.scores[turn, own], scratch)
            may_end = not len(task.forced) or step == task.limits[n]
            _grow(model.eos if may_end else -1, n, step, scratch, beams, found)


@inline
def _predict(model: Program, rows: Rows, logits: Array, scratch: _Scratch) -> None:
    for n in range(len(model.results)):
        x, output = value_of(rows, model.results[n]), model.output[n]
        own = scratch.logits[: len(x), : logits.shape[1]] if n else logits
        points = scratch.points[: len(x), : 1 + x.shape[1]]
        for i in range(len(x)):
            copy_row(x, i, np.int64(0), points[:, 1:], i)
        for block in range(len(output)):
            part = own[:, block * WIDE : (block + 1) * WIDE]
            multiply(points, output[block, : points.shape[1]], part, False)
        if n:
            mix_in(own, n, logits, scratch.lanes)


@kernel
def _candidates(
    model: Program,
    task: Task,
    sentence: int,
    step: int,
    logits: Array,
    scores: Array,
    scratch: _Scratch,
) -> None:
    """A sentence's best 2·beam continuations: a full beam is left if each hypothesis ends."""
    best, choices, lanes = scratch.best, scratch.choices, scratch.lanes
    for rank in range(len(best)):
        best[rank] = -np.inf
    for row in range(len(logits)):
        peak = peak_of(logits, row, lanes)
        offset = scores[row] - log_sum_exp(logits, row, peak) if task.is_scored else np.float32(0)
        if len(task.forced):
            word = task.forced[sentence, step]
            best[0], choices[0, 0], choices[0, 1] = logits[row, word] + offset, row, word
            continue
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
            offer(logits, row, offset, best[: 1 if task.beam == 1 else len(best)], choices, lanes)


@kernel
def _grow(eos: int, n: int, step: int, scratch: _Scratch, beams: _Beams, found: Found) -> None:
    """Sentence n's candidates become its next rows, or end."""
    now, then, beam = step % 2, 1 - step % 2, len(scratch.best) // 2
    first = row = beams.starts[then, n]
    for rank in range(2 * beam):
        score, parent, word = scratch.best[rank], scratch.choices[rank, 0], scratch.choices[rank, 1]
        if score == -np.inf:
            break
        ancestors, place = beams.lineage[now, beams.starts[now, n] + parent], found.counts[n]
        if word != eos and row < first + beam:
            for earlier in range(step + 1):
                beams.lineage[then, row, earlier] = ancestors[earlier]
            beams.lineage[then, row, step + 1] = row
            beams.words[step + 1, row], beams.scores[then, row] = word, score
            row += 1
        elif word == eos and rank < beam and place < beam:
            found.lengths[n, place], found.logprobs[n, place] = step, score
            for i in range(step):
                found.words[n, place, i] = beams.words[i + 1, ancestors[i + 1]]
            found.counts[n] += 1
    beams.starts[then, n + 1] = first if found.counts[n] == beam else row
