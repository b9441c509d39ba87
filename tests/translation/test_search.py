"""Beam search against brute force, on a toy model of four tokens."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from seqkit.decoding import Search, beam_search

pytestmark = pytest.mark.once
END, SIZE = 2, 4
seeds = st.integers(0, 10_000)
penalties = st.sampled_from([0, 0.6, 1, 2])


class Toy:
    """Its distribution depends on the input and on the whole prefix, which the state hashes."""

    def __init__(self, seed):
        self.table = log_softmax(np.random.default_rng(seed).normal(0, 1.5, (997, SIZE)), axis=1)
        self.calls = 0

    def __call__(self, tokens, state, inputs):
        self.calls += 1
        state = (5 * state + tokens + 1) % len(self.table)
        return self.table[state].astype(np.float32), state

    def score(self, first, tokens, penalty):
        state, total = first, 0.0
        for read, written in zip((END, *tokens), (*tokens, END), strict=True):
            row, state = self(np.array(read), np.array(state), None)
            total += row[written]
        return total / (len(tokens) + 1) ** penalty


def search(toy, firsts, limits, slots=1, banned=(), **options):
    how, ends = Search(**options), {"start": END, "end": END}
    arrays = np.array(firsts), np.array(limits)
    return beam_search(toy, *arrays, how, **ends, banned=banned, slots=slots)


@given(seeds, penalties, st.integers(0, 4), st.integers(1, 6))
def test_a_wide_beam_is_exhaustive_search(seed, penalty, limit, n_best):
    toy = Toy(seed)
    every = [list(s) for n in range(limit + 1) for s in product((0, 1, 3), repeat=n)]
    expected = sorted(every, key=lambda tokens: -toy.score(7, tokens, penalty))[:n_best]
    (found,) = search(toy, [7], [limit], beam=128, length_penalty=penalty, n_best=n_best)
    assert [hypothesis.tokens for hypothesis in found[:n_best]] == expected


@given(seeds, penalties)
def test_a_beam_of_one_is_greedy(seed, penalty):
    toy, state, tokens = Toy(seed), np.array(3), [END]
    while len(tokens) <= 9:
        row, state = toy(np.array(tokens[-1]), state, None)
        if row.argmax() == END:
            break
        tokens.append(int(row.argmax()))
    (found,) = search(toy, [3], [9], beam=1, length_penalty=penalty)
    assert [hypothesis.tokens for hypothesis in found] == [tokens[1:]]


@given(seeds, penalties, st.integers(1, 6), st.integers(1, 9))
def test_lists_are_distinct_rightly_scored_and_blind_to_neighbours(seed, penalty, beam, slots):
    toy, options = Toy(seed), {"beam": beam, "n_best": 3, "length_penalty": penalty, "banned": [1]}
    firsts, limits = range(7), [8, 2, 5, 12, 3, 3, 6]
    together = search(toy, firsts, limits, slots, **options)
    for first, limit, found in zip(firsts, limits, together, strict=True):
        assert [found] == search(toy, [first], [limit], **options)
        sequences = [tuple(hypothesis.tokens) for hypothesis in found]
        assert len(set(sequences)) == len(sequences) >= 3
        assert all(len(tokens) <= limit and not {1, END} & set(tokens) for tokens in sequences)
        scores = [toy.score(first, tokens, penalty) for tokens in sequences]
        assert [h.score for h in found] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)


def test_a_free_slot_does_not_wait_for_a_long_output():
    never_ends = Toy(0)
    never_ends.table[:, END] = -50
    search(never_ends, [0] * 11, [39] + [3] * 10, slots=2, beam=1)
    assert never_ends.calls == 40
