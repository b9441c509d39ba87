"""Cuts windows out of series on demand, and scales each by its own past."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from seqkit.data.timeseries.series import Series

# Windows are cut this many values at a time.
_CHUNK = 2**19


@dataclass(frozen=True)
class Batch:
    """Windows of one variable each. Arrays have a row for each window.

    Attributes:
        inputs: What the network takes.
        last: The latest value of each window. NaN if it has none.
        scale: The unit of the network's inputs and outputs, which count from `last`.
        flat: Whether all of the window's values are equal.
    """

    inputs: dict[str, np.ndarray]
    last: np.ndarray
    scale: np.ndarray
    flat: np.ndarray

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Values `(windows, steps)` in the network's units. NaN where there is no unit."""
        return (values - self.last) / np.where(self.scale > 0, self.scale, np.nan)

    def restored(self, outputs: np.ndarray, median: int) -> np.ndarray:
        """The network's quantiles `(windows, steps, levels)` in the data's units."""
        # Nothing in a flat window suggests a direction.
        outputs = outputs - self.flat[..., None] * outputs[..., median, None]
        return self.last[..., None] + self.scale[..., None] * outputs


class Windows:
    """The windows that end at chosen rows of some series.

    Window `i` holds variable `i % variables` up to and including the row `ends[i // variables]`,
    and its targets are the steps that follow. Only the rows themselves are stored.

    Args:
        ends: For each series, the rows at which a window ends.
        spreads: `(series, variables)`: the standard deviations in training, 0 if unknown.
    """

    def __init__(
        self,
        series: Sequence[Series],
        ends: Sequence[np.ndarray],
        spreads: np.ndarray,
        lookback: int,
        horizon: int,
        season: int,
    ) -> None:
        self.series, self.spreads = list(series), spreads
        self.lookback, self.horizon, self.season = lookback, horizon, season
        self.variables = spreads.shape[1]
        # No window reaches across a gap this long, so a longer one need not be counted out.
        apart = lookback + horizon + 2 * season
        steps = [np.r_[apart, np.minimum(np.diff(each.positions), apart)] for each in series]
        self.steps = np.cumsum(np.concatenate(steps))
        self.values = np.concatenate([each.values for each in series])
        self.starts = np.cumsum([0, *map(len, series)])
        self.ends = np.concatenate([rows + at for rows, at in zip(ends, self.starts, strict=False)])

    def __len__(self) -> int:
        return len(self.ends) * self.variables

    def chunks(self, most: int | None = None) -> Iterator[np.ndarray]:
        """The indices of all windows, or of a fixed sample of `most`, a batch at a time."""
        size = max(16, 2 ** int(np.log2(_CHUNK / (self.lookback + 4 * self.horizon))))
        size = min(size, 1024)
        if most is not None and most < len(self):
            chosen = np.sort(np.random.default_rng(0).choice(len(self), most, replace=False))
            yield from np.split(chosen, range(size, most, size))
        else:
            for start in range(0, len(self), size):
                yield np.arange(start, min(start + size, len(self)))

    def owner(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The series and the variable of each window."""
        rows = self.ends[index // self.variables]
        return np.searchsorted(self.starts, rows, "right") - 1, index % self.variables

    def past(self, index: np.ndarray, length: int | None = None) -> np.ndarray:
        """`(windows, lookback)`, NaN where a value is missing."""
        length = length or self.lookback
        return self._cut(index, 1 - length, length)

    def targets(self, index: np.ndarray) -> np.ndarray:
        """`(windows, horizon)`, NaN where a value is missing."""
        return self._cut(index, 1, self.horizon)

    def batch(self, index: np.ndarray, past: np.ndarray | None = None) -> Batch:
        owner = self.owner(index)
        past = self.past(index) if past is None else past
        return prepare(past, owner[1], self.spreads[owner], self.season)

    def baselines(self, index: np.ndarray) -> dict[str, np.ndarray]:
        """The last value, and the latest value at the same point of the season."""
        past = _cycles(self.past(index, max(self.lookback, self.season)), self.season)
        last = latest(past.reshape(len(past), -1))[:, None]
        seasonal = latest(past.swapaxes(1, 2))[:, np.arange(self.horizon) % self.season]
        return {
            "naive": np.broadcast_to(last, seasonal.shape),
            "seasonal_naive": np.where(np.isnan(seasonal), last, seasonal),
        }

    def _cut(self, index: np.ndarray, start: int, length: int) -> np.ndarray:
        first = self.steps[self.ends[index // self.variables]] + start
        rows = np.searchsorted(self.steps, first)
        variable = index % self.variables
        cut = np.full((len(index), length), np.nan)
        whole = self.steps.take(rows + length - 1, mode="clip") == first + length - 1
        whole &= rows + length <= len(self.steps)
        if whole.any():
            views = np.lib.stride_tricks.sliding_window_view(self.values, length, axis=0)
            cut[whole] = views[rows[whole], variable[whole]]
        broken = np.flatnonzero(~whole)
        rows = np.minimum(rows[broken, None] + np.arange(length), len(self.steps) - 1)
        places = self.steps[rows] - first[broken, None]
        inside = (places >= 0) & (places < length)
        window = broken[inside.nonzero()[0]]
        cut[window, places[inside]] = self.values[rows[inside], variable[window]]
        return cut


def prepare(past: np.ndarray, variable: np.ndarray, spread: np.ndarray, season: int) -> Batch:
    """Scales windows in float64, since float32 cannot hold a small change in a large value."""
    observed = ~np.isnan(past)
    last = latest(past)[:, None]
    moves = np.where(observed, past - last, 0)
    scale = deviation(moves, observed, axis=1)[:, None]
    flat, spread = scale == 0, spread[:, None]
    # One unit for a whole series lets the network tell calm from turmoil. It gives way to the
    # window's own as the series grows or shrinks.
    scale = np.where(spread > 0, np.clip(spread, scale / 2, scale * 2), scale)
    history = (moves / np.where(flat, 1, scale)).astype(np.float32)
    if len(broken := np.flatnonzero(~observed.all(axis=1))):
        history[broken] = _filled(np.where(observed[broken], history[broken], np.nan), season)
    inputs = {
        "history": history,
        "observed": observed.astype(np.float32),
        "variable": variable.astype(np.int32)[:, None],
    }
    return Batch(inputs, last, np.where(flat, spread, scale), flat)


def deviation(values: np.ndarray, observed: np.ndarray, axis: int) -> np.ndarray:
    """The standard deviation of the observed values, or 0. The others must be 0."""
    # Squares of very large or very small values would leave the range of float64.
    size = np.abs(values).max(axis=axis, keepdims=True)
    values, count = values / np.where(size > 0, size, 1), np.maximum(observed.sum(axis), 1)
    variance = (values * values).sum(axis) / count - (values.sum(axis) / count) ** 2
    return size.squeeze(axis) * np.sqrt(np.maximum(variance, 0))


def spread_of(series: Series) -> np.ndarray:
    """The standard deviation of each variable."""
    observed = ~np.isnan(series.values)
    moves = np.where(observed, series.values - latest(series.values.T), 0)
    return deviation(moves, observed, axis=0)


def latest(values: np.ndarray) -> np.ndarray:
    """The last value along the last axis that is not NaN, or else NaN."""
    backwards = values[..., ::-1]
    return np.take_along_axis(backwards, np.isnan(backwards).argmin(axis=-1)[..., None], -1)[..., 0]


def _cycles(past: np.ndarray, season: int) -> np.ndarray:
    """`(windows, cycles, season)`, such that the last cycle ends with the window."""
    padded = np.pad(past, ((0, 0), (-past.shape[1] % season, 0)), constant_values=np.nan)
    return padded.reshape(len(past), -1, season)


def _filled(history: np.ndarray, season: int) -> np.ndarray:
    """Inputs for missing steps: the window's mean season, moved to the value before the gap.

    The network is told which steps these are, and they are never targets.
    """
    cycles = _cycles(history, season)
    counts = (~np.isnan(cycles)).sum(axis=1, dtype=np.float32)
    sums = np.nansum(cycles, axis=1)
    mean = sums.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    profile = np.where(counts > 0, sums / np.maximum(counts, 1), mean)
    profile = np.tile(profile, cycles.shape[1])[:, -history.shape[1] :]
    observed = ~np.isnan(history)
    source = np.where(observed, np.arange(history.shape[1]), observed.argmax(axis=1)[:, None])
    rest = np.take_along_axis(history - profile, np.maximum.accumulate(source, axis=1), axis=1)
    return np.nan_to_num(profile + rest)
