"""The season, horizon, lookback and segment that suit some training series."""

import math
from collections.abc import Sequence

import numpy as np

from seqkit.data.timeseries.series import Series

_LONGEST_DEFAULT = 1200
_MOST_SEGMENTS = 32


def typical_length(series: Sequence[Series]) -> int:
    """The rows of the series in which the median row lies."""
    lengths = np.sort([len(each) for each in series])
    return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])


def find_season(series: Sequence[Series]) -> int:
    """The calendar's cycle if the series hold two, else their strongest repeat, else 1."""
    longest = min(typical_length(series) // 2, 1440)
    if fitting := [steps for steps in series[0].clock.seasons[:1] if steps <= longest]:
        return fitting[0]
    return _strongest_repeat(series, min(longest * 2 // 3, _LONGEST_DEFAULT // 2))


def default_horizon(series: Sequence[Series], season: int) -> int:
    return max(1, min(season if season > 1 else 12, 96, typical_length(series) // 5))


def default_lookback(series: Sequence[Series], season: int, horizon: int) -> int:
    """Whole seasons, and few enough to leave most windows full."""
    wanted = min(8 * max(horizon, season, 6), max(_LONGEST_DEFAULT, 2 * horizon))
    steps = min(wanted, typical_length(series) // 3)
    return max(2, season, steps // season * season)


def segment_length(lookback: int, season: int) -> int:
    """The steps that the network reads at once. Whole seasons line up, and are far easier."""
    unit = season if lookback >= 3 * season else 1
    return unit * math.ceil(lookback / (_MOST_SEGMENTS * unit))


def _strongest_repeat(series: Sequence[Series], longest: int) -> int:
    """The first high peak in the autocorrelation of the series, once slow moves are removed."""
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import correlate

    if longest < 3:
        return 1
    curves = []
    for each in sorted(series, key=len, reverse=True)[:16]:
        recent = each[each.positions > each.positions[-1] - 20 * longest]
        at = recent.positions - recent.positions[0]
        for values in recent.values.T[:16]:
            real = ~np.isnan(values)
            if real.sum() > 2 * longest and np.ptp(values[real]) > 0:
                line = np.interp(np.arange(at[-1] + 1), at[real], values[real])
                line = (line - line.mean()) / np.ptp(line)
                line = line - np.polyval(np.polyfit(at[real], line[at[real]], 1), range(len(line)))
                line -= uniform_filter1d(line, longest)
                if line.std() > 1e-6:
                    curve = correlate(line, line, method="fft")[len(line) - 1 :][: longest + 2]
                    curves.append(curve / curve[0])
    if not curves:
        return 1
    curve = np.mean(curves, axis=0)
    lags = np.arange(2, longest + 1)
    rise = curve[lags] - np.minimum.accumulate(curve)[lags]
    peaks = lags[(curve[lags] >= curve[lags - 1]) & (curve[lags] >= curve[lags + 1]) & (rise > 0.4)]
    peaks = peaks[curve[peaks] > 0.4]
    return int(peaks[curve[peaks] > 0.9 * curve[peaks].max()][0]) if len(peaks) else 1
