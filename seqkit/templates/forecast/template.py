"""Forecasts series with a recurrent network and a linear model side by side."""

from __future__ import annotations

import math
import random
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.timeseries.forecasting import Forecasting, Record
from seqkit.data.timeseries.series import Series
from seqkit.data.timeseries.windows import Windows
from seqkit.errors import InputError
from seqkit.templates.base import Sample, Template
from seqkit.templates.forecast import sizes
from seqkit.templates.forecast.config import ForecastConfig
from seqkit.templates.forecast.sample import synthetic_load

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Signature

_LEAST_STEPS = 800
# Each size of batch is compiled once.
_RUN_SIZES = (8, 256)


class Forecast(Template):
    """Forecasts one or many series and variables, as a median and quantiles, and finds anomalies.

    `model` maps a window of one variable, scaled by its own values, to quantiles
    `(batch, horizon, levels)`. It blends a recurrent network and a linear model, which train apart.

    >>> task = Forecast(horizon=24).fit("load.csv")
    >>> task.predict("load.csv")[0]  # {"time": ..., "forecast": ..., "q10": ..., "q90": ...}
    """

    task = "forecast"
    Config = ForecastConfig
    config: ForecastConfig
    layer_modules = ("seqkit.templates.forecast.layers",)

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_load()

    def anomalies(self, inputs: Any, **options: Any) -> list[Record]:
        """A record for each point whose score reaches `threshold`, given only its past."""
        return self.preprocessor.anomalies(self.run, inputs, **options)

    def plot(self, inputs: Any, backtest: bool = False) -> Figure:
        """The forecast after each series, or with `backtest` the one for its last steps."""
        return self.preprocessor.plot(self.run, inputs, backtest)

    def run(self, batch: Any, signature: str | None = None) -> np.ndarray:
        count = len(batch["history"])
        size = next((size for size in _RUN_SIZES if size >= count), _RUN_SIZES[-1])
        pieces = [np.arange(start, start + size) % count for start in range(0, count, size)]
        run = super().run
        outputs = [run({name: x[rows] for name, x in batch.items()}) for rows in pieces]
        return np.concatenate(outputs)[:count]

    def build_encoder(self, units: int) -> keras.Layer:
        """Maps the history's segments `(batch, segments, units)` to one vector."""
        from seqkit.layers import GRU

        return GRU(
            units, recurrent_dropout=self.config.recurrent_dropout, seed=random.getrandbits(30)
        )

    def build_decoder(self, units: int) -> keras.Layer:
        """A recurrent layer that starts from that vector, with a step for each future segment."""
        from seqkit.layers import GRU

        return GRU(units, return_sequences=True)

    def build_network(self, train: Windows) -> keras.Model:
        """Maps `history`, `observed` and `variable` to quantiles `(batch, horizon, levels)`."""
        import keras
        from keras import layers

        from seqkit.templates.forecast.layers import Quantiles, Queries

        lookback, horizon, levels = train.lookback, train.horizon, len(self.preprocessor.levels)
        units = self.config.units or 32 * min(3, max(1, round(math.sqrt(len(train) / 4000))))
        segment = sizes.segment_length(lookback, train.season)
        inputs = {name: keras.Input((lookback,), name=name) for name in ("history", "observed")}
        inputs["variable"] = keras.Input((1,), dtype="int32", name="variable")

        # Reading a segment at each step keeps a long history within the layer's memory.
        x = keras.ops.stack([inputs["history"], 1 - inputs["observed"]], axis=-1)
        x = layers.ZeroPadding1D((-lookback % segment, 0))(x)
        x = layers.Dense(units, "relu")(layers.Reshape((-1, 2 * segment))(x))
        summary = self.build_encoder(units)(x)
        decoder = self.build_decoder(units)
        state = [
            summary if size == summary.shape[-1] else layers.Dense(size)(summary)
            for size in decoder.cell.state_size
        ]
        # No forecast is fed back, so errors do not build on each other.
        queries = Queries(math.ceil(horizon / segment), train.variables, units)(inputs["variable"])
        x = decoder(queries, initial_state=state)
        # Without a seed of its own, plain dropout on torch draws from the global generator.
        x = layers.Dropout(self.config.dropout, seed=random.getrandbits(30))(x)
        x = layers.Reshape((-1, levels))(layers.Dense(min(segment, horizon) * levels)(x))
        return keras.Model(
            inputs, Quantiles(self.preprocessor.median)(x[:, :horizon]), name="recurrent"
        )

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[Forecasting, Windows, Windows]:
        config = self.config
        reader = preprocessor.reader.for_files(config) if preprocessor else config.reader
        reader, series = reader.learn(*data)
        horizon = preprocessor.horizon if preprocessor else config.horizon
        if validation:
            train, held_out = series, _following(series, reader.read(*validation))
        else:
            held_out = _split(series, horizon, config.validation_share)
            train = [each[:count] for each, count in held_out]
        if preprocessor is None:
            season = config.season or sizes.find_season(train)
            horizon = horizon or sizes.default_horizon(train, season)
            lookback = config.lookback or sizes.default_lookback(train, season, horizon)
            reader = reader.for_files()
            preprocessor = Forecasting(reader, lookback, horizon, season, config.levels, {}, {})
        _require_length(train, preprocessor)
        continued = [each for each, context in held_out if context]
        preprocessor = preprocessor.having_seen(train, [*series, *continued])
        ends = [np.flatnonzero(np.diff(each.positions) <= preprocessor.horizon) for each in train]
        windows = preprocessor.windows(train, ends), preprocessor.windows_after(held_out)
        if not all(map(len, windows)):
            raise InputError(
                f"The {'validation' if len(windows[0]) else 'training'} data has no two rows "
                f"within {horizon} steps of each other. Give more rows, or check the option step."
            )
        return preprocessor, *windows

    def assemble(self, network: keras.Model, train: Windows) -> keras.Model:
        from seqkit.templates.forecast.paths import join_paths, side_by_side

        count = self.config.members or min(4, 1 + len(train) // 15_000)
        members = [network, *(self.build_network(train) for _ in range(count - 1))]
        return join_paths(side_by_side(members), self.preprocessor, self.config.linear)

    def train(
        self, train: Windows, validation: Windows, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        from seqkit.templates.forecast.batches import WindowBatches
        from seqkit.templates.forecast.layers import Pinball
        from seqkit.templates.forecast.paths import Paths
        from seqkit.training.dataset import fit_batches
        from seqkit.training.keep_best import KeepBest

        config = self.config
        paths = Paths(self.model, self.run, self.preprocessor, validation)
        paths.fit_linear(train)
        batch_size = config.batch_size or min(128, max(32, len(train) // 256))
        batches = WindowBatches(train, batch_size, config.mirror, config.seed)
        levels = self.preprocessor.levels
        members = paths.network.output.shape[-1] // len(levels)
        paths.network.compile(self.build_optimizer(), Pinball(levels * members))
        keep_best = KeepBest(
            paths.validate,
            config.patience,
            config.averaging,
            paths.calibration.weights,
            _LEAST_STEPS,
        )
        history = fit_batches(paths.network, batches, config.epochs, [keep_best, *callbacks])
        paths.calibrate_short_histories()
        return history

    def plots(self, validation: Windows) -> dict[str, Figure]:
        return {"forecast": self.preprocessor.draw(self.run, validation.series, backtest=True)}

    def signatures(self) -> dict[str, Signature]:
        from seqkit.templates.forecast.signatures import signatures

        return signatures(self.model, self.preprocessor)

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        from seqkit.templates.forecast.gauge import gauge

        config = self.config
        task = replace(self.preprocessor, reader=self.preprocessor.reader.for_files(config))
        if validation:
            return gauge(task, task.scored_windows(*validation))
        held_out = _split(task.reader.read(*data), config.horizon, config.validation_share)
        return gauge(task, task.windows_after(held_out))


def _split(series: list[Series], horizon: int | None, share: float) -> list[tuple[Series, int]]:
    return [(each, _rows_to_train_on(each, horizon or 1, share)) for each in series]


def _rows_to_train_on(series: Series, horizon: int, share: float) -> int:
    """The rest, at the end, is held out: two horizons at least, if the series can spare them."""
    # A sheet's dates often run on below its last value.
    rows = len(series) - int(np.isnan(series.values[::-1]).all(axis=1).argmin())
    return max(1, rows - max(math.ceil(share * rows), min(2 * horizon, rows // 4)))


def _following(train: list[Series], validation: list[Series]) -> list[tuple[Series, int]]:
    """Each validation series behind the training rows that it follows, and their number."""
    by_name, joined = {each.name: each for each in train}, []
    for each in validation:
        before = by_name.get(each.name)
        if len(train) == len(validation) == 1 and not each.has_id:
            before = train[0]
        if before and (whole := before.continued_by(each)):
            joined.append((whole, len(before)))
        else:
            joined.append((each, 0))
    return joined


def _require_length(train: list[Series], preprocessor: Forecasting) -> None:
    longest = max(map(len, train))
    if longest < max(preprocessor.horizon + 2, 4):
        raise InputError(
            f"The longest series has {longest} rows to train on, once its end is held out, and a "
            f"horizon of {preprocessor.horizon} needs {max(preprocessor.horizon + 2, 4)}. Give "
            "more rows, or lower the option horizon. An array is read as (steps, variables)."
        )
    if preprocessor.lookback > max(100 * longest, 10_000):
        raise InputError(
            f"The lookback is {preprocessor.lookback:,} steps, and the longest series has "
            f"{longest:,}. Lower the option lookback."
        )
