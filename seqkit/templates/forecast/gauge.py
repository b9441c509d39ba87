"""What a forecast model's quantized file is calibrated and scored on."""

from typing import Any

import numpy as np

from seqkit.data import Run
from seqkit.data.timeseries import calls
from seqkit.data.timeseries.forecasting import Forecasting
from seqkit.data.timeseries.windows import Windows
from seqkit.export import Gauge

_SCORED, _CALIBRATED = 1000, 256  # windows
_SHORTENED = 8


def gauge(task: Forecasting, windows: Windows) -> Gauge:
    def exercise(file: Any) -> None:
        for index in windows.chunks(_CALIBRATED):
            past, variable, series = task.readings(windows, index)
            # Some also come without their start, as in a stream that has just begun.
            some = slice(None, None, _SHORTENED)
            kept = np.geomspace(1, task.lookback, len(past[some]))[:, None]
            short = np.where(np.arange(task.lookback)[::-1] < kept, past[some], np.nan)
            for given in ((past, variable, series), (short, variable[some], series[some])):
                calls.predicted(file, *given)
                calls.stepped(file, *given, steps=1)

    def score(run: Run) -> dict[str, float]:
        parts = ((index, task.forecast(run, windows, index)) for index in windows.chunks(_SCORED))
        return task.score(windows, parts)

    # The first sees only the median, and the second the intervals too.
    metrics = ["mse_scaled", "pinball_scaled"]
    return Gauge(exercise, score, metrics, 0.03, is_error=True, count=min(len(windows), _SCORED))
