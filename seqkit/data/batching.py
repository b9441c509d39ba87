"""Batches sequences of unequal length in few shapes, since each shape costs a compilation."""

import math
from collections.abc import Sequence

import numpy as np

from seqkit.data.preprocessor import Run

MAX_BATCH_STEPS = 32_768
"""Rows times length of a batch. Long sequences get fewer rows, which bounds memory."""


def pad(sequences: Sequence[np.ndarray], rows: int, length: int) -> np.ndarray:
    """The sequences at the top left of a `(rows, length, ...)` array of zeros."""
    batch = np.zeros((rows, length, *sequences[0].shape[1:]), sequences[0].dtype)
    for row, sequence in zip(batch, sequences, strict=False):
        row[: len(sequence)] = sequence
    return batch


def bucket_lengths(lengths: np.ndarray, count: int) -> list[int]:
    """At most `count` lengths to pad to, chosen to leave the least padding."""
    # Rounding up to a 4% grid keeps the search small whatever the longest length is.
    lengths = np.maximum(lengths, 1)
    grid = np.minimum(np.floor(1.04 ** np.ceil(np.log(lengths) / np.log(1.04))), lengths.max())
    edges, sizes = np.unique(np.maximum(grid, lengths).astype(int), return_counts=True)
    below = np.cumsum(sizes)
    best = [(int(edge * rows), [int(edge)]) for edge, rows in zip(edges, below, strict=True)]
    for _ in range(count - 1):
        best = [
            min(
                [best[top]]
                + [
                    (cost + int(edge * (below[top] - below[low])), [*chosen, int(edge)])
                    for low, (cost, chosen) in enumerate(best[:top])
                ]
            )
            for top, edge in enumerate(edges)
        ]
    return best[-1][1]


class Buckets:
    """Shuffled training batches in at most `count` shapes.

    Every sequence appears once in an epoch, whole. A batch that is short of rows is filled with
    empty ones of weight zero, so that it has its bucket's shape.
    """

    def __init__(
        self,
        sequences: Sequence[np.ndarray],
        targets: np.ndarray,
        batch_size: int,
        count: int,
        seed: int,
    ) -> None:
        self.sequences, self.targets, self.seed = sequences, targets, seed
        lengths = np.array([len(sequence) for sequence in sequences])
        edges = bucket_lengths(lengths, count)
        bucket_of = np.searchsorted(edges, lengths)
        self._members = [np.flatnonzero(bucket_of == index) for index in range(len(edges))]
        self.shapes = [(min(batch_size, max(1, MAX_BATCH_STEPS // n)), n) for n in edges]
        self.shuffle(epoch=0)

    def shuffle(self, epoch: int) -> None:
        """Deals the batches of `epoch`, which depend on nothing but it and the seed."""
        rng = np.random.default_rng([self.seed, epoch])
        batches = [
            (rows, shape)
            for members, shape in zip(self._members, self.shapes, strict=True)
            for rows in np.array_split(rng.permutation(members), math.ceil(len(members) / shape[0]))
        ]
        # On TensorFlow, Keras fixes each dimension on which the first two batches agree.
        ends = sorted({0, len(batches) - 1})
        self._batches = [batches[i] for i in (*ends, *rng.permutation(range(1, len(batches) - 1)))]

    def sample_inputs(self) -> np.ndarray:
        """The inputs of one batch from the bucket of the longest sequences."""
        return self[max(range(len(self)), key=lambda index: self._batches[index][1][1])][0]

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inputs, targets and row weights."""
        members, (rows, length) = self._batches[index]
        targets = np.zeros((rows, *self.targets.shape[1:]), self.targets.dtype)
        targets[: len(members)] = self.targets[members]
        weights = (np.arange(rows) < len(members)).astype(np.float32)
        return pad([self.sequences[member] for member in members], rows, length), targets, weights


def run_in_batches(run: Run, sequences: Sequence[np.ndarray]) -> np.ndarray:
    """One output row for each sequence, in order. Lengths are padded to 64 times a power of 4."""
    by_length: dict[int, list[int]] = {}
    for index, sequence in enumerate(sequences):
        length = 64
        while length < len(sequence):
            length *= 4
        by_length.setdefault(length, []).append(index)
    order, outputs = [], []
    for length, members in by_length.items():
        # A lone input is the interactive case, and should not pay for a full batch.
        rows = 1 if len(sequences) == 1 else max(1, MAX_BATCH_STEPS // 4 // length)
        for start in range(0, len(members), rows):
            chunk = members[start : start + rows]
            batch = pad([sequences[member] for member in chunk], rows, length)
            outputs.append(np.asarray(run(batch))[: len(chunk)])
        order += members
    return np.concatenate(outputs)[np.argsort(order)]
