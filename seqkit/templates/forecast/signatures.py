"""What a forecast model's file offers an app."""

from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.data.timeseries.calls import fits_float32
from seqkit.data.timeseries.forecasting import Forecasting
from seqkit.errors import ExportError
from seqkit.export import Signature, Spec
from seqkit.export.state import State
from seqkit.layers import full_precision
from seqkit.templates.forecast.scaler import scaled

_WHOSE = {
    "variable": Spec((1,), "int32", "The place of the readings' variable among the variables."),
    "series": Spec(
        (1,), "int32", "The place of their series among the series, or -1 for a new one."
    ),
}
_QUANTILES = {"quantiles": "For each step ahead and each level. NaN if the window has no value."}


def signatures(model: keras.Model, task: Forecasting) -> dict[str, Signature]:
    lookback, season, median = task.lookback, task.season, task.median
    if not fits_float32(task.spread_table).all():
        raise ExportError(
            "A file computes in float32, which cannot hold the standard deviations "
            f"{task.spreads!s:.200}. Train on the data in other units."
        )
    spreads, blank = task.spread_table.astype(np.float32), np.full(lookback, np.nan, np.float32)
    new, variables = len(spreads) - 1, len(task.variables)

    def forecast(window: Tensor, variable: Tensor, series: Tensor) -> dict[str, Any]:
        with full_precision():
            series = ops.where((series >= 0) & (series < new), series, new)
            known = ops.minimum(ops.maximum(variable, 0), variables - 1)
            past = scaled(window, ops.take(spreads.ravel(), series * variables + known), season)
            past = past._replace(last=ops.where(ops.equal(known, variable), past.last, np.nan))
        inputs = {"history": past.history, "observed": past.observed, "variable": known}
        outputs = model({name: x[None] for name, x in inputs.items()}, training=False)[0]
        with full_precision():
            return {"quantiles": past.restored(outputs, median)}

    def latest(earlier: Tensor, readings: Tensor) -> Tensor:
        with full_precision():
            return ops.reshape(
                ops.concatenate([earlier, readings], axis=0)[-lookback:], (lookback,)
            )

    def predict(readings: Tensor, **whose: Tensor) -> dict[str, Any]:
        return forecast(latest(blank, readings), **whose)

    def step(state: State, reading: Tensor, **whose: Tensor) -> dict[str, Any]:
        window = state.read("window", blank, "The latest readings, oldest first, or NaN.")
        state.write("window", window := latest(window, reading))
        return forecast(window, **whose)

    # As a new series, these owe nothing to the training data.
    wave = np.round(20 + 5 * np.sin(np.arange(min(lookback, 96)) / 4), 1).tolist()
    whose = {"variable": [0], "series": [-1]}
    readings = "One for each step, unscaled and oldest first. NaN is a missing one."
    return {
        "predict": Signature(
            predict,
            "Forecasts one variable from its readings.",
            {"readings": Spec((None,), "float32", readings, capacity=lookback), **_WHOSE},
            _QUANTILES,
            [{"readings": wave, **whose}],
        ),
        "step": Signature(
            step,
            "Takes a variable's next reading, and forecasts from there.",
            {"reading": Spec((1,), "float32", "Unscaled, or NaN if it is missing."), **_WHOSE},
            _QUANTILES,
            [{"reading": [value], **whose} for value in wave[:3]],
            carries=True,
        ),
    }
