"""Greedy and beam search, for many inputs at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqkit.options import Options, option

BeamStep = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From tokens `(slots, beams)`, states `(slots, beams, ...)` and the index of the input in each
slot, to log-probabilities `(slots, beams, vocabulary)` and the next states. Inputs arrive in
order, and a slot that has had none says -1."""


@dataclass(frozen=True, kw_only=True)
class Search(Options):
    """How to search."""

    beam: int = option(5, "Hypotheses kept at each step; 1 is greedy.", at_least=1, at_most=1024)
    length_penalty: float = option(
        1.0, "A score is the log-probability over the length to this power.", at_least=0, at_most=5
    )
    n_best: int = option(1, "Hypotheses to list for each input.", at_least=1, at_most=1024)


class Hypothesis(NamedTuple):
    """The end token is not among `tokens`, but counts in the score's probability and length."""

    tokens: list[int]
    score: float


def beam_search(
    step: BeamStep,
    states: np.ndarray,
    limits: np.ndarray,
    how: Search,
    *,
    start: int,
    end: int,
    banned: Sequence[int] = (),
    shortest: int = 0,
    slots: int = 1,
) -> list[list[Hypothesis]]:
    """For each input, all the hypotheses that it finished, the best first.

    Each step keeps an input's `beam` likeliest continuations, and sets aside those that end. The
    input is done when no other can reach the `n_best`, or when `beam` have ended and no other
    would reach them by ending now. Its slot then goes to the next input, so `step` always sees
    one shape, and never waits for the longest output of a batch.

    Args:
        states: The first state of each input, `(inputs, ...)`.
        limits: The most tokens of each input, after which `end` is forced.
        banned: Tokens that are never chosen.
        shortest: The fewest tokens before `end`. No limit may be lower.
    """
    beams, waiting = max(how.beam, how.n_best), iter(range(len(limits)))
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    if not finished:
        return []
    inputs, lengths = np.full(slots, -1), np.zeros(slots, int)
    scores = np.full((slots, beams), -np.inf, np.float32)
    state = np.zeros((slots, beams, *states.shape[1:]), states.dtype)
    written = np.zeros((slots, beams, limits.max() + 2), np.int32)
    every = np.arange(slots)
    while True:
        for slot, index in zip(np.flatnonzero(np.isneginf(scores).all(1)), waiting, strict=False):
            inputs[slot], lengths[slot], scores[slot, 0] = index, 0, 0
            state[slot], written[slot, :, 0] = states[index], start
        if not (busy := np.isfinite(scores).any(axis=1)).any():
            return finished
        log_probabilities, state = step(written[every, :, lengths], state, inputs)
        totals = log_probabilities + scores[:, :, None]
        totals[:, :, banned] = -np.inf
        totals[lengths < shortest, :, end] = -np.inf
        full = lengths == limits[inputs]
        totals[full, :, :end] = totals[full, :, end + 1 :] = -np.inf
        scores, parents, tokens = _best(totals)
        state, written = state[every[:, None], parents], written[every[:, None], parents]
        lengths += busy
        written[every, :, lengths] = tokens

        for slot, beam in np.argwhere((tokens == end) & np.isfinite(scores)):
            score = float(scores[slot, beam] / lengths[slot] ** how.length_penalty)
            found = finished[inputs[slot]]
            found.append(Hypothesis(written[slot, beam, 1 : lengths[slot]].tolist(), score))
            found.sort(key=lambda hypothesis: -hypothesis.score)
            scores[slot, beam] = -np.inf
        for slot in np.flatnonzero(busy):
            if len(found := finished[inputs[slot]]) >= how.n_best:
                length = 1 + (lengths[slot] if len(found) >= beams else limits[inputs[slot]])
                if scores[slot].max() / length**how.length_penalty <= found[how.n_best - 1].score:
                    scores[slot] = -np.inf


def _best(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The highest totals of each slot in order, with their beams and tokens; -inf if too few."""
    slots, beams, size = totals.shape
    # Each of these is reached by `beams` candidates, and few others, so little is left to sort.
    peaks = totals.max(axis=2)
    floor = np.maximum(peaks.min(axis=1), np.finfo(totals.dtype).min)
    if 1 < beams <= size:
        leader = totals[np.arange(slots), peaks.argmax(axis=1)]
        floor = np.maximum(floor, np.partition(leader, -beams)[:, -beams])
    places = np.flatnonzero(totals >= floor[:, None, None])
    values, owners = totals.ravel()[places], places // (beams * size)
    order = np.lexsort((-values, owners))
    ranks = np.arange(len(places)) - np.searchsorted(owners, owners)
    chosen, at = order[ranks < beams], (owners[ranks < beams], ranks[ranks < beams])
    scores, picks = np.full((slots, beams), -np.inf, totals.dtype), np.zeros((slots, beams), int)
    scores[at], picks[at] = values[chosen], places[chosen] % (beams * size)
    return scores, *np.divmod(picks, size)
