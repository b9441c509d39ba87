"""Batches by token count: several sentence pairs in each row, and one shape for all batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

END = 1 + ord("\n")
"""The id that ends every sentence, and that the decoder reads before the first token."""
_LEAST_WIDTH, _LEAST_FILL, _OPEN_ROWS = 48, 0.8, 32


@dataclass(frozen=True)
class Pairs:
    """The ids of sentences and of their translations, each with its `END`."""

    sources: list[np.ndarray]
    targets: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def tokens(self) -> int:
        """The number of target tokens."""
        return sum(map(len, self.targets))


class PackedPairs:
    """Batches of about `tokens` target tokens, in which every pair appears once in an epoch.

    The nth sentence of a row of "source" belongs to the nth of the same row of "target".
    """

    def __init__(self, pairs: Pairs, tokens: int, seed: int) -> None:
        self.pairs, self.seed = pairs, seed
        lengths = np.array([list(map(len, side)) for side in (pairs.sources, pairs.targets)]).T
        # Roughly in proportion to the two languages, so that both sides of a row fill together.
        shares, longest = lengths.mean(axis=0) / lengths.mean(), lengths.max(axis=0)
        least = shares * max(_LEAST_WIDTH, _LEAST_FILL * (longest / shares).max())
        self.widths = [8 * math.ceil(n / 8) for n in np.maximum(longest, least)]
        self._kinds = np.unique(lengths, axis=0, return_inverse=True)[1]
        order = np.random.default_rng(seed).permutation(len(pairs))
        self._rows = _fill_rows(order.tolist(), lengths.tolist(), self.widths)
        self._count = min(len(self._rows), math.ceil(pairs.tokens / tokens))
        self.rows = math.ceil(len(self._rows) / self._count)
        self.shuffle(epoch=0)

    def shuffle(self, epoch: int) -> None:
        """Deals the batches of `epoch`. Pairs of equal lengths trade places, so all still fit."""
        rng = np.random.default_rng([self.seed, epoch])
        self._stand_ins = np.empty(len(self.pairs), int)
        by_kind = np.lexsort((rng.random(len(self.pairs)), self._kinds))
        self._stand_ins[np.argsort(self._kinds, kind="stable")] = by_kind
        self._batches = np.array_split(rng.permutation(len(self._rows)), self._count)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """The inputs, the ids to predict (also the input "next"), and weights with a mean of 1."""
        source, wanted = (np.zeros((self.rows, width), np.int32) for width in self.widths)
        for place, row in enumerate(self._batches[index]):
            for batch, side in ((source, self.pairs.sources), (wanted, self.pairs.targets)):
                ids = np.concatenate([side[pair] for pair in self._stand_ins[self._rows[row]]])
                batch[place, : len(ids)] = ids
        target = np.pad(wanted[:, :-1], ((0, 0), (1, 0)), constant_values=END) * (wanted > 0)
        inputs = {"source": source, "target": target, "next": wanted}
        return inputs, wanted[..., None], ((wanted > 0) / np.mean(wanted > 0)).astype(np.float32)

    def sample_inputs(self) -> dict[str, np.ndarray]:
        return self[0][0]


def _fill_rows(
    order: list[int], lengths: list[list[int]], widths: Sequence[int]
) -> list[list[int]]:
    """First fit, among the latest few rows."""
    rows: list[list[int]] = []
    room: list[tuple[int, int]] = []
    for pair in order:
        source, target = lengths[pair]
        recent = range(max(0, len(rows) - _OPEN_ROWS), len(rows))
        row = next((r for r in recent if room[r][0] >= source and room[r][1] >= target), len(rows))
        if row == len(rows):
            rows.append([])
            room.append((widths[0], widths[1]))
        rows[row].append(pair)
        room[row] = room[row][0] - source, room[row][1] - target
    return rows
