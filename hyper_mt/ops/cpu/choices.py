"""From rows of logits to the words that a search goes on with."""

import math

import numpy as np

from hyper_mt.ops.cpu.simd import (
    LANES,
    WIDE,
    Array,
    exp,
    full,
    kernel,
    largest_lane,
    load,
    log,
    maximum,
    store,
    total,
)


@kernel
def peak_of(logits: Array, row: int, lanes: Array) -> float:
    """The largest logit. `lanes`, (1, WIDE), gets the largest of every WIDE-th."""
    peaks = full(-np.inf, WIDE)
    for j in range(0, logits.shape[1], WIDE):
        peaks = maximum(peaks, load(logits, row, j, WIDE))
    store(lanes, 0, 0, peaks)
    return lanes[0, largest_lane(peaks)]


@kernel
def log_sum_exp(logits: Array, row: int, peak: float) -> float:
    sums = full(0.0, WIDE)
    for j in range(0, logits.shape[1], WIDE):
        sums += exp(load(logits, row, j, WIDE) - peak)
    return peak + math.log(total(sums))


@kernel
def mix_in(logits: Array, earlier: int, mean: Array, lanes: Array) -> None:
    """One more model's probabilities, into the log of the mean of that many earlier models'."""
    share = np.float32(1 / (earlier + 1))
    for row in range(len(logits)):
        own = log_sum_exp(logits, row, peak_of(logits, row, lanes))
        others = log_sum_exp(mean, row, peak_of(mean, row, lanes))
        for j in range(0, logits.shape[1], LANES):
            a, b = load(logits, row, j, LANES) - own, load(mean, row, j, LANES) - others
            # Past the vocabulary both are −∞, and so must the result be.
            larger = maximum(a, b)
            base = maximum(larger, -1e30)
            mixed = exp(a - base) * share + exp(b - base) * (1 - share)
            store(mean, row, j, larger + log(mixed))


@kernel
def offer(
    logits: Array, row: int, offset: float, scores: Array, choices: Array, lanes: Array
) -> None:
    """Merge one hypothesis's continuations into the best so far: (parent, word), best first.

    `lanes` is as `peak_of` left it. Logits may have been lowered since.
    """
    for _ in range(WIDE):
        lane = largest_lane(load(lanes, 0, 0, WIDE))
        if not lanes[0, lane] + offset > scores[-1]:
            break
        lanes[0, lane] = -np.inf
        for word in range(lane, logits.shape[1], WIDE):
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


@kernel
def draw(logits: Array, row: int, temperature: float, uniform: float, lanes: Array) -> int:
    """The word at which the probabilities at that temperature add up to `uniform`."""
    peak, sharpness, mass = peak_of(logits, row, lanes), min(1 / temperature, 1e30), 0.0
    for j in range(0, logits.shape[1], WIDE):
        mass += total(exp((load(logits, row, j, WIDE) - peak) * sharpness))
    left, word = uniform * mass, 0
    for j in range(0, logits.shape[1], WIDE):
        odds = exp((load(logits, row, j, WIDE) - peak) * sharpness)
        if total(odds) < left and j + WIDE < logits.shape[1]:
            left -= total(odds)
            continue
        store(lanes, 0, 0, odds)
        for lane in range(WIDE):
            if logits[row, j + lane] > -np.inf:
                word, left = j + lane, left - lanes[0, lane]
                if left < 0:
                    return word
    return word
