"""Draws forecasts beside their history."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from seqkit.data.reading.times import Times, as_dates
from seqkit.data.timeseries.series import Series
from seqkit.data.timeseries.windows import Windows

MOST_PANELS = 8


def draw(
    windows: Windows,
    index: np.ndarray,
    quantiles: np.ndarray,
    levels: Sequence[float],
    variables: Sequence[str],
) -> Figure:
    """A panel for each window, with what really followed it where that is known."""
    figure = Figure(figsize=(10, 0.8 + 2.1 * len(index)), layout="constrained")
    panels = figure.subplots(len(index), squeeze=False)[:, 0]
    targets, seasonal = windows.targets(index), windows.baselines(index)["seasonal_naive"]
    shown = min(windows.lookback, max(4 * windows.horizon, 2 * windows.season))
    for row, (axes, at, variable) in enumerate(zip(panels, *windows.owner(index), strict=True)):
        end = windows.ends[index[row] // len(variables)] - windows.starts[at]
        series = windows.series[at][: end + 1]
        _history(axes, series[series.positions > series.positions[-1] - shown], variable)
        future = _axis(series.clock.future(series.times, series.positions, windows.horizon))
        marker = "." if windows.horizon < 16 else ""
        for low in range(len(levels) // 2):
            band = quantiles[row, :, low], quantiles[row, :, -1 - low]
            label = f"{100 * (levels[-1 - low] - levels[low]):g}% interval"
            axes.fill_between(future, *band, color="C0", alpha=0.2, linewidth=0, label=label)
        naive = "seasonal naive" if windows.season > 1 else "naive"
        axes.plot(future, seasonal[row], ":", color="C1", linewidth=1, label=naive)
        if not np.isnan(targets).all():
            axes.plot(future, targets[row], marker=marker, color="0.5", linewidth=1, label="actual")
        point = quantiles[row, :, levels.index(0.5)]
        axes.plot(future, point, marker=marker, color="C0", label="forecast")
        named = [series.name] if len(windows.series) > 1 else []
        axes.set_title(": ".join([*named, variables[variable]]), loc="left", parse_math=False)
        if series.times.dated:
            axes.xaxis.set_major_locator(locator := AutoDateLocator())
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    if len(index) < len(windows):
        figure.suptitle(f"The first {len(index)} of {len(windows):,} forecasts")
    return figure


def _history(axes: Axes, series: Series, variable: int) -> None:
    """The line breaks at each gap."""
    gaps = np.flatnonzero(np.diff(series.positions) > 1) + 1
    times, values = _axis(series.times), series.values[:, variable]
    times, values = np.insert(times, gaps, times[gaps]), np.insert(values, gaps, np.nan)
    axes.plot(times, values, ".-", color="black", linewidth=1, markersize=2, label="history")


def _axis(times: Times) -> Any:
    return as_dates(times.local) if times.dated else times.local
