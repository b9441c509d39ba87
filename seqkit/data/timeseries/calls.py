"""Forecasts from an exported file, which scales its own readings.

Each function takes windows `(windows, steps)`, with the number of each one's variable and series.
"""

import numpy as np

from seqkit.data.exported import Exported
from seqkit.data.timeseries.windows import latest
from seqkit.errors import InputError

# The range of float32, with room for the sums and the small shares that the scaler takes.
_LEAST, _MOST = 1e-30, 1e35


def fits_float32(sizes: np.ndarray) -> np.ndarray:
    return (sizes == 0) | ((sizes >= _LEAST) & (sizes <= _MOST))


def predicted(
    file: Exported, past: np.ndarray, variable: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """Quantiles `(windows, horizon, levels)`, from the signature "predict"."""
    # A shift moves the forecast alike, and float32 cannot hold a small change in a large value.
    last = latest(past)[:, None]
    moves = past - last
    sizes = np.fmax.reduce(np.abs(moves), axis=1, initial=0)
    if not (fits := fits_float32(sizes)).all():
        raise InputError(
            f"A file takes readings that move by {_LEAST:g} to {_MOST:g}; got ones that move by "
            f"{sizes[~fits][0]:.3g}. Give them in the units of the training data."
        )
    quantiles = [
        file.call("predict", readings=readings, variable=[own], series=[number])["quantiles"]
        for readings, own, number in zip(moves, variable, series, strict=True)
    ]
    return last[..., None] + np.array(quantiles)


def stepped(
    file: Exported, past: np.ndarray, variable: np.ndarray, series: np.ndarray, steps: int
) -> np.ndarray:
    """The same from "step", which takes the last `steps` readings. The others are its state."""
    quantiles = []
    for readings, own, number in zip(past, variable, series, strict=True):
        stream = file.new_stream()
        stream.state["window"] = np.r_[stream.state["window"], readings[:-steps]][-len(readings) :]
        quantiles.append([stream.step(reading, own, number) for reading in readings[-steps:]][-1])
    return np.array(quantiles)
