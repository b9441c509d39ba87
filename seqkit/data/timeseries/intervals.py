"""Widens or narrows intervals by how well the latest forecasts of the same series held."""

import copy
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from seqkit.data.timeseries.windows import Windows

_LEAST_BACKTESTS, _LEAST_POINTS = 8, 64


def widening(
    forecast: Callable[[Windows, np.ndarray], np.ndarray],
    windows: Windows,
    given: Sequence[int],
    nominal: float,
) -> np.ndarray:
    """A factor for each window, from forecasts made whole horizons before it.

    Args:
        forecast: Gives the quantiles of some windows.
        given: For each series, the leading rows that `fit` had. They are no test of the model.
        nominal: The share of values that the outer quantiles should hold.
    """
    horizon, steps = windows.horizon, windows.steps
    count = max(_LEAST_BACKTESTS, _LEAST_POINTS // horizon)
    firsts = windows.starts[:-1] + np.maximum(np.array(given) - 1, 0)
    first = firsts[np.searchsorted(windows.starts, windows.ends, "right") - 1]

    def earlier(horizons: int) -> np.ndarray:
        """The row that many horizons before each end, or -1."""
        step = steps[windows.ends] - horizons * horizon
        rows = np.searchsorted(steps, step, "right") - 1
        return np.where((rows >= first) & (steps[rows] > step - horizon), rows, -1)

    needed = np.zeros(len(steps) + 1, bool)
    for horizons in range(1, count + 1):
        needed[earlier(horizons)] = True
    backtests = copy.copy(windows)
    backtests.ends = np.flatnonzero(needed[:-1])
    counts = np.zeros((2, len(needed), windows.variables))
    for index in backtests.chunks():
        quantiles, targets = forecast(backtests, index), backtests.targets(index)
        low, high = quantiles[..., 0], quantiles[..., -1]
        real = ~np.isnan(targets) & (high > low)
        row, variable = backtests.ends[index // windows.variables], index % windows.variables
        counts[:, row, variable] = (real & (low <= targets) & (targets <= high)).sum(1), real.sum(1)
    inside, points = sum(
        (counts[:, earlier(n)] for n in range(2, count + 1)), counts[:, earlier(1)]
    )
    # The calibration on held-out data counts for as much as a full set of backtests.
    held = (inside + nominal * count * horizon) / (points + count * horizon)
    reach = np.vectorize(NormalDist().inv_cdf, otypes=[float])
    return (reach(0.5 + nominal / 2) / reach(0.5 + held / 2)).ravel()
