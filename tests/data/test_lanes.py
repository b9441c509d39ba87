"""Whatever the layout, the windows hold each step once and in order, with resets at the starts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqkit.data import lanes

pytestmark = pytest.mark.once
small = st.integers(1, 9)


def timelines(layout, size):
    """For each lane, (sequence, step, reset) or None at each position, read window by window."""
    found = [[] for _ in range(layout.lanes)]
    for first in range(0, layout.stop, size):
        window = [[None] * size for _ in found]
        for (lane, position, sequence, offset, length), begins in layout.window(
            first, first + size
        ):
            for step in range(length):
                assert window[lane][position + step] is None
                window[lane][position + step] = (sequence, offset + step, begins and not step)
        for line, part in zip(found, window, strict=True):
            line += part
    return found


def assert_continuous(line):
    for before, now in zip([None, *line], line, strict=False):
        if now and not now[2]:
            assert before[:2] == (now[0], now[1] - 1)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=20).filter(any), small, small, small)
def test_packing(lengths, most, stride, seed):
    rng = np.random.default_rng(seed)
    packing = lanes.Packing(np.array(lengths), most, stride, rng)
    layout = packing.layout(rng)
    lines = timelines(layout, stride)
    steps = sorted(step for line in lines for step in line if step)
    assert steps == [(i, t, t == 0) for i, length in enumerate(lengths) for t in range(length)]
    for line in lines:
        assert_continuous(line)
    assert layout.lanes <= most and len(lines[0]) == len(timelines(packing.layout(), stride)[0])
    for part in layout:
        spanned = (part.position + part.length - 1) // stride - part.position // stride + 1
        assert spanned == -(-part.length // stride)


@given(st.integers(1, 200), small, small, st.integers(0, 300))
def test_cutting_a_stream(length, most, stride, shift):
    lines = timelines(lanes.cut(length, most, stride, shift), stride)
    steps = [step for line in lines for step in line if step]
    assert sorted(step for _, step, _ in steps) == list(range(length))
    assert sum(reset for *_, reset in steps) <= (1 if len(lines) == 1 else len(lines) + 1)
    for line in lines:
        assert_continuous(line)
    assert len(lines) <= most and len(lines[0]) == -(-length // (most * stride)) * stride


def test_unequal_sequences_leave_little_padding():
    lengths = np.random.default_rng(0).lognormal(4, 1, 2000).astype(int)
    layout = lanes.Packing(lengths, 32, 50).layout()
    assert lengths.sum() / (32 * layout.stop) > 0.8
