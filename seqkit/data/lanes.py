"""Lays sequences end to end in lanes, which are the rows of the windows that a model reads."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Segment(NamedTuple):
    """`length` steps of a sequence, from its step `offset`, put at `position` of a lane."""

    lane: int
    position: int
    sequence: int
    offset: int
    length: int


class Layout:
    """Where each step lies. A model's state is reset where a segment begins."""

    def __init__(self, lanes: int, segments: Sequence[Segment]) -> None:
        self.lanes = lanes
        table = np.array(sorted(s for s in segments if s.length), np.int64).reshape(-1, 5)
        ends = table[:, 1] + table[:, 4]
        self.first, self.stop = int(table[:, 1].min(initial=0)), int(ends.max(initial=0))
        self._table = table
        # With the lanes one after another on a line, one search serves them all.
        self._origins = np.arange(lanes) * (self.stop - self.first)
        self._starts, self._ends = (self._origins[table[:, 0]] + at for at in (table[:, 1], ends))

    def __iter__(self) -> Iterator[Segment]:
        return map(Segment._make, self._table.tolist())

    def window(self, first: int, stop: int) -> Iterator[tuple[Segment, bool]]:
        """The part of each segment between two positions, and whether it is the beginning.

        Positions in the result count from `first`.
        """
        low = np.searchsorted(self._ends, self._origins + max(first, self.first), "right")
        high = np.searchsorted(self._starts, self._origins + min(stop, self.stop))
        for rows in map(slice, low.tolist(), high.tolist()):
            for lane, position, sequence, offset, length in self._table[rows].tolist():
                start, end = max(position, first), min(position + length, stop)
                part = Segment(
                    lane, start - first, sequence, offset + start - position, end - start
                )
                yield part, start == position


def cut(length: int, lanes: int, stride: int, shift: int = 0) -> Layout:
    """One stream, cut into at most `lanes` consecutive parts of whole strides.

    The first part begins at step `shift`, and the steps before it come last. So a new shift moves
    every cut and every window's edge, and leaves the number of windows as it was.
    """
    size = -(-length // (lanes * stride)) * stride
    lanes = -(-length // size)
    shift = shift % length if lanes > 1 else 0
    edges = sorted({*range(0, length, size), length - shift, length})
    return Layout(
        lanes,
        [
            Segment(start // size, start % size, 0, (start + shift) % length, stop - start)
            for start, stop in pairwise(edges)
        ],
    )


class Packing:
    """Whole sequences in at most `lanes` lanes.

    A *block* begins at the edge of a stride with any sequence, and goes on with those that fit in
    what is left of its last stride. So no sequence crosses more edges than it must, and a lane's
    blocks can be reordered without changing its length.
    """

    def __init__(
        self, lengths: np.ndarray, lanes: int, stride: int, rng: np.random.Generator | None = None
    ) -> None:
        self.lengths, self.stride = lengths.tolist(), stride
        order = np.flatnonzero(lengths)
        blocks: list[list[int]] = []
        sizes: list[int] = []
        for sequence in (order if rng is None else rng.permutation(order)).tolist():
            if not sizes or self.lengths[sequence] > -sizes[-1] % stride:
                blocks.append([])
                sizes.append(0)
            blocks[-1].append(sequence)
            sizes[-1] += self.lengths[sequence]
        strides = [-(-size // stride) for size in sizes]
        self._lanes: list[list[list[int]]] = [[] for _ in range(min(lanes, len(blocks)))]
        loads = [(0, lane) for lane in range(len(self._lanes))]
        # Longest first, each to the emptiest lane, so that the lanes end together.
        for block in sorted(range(len(blocks)), key=lambda block: -strides[block]):
            load, lane = loads[0]
            self._lanes[lane].append(blocks[block])
            heapq.heapreplace(loads, (load + strides[block], lane))
        for own in self._lanes:
            own.sort()

    def layout(self, rng: np.random.Generator | None = None) -> Layout:
        """With `rng`, each lane's blocks come in a new order."""
        segments = []
        for lane, blocks in enumerate(self._lanes):
            position = 0
            for block in range(len(blocks)) if rng is None else rng.permutation(len(blocks)):
                position += -position % self.stride
                for sequence in blocks[block]:
                    segments.append(Segment(lane, position, sequence, 0, self.lengths[sequence]))
                    position += self.lengths[sequence]
        return Layout(len(self._lanes), segments)


def align_ends(sequences: np.ndarray, lengths: np.ndarray) -> Layout:
    """A lane for each of these sequences, all ending at position 0."""
    pairs = enumerate(zip(sequences.tolist(), lengths[sequences].tolist(), strict=True))
    return Layout(len(sequences), [Segment(lane, -n, at, 0, n) for lane, (at, n) in pairs])
