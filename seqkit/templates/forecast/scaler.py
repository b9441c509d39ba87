"""`windows.prepare` and `Batch.restored` for one window, in ops that convert and in float32."""

from typing import NamedTuple

import numpy as np
from keras import ops

from seqkit.cells.base import Tensor


class Scaled(NamedTuple):
    """`history` and `observed` are `(lookback,)`. The others are `(1,)`, and as in `Batch`."""

    history: Tensor
    observed: Tensor
    last: Tensor
    scale: Tensor
    flat: Tensor

    def restored(self, outputs: Tensor, median: int) -> Tensor:
        """The network's quantiles `(steps, levels)` in the data's units."""
        return self.last + self.scale * (outputs - self.flat * outputs[:, median : median + 1])


def scaled(window: Tensor, spread: Tensor, season: int) -> Scaled:
    """`spread` is `(1,)`, and 0 if it is unknown. A value that is not finite is missing."""
    present = ops.abs(window) <= np.finfo(np.float32).max
    observed, window = ops.cast(present, "float32"), ops.where(present, window, 0.0)
    sources = _sources(ops.cast(present, "int32"))
    last, count = ops.take(window, sources[-1:]), ops.sum(observed, keepdims=True)
    moves = (window - last) * observed

    # In units of the largest move, since the squares would leave the range of float32.
    size = ops.max(ops.abs(moves), keepdims=True)
    flat, share = ops.cast(ops.equal(size, 0), "float32"), observed / ops.maximum(count, 1)
    units = moves / (size + flat)
    mean = ops.sum(units * share)
    own = size * ops.sqrt(ops.sum(ops.square(units - mean) * share))
    scale = ops.where(spread > 0, ops.minimum(ops.maximum(spread, own / 2), own * 2), own)

    history = moves / (scale + flat)
    profile = _profile(history, observed, mean * size / (scale + flat), season)
    history = profile + ops.take(history - profile, sources)
    return Scaled(
        history, observed, ops.where(count > 0, last, np.nan), scale + flat * spread, flat
    )


def _sources(present: Tensor) -> Tensor:
    """For each step, the latest one up to it that has a value, or else the first that has."""
    length, ranks = present.shape[0], ops.cumsum(present, axis=0)
    steps = present * ops.arange(length, dtype="int32")
    return ops.take(ops.scatter(ranks[:, None], steps, (length + 1,)), ops.maximum(ranks, 1))


def _profile(history: Tensor, observed: Tensor, mean: Tensor, season: int) -> Tensor:
    """For each step, the mean of the values at its point of the season, or else of all."""
    length = history.shape[0]
    sums, counts = (
        ops.sum(ops.reshape(ops.pad(x, [[-length % season, 0]]), (-1, season)), axis=0)
        for x in (history, observed)
    )
    means = ops.where(counts > 0, sums / ops.maximum(counts, 1), mean)
    return ops.tile(means, [-(-length // season)])[-length:]
