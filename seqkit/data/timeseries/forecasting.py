"""Everything between tables of series and their forecasts, except the network."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqkit.data.exported import Exported
from seqkit.data.notices import warn
from seqkit.data.preprocessor import Preprocessor, Run, reads_files
from seqkit.data.timeseries import anomalies as detection
from seqkit.data.timeseries import calls
from seqkit.data.timeseries.intervals import widening
from seqkit.data.timeseries.layout import Layout
from seqkit.data.timeseries.series import Series, SeriesReader
from seqkit.data.timeseries.windows import Windows, prepare, spread_of
from seqkit.errors import InputError
from seqkit.options import Options, option

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(Options):
    """What `predict` answers with."""

    horizon: int | None = option(None, "Steps to forecast, up to the model's.", at_least=1)
    anomalies: bool = option(False, "Answer with the unusual points in place of a forecast.")
    threshold: float | None = option(None, "The least score of an unusual point.", at_least=0)


@dataclass(frozen=True)
class Forecasting(Preprocessor):
    """For a network from the windows of `prepare` to quantiles `(batch, horizon, levels)`.

    Attributes:
        levels: The quantiles' levels, in order. 0.5 is among them.
        spreads: For each training series, the standard deviation of each variable.
        seen: For each series, the time and a checksum of the last row that `fit` was given.
    """

    kind = "forecasting"
    Options, Reading = ForecastOptions, Layout
    verbs = ("anomalies", "plot")

    reader: SeriesReader
    lookback: int
    horizon: int
    season: int
    levels: list[float]
    spreads: dict[str, list[float]]
    seen: dict[str, list[float]]

    @property
    def variables(self) -> list[str]:
        return self.reader.variables or []

    @property
    def median(self) -> int:
        return self.levels.index(0.5)

    @cached_property
    def spread_table(self) -> np.ndarray:
        """`spreads` by the series' number. The last row, number -1, is zeros for a new series."""
        return np.array([*self.spreads.values(), [0.0] * len(self.variables)])

    def reading(self, **options: Any) -> Self:
        layout = replace(self.reader.layout, **options)
        return replace(self, reader=replace(self.reader, layout=layout))

    def number(self, series: Series, among: int) -> int:
        """The place of `series` in `spreads`, or -1."""
        return self._numbers.get(self.known_as(series, among), -1)

    def known_as(self, series: Series, among: int) -> str:
        """The name that `series` had in training. A lone one needs no id to be recognized."""
        if among == len(self.spreads) == 1 and not series.has_id:
            return next(iter(self.spreads))
        return series.name

    def having_seen(self, train: Sequence[Series], given: Sequence[Series]) -> Self:
        """With the spreads of new training series, and the ends of all that `fit` was given."""
        spreads = {self.known_as(each, len(train)): spread_of(each).tolist() for each in train}
        updated = replace(self, spreads=spreads | self.spreads)
        seen = {
            updated.known_as(each, len(train)): [float(each.times.stated[-1]), _checksum(each, -1)]
            for each in given
        }
        return replace(updated, seen=self.seen | seen)

    def windows(self, series: Sequence[Series], ends: Sequence[np.ndarray]) -> Windows:
        """The windows that end at the rows `ends` of each series."""
        spreads = self.spread_table[[self.number(each, len(series)) for each in series]]
        return Windows(series, ends, spreads, self.lookback, self.horizon, self.season)

    def scored_ends(self, series: Series, context: int = 0) -> np.ndarray:
        """The rows after which a forecast is scored: those with a whole horizon ahead.

        The first `context` rows are only looked back into. Without any, a lookback is set aside.
        """
        at = series.positions - series.positions[0]
        last = at[-1] - self.horizon
        if context:
            first = at[context - 1]
        else:
            first = at[
                np.searchsorted(at, min(self.lookback - 1, max(last, at[-1] // 2)), "right") - 1
            ]
        has_target = np.r_[np.diff(at) <= self.horizon, False]
        usable = np.flatnonzero((at >= first) & has_target)
        whole = usable[at[usable] <= last]
        return whole if len(whole) else usable[:1]

    def scored_windows(self, *data: Any) -> Windows:
        """Those after the rows that `fit` was given, or all if there are none."""
        series = self.reader.read(*data)
        pairs = [(each, self._rows_given(each, len(series))) for each in series]
        if all(rows == len(each) for each, rows in pairs):
            warn("The data ends within the period that fit was given, so it may not be held out.")
            pairs = [(each, 0) for each in series]
        return self.windows_after(pairs)

    def windows_after(self, pairs: Sequence[tuple[Series, int]]) -> Windows:
        """The windows to score, for series and the context of each."""
        ends = [self.scored_ends(each, context) for each, context in pairs]
        return self.windows([each for each, _ in pairs], ends)

    def readings(self, windows: Windows, index: np.ndarray) -> tuple[np.ndarray, ...]:
        """Some windows' values, and the numbers of their variables and of their series."""
        owners, variable = windows.owner(index)
        series = [self.number(windows.series[at], len(windows.series)) for at in owners]
        return windows.past(index), variable, np.array(series, int)

    def forecast(self, run: Run, windows: Windows, index: np.ndarray) -> np.ndarray:
        """Quantiles `(windows, horizon, levels)` in the data's units. NaN without a history."""
        return self._quantiles(run, *self.readings(windows, index))

    def adapted(self, run: Run, windows: Windows) -> Callable[[np.ndarray], np.ndarray]:
        """`forecast` for these windows, with intervals that follow each one's recent errors."""
        given = [self._rows_given(each, len(windows.series)) for each in windows.series]
        nominal = self.levels[-1] - self.levels[0]
        factors = widening(partial(self.forecast, run), windows, given, nominal)

        def forecast(index: np.ndarray) -> np.ndarray:
            quantiles = self.forecast(run, windows, index)
            middle = quantiles[..., self.median, None]
            return middle + factors[index, None, None] * (quantiles - middle)

        return forecast

    @reads_files
    def predict(self, run: Run, inputs: Any, **options: Any) -> list[Record]:
        """A record for each series, variable and future time: the forecast and its quantiles."""
        return self._answer(run, inputs, options, baselines=False)

    @reads_files
    def describe(self, run: Run, inputs: Any, **options: Any) -> list[Record]:
        """Like `predict`, with the naive forecasts beside the model's."""
        return self._answer(run, inputs, options, baselines=True)

    def anomalies(self, run: Run, inputs: Any, **options: Any) -> list[Record]:
        """A record for each point that is unusual, given only the points before it."""
        return self.predict(run, inputs, **options | {"anomalies": True})

    @reads_files
    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        windows = self.scored_windows(*data)
        forecast = self.adapted(run, windows)
        return self.score(windows, ((index, forecast(index)) for index in windows.chunks()))

    def score(
        self, windows: Windows, parts: Iterator[tuple[np.ndarray, np.ndarray]]
    ) -> dict[str, float]:
        """The metrics of forecasts for some windows, and those of the naive forecasts."""
        # Only the metric may use a new series' own spread, since that includes its future.
        own = np.array([spread_of(each) for each in windows.series])
        spreads = np.where(windows.spreads > 0, windows.spreads, np.where(own > 0, own, 1))
        totals: dict[str, float] = defaultdict(float)
        points = scored = 0
        for index, quantiles in parts:
            targets = windows.targets(index)
            real = ~np.isnan(targets + quantiles[..., 0])
            spread = np.broadcast_to(spreads[windows.owner(index)][:, None], real.shape)[real]
            forecasts = {"": quantiles[..., self.median]}
            forecasts |= {f"{name}_": made for name, made in windows.baselines(index).items()}
            targets, quantiles = targets[real], quantiles[real]
            for prefix, forecast in forecasts.items():
                errors = forecast[real] - targets
                totals[f"{prefix}mse"] += np.square(errors).sum()
                totals[f"{prefix}mae"] += np.abs(errors).sum()
                totals[f"{prefix}mse_scaled"] += np.square(errors / spread).sum()
            misses = (targets[:, None] - quantiles) / spread[:, None]
            totals["pinball_scaled"] += pinball(misses, self.levels).sum()
            totals["coverage"] += np.sum((misses[:, 0] >= 0) & (misses[:, -1] <= 0))
            points, scored = points + int(real.sum()), scored + int(real.any(axis=1).sum())
        if not points:
            raise InputError(
                f"No value has another within the {self.horizon} steps before it, so there is "
                "nothing to score. Give a longer series."
            )
        scores = {name: float(total / points) for name, total in totals.items()}
        nominal = round(self.levels[-1] - self.levels[0], 9)
        return scores | {"coverage_nominal": nominal, "windows": scored}

    def plot(self, run: Run, inputs: Any, backtest: bool = False) -> Figure:
        """The forecast after each series, or with `backtest` the one for its last steps."""
        return self.draw(run, self.reader.read(inputs), backtest)

    def draw(self, run: Run, series: Sequence[Series], backtest: bool) -> Figure:
        """`plot`, for series that have been read."""
        from seqkit.data.timeseries.plot import MOST_PANELS, draw

        ends = [self.scored_ends(s)[-1:] if backtest else np.array([len(s) - 1]) for s in series]
        windows = self.windows(series, ends)
        if not len(windows):
            raise InputError("The series are too short for a backtest. Give more rows.")
        index = np.arange(min(len(windows), MOST_PANELS))
        return draw(windows, index, self.adapted(run, windows)(index), self.levels, self.variables)

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        rng, steps = np.random.default_rng(0), np.arange(self.lookback)
        wave = np.sin(2 * np.pi * steps / max(self.season, 2))
        noise = rng.standard_normal((3, self.lookback))
        walk, ramp = noise[1].cumsum() / self.lookback**0.5, steps / self.lookback
        past = np.stack([wave + noise[0] / 5, walk, wave + noise[2], ramp, 0 * wave])
        past[2, :-1][rng.random(self.lookback - 1) < 0.3] = np.nan
        variable = np.arange(len(past)) % len(self.variables)
        series = np.array([0, -1, 0, -1, 0])
        # Each is on its series' own scale, and is compared on a common one.
        spread = self.spread_table[series, variable, None]
        unit = np.where(spread > 0, spread, 1)
        given = past * unit, variable, series
        whole = streamed = self._quantiles(run, *given)
        if isinstance(run, Exported):
            streamed = calls.stepped(run, *given, steps=2)
        return {"predict": whole / unit[..., None], "step": streamed / unit[..., None]}

    def for_apps(self) -> dict[str, Any]:
        sizes = {"lookback": self.lookback, "horizon": self.horizon, "levels": self.levels}
        names = {"variables": self.variables, "series": list(self.spreads)}
        return sizes | names | {"step": str(self.reader.clock)}

    def get_config(self) -> dict[str, Any]:
        config = {field.name: getattr(self, field.name) for field in fields(self)}
        return config | {"reader": self.reader.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return replace(cls(**config), reader=SeriesReader.from_config(config["reader"]))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.spreads)}

    def _quantiles(
        self, run: Run, past: np.ndarray, variable: np.ndarray, series: np.ndarray
    ) -> np.ndarray:
        if isinstance(run, Exported):
            return calls.predicted(run, past, variable, series)
        batch = prepare(past, variable, self.spread_table[series, variable], self.season)
        return batch.restored(np.asarray(run(batch.inputs), float), self.median)

    def _rows_given(self, series: Series, among: int) -> int:
        """How many leading rows `fit` was given. To score those would flatter the model."""
        if (seen := self.seen.get(self.known_as(series, among))) is None:
            return 0
        rows = int(np.count_nonzero(series.times.stated <= seen[0]))
        # Row numbers and steps start anew in any table, so the values must match too.
        if not rows or not (series.times.dated or _checksum(series, rows - 1) == seen[1]):
            return 0
        return rows

    def _answer(
        self, run: Run, inputs: Any, given: dict[str, Any], baselines: bool
    ) -> list[Record]:
        options = ForecastOptions.create(given)
        if (count := options.horizon or self.horizon) > self.horizon:
            raise InputError(
                f"The model forecasts up to {self.horizon} steps; got horizon={count}. Train one "
                "with a longer horizon."
            )
        series = self.reader.read(inputs)
        if options.anomalies or options.threshold is not None:
            threshold = detection.THRESHOLD if options.threshold is None else options.threshold
            return self._unusual(run, series, threshold)
        windows = self.windows(series, [np.array([len(each) - 1]) for each in series])
        self._warn_of_short(series)
        times = [s.written(s.clock.future(s.times, s.positions, count)) for s in series]
        forecast, records, blank = self.adapted(run, windows), [], []
        for index in windows.chunks():
            quantiles = forecast(index)
            columns = {"forecast": quantiles[..., self.median]}
            columns |= {f"q{100 * q:g}": quantiles[..., at] for at, q in enumerate(self.levels)}
            columns |= windows.baselines(index) if baselines else {}
            table = np.stack(list(columns.values()), axis=-1)[:, :count]
            for rows, at, variable in zip(table, *windows.owner(index), strict=True):
                key = {"series": series[at].name, "variable": self.variables[variable]}
                if np.isnan(rows[0, 0]):
                    rows = np.full(rows.shape, None)
                    blank.append(tuple(key.values()))
                for time, row in zip(times[at], rows.tolist(), strict=True):
                    records.append(key | {"time": time} | dict(zip(columns, row, strict=True)))
        if blank:
            warn(f"No forecast for {blank!s:.200}: the last {self.lookback} steps hold no value.")
        return records

    def _warn_of_short(self, series: Sequence[Series]) -> None:
        spans = {each.name: int(each.positions[-1]) + 1 for each in series}
        if short := [name for name, span in spans.items() if span < self.lookback]:
            warn(
                f"The model looks back {self.lookback} steps, and {len(short):,} of the series "
                f"are shorter: {short[0]!r} has {spans[short[0]]}. The steps before are masked."
            )

    def _unusual(self, run: Run, series: Sequence[Series], threshold: float) -> list[Record]:
        ends = [np.flatnonzero(np.diff(each.positions) <= self.horizon) for each in series]
        windows = self.windows(series, ends)
        expected, errors = np.full((2, *windows.values.shape), np.nan)
        for index in windows.chunks():
            # Each row is forecast from the one before it, however many steps ago that was.
            row, variable = windows.ends[index // len(self.variables)] + 1, windows.owner(index)[1]
            ahead = np.arange(len(index)), windows.steps[row] - windows.steps[row - 1] - 1
            quantiles = self.forecast(run, windows, index)
            widths = quantiles[..., -1] - quantiles[..., 0]
            # After a gap, an error counts for as much less as the interval is wider.
            wider = widths[ahead] / np.where(widths[:, 0] > 0, widths[:, 0], np.inf)
            expected[row, variable] = quantiles[ahead][:, self.median]
            misses = windows.values[row, variable] - expected[row, variable]
            errors[row, variable] = np.abs(misses) / np.maximum(wider, 1)
        records = []
        for each, start in zip(series, windows.starts, strict=False):
            forecast, own = expected[start:], errors[start : start + len(each)]
            scores = detection.scores(own, each.positions, self.lookback, self.season)
            if np.isnan(scores).all():
                warn(f"The series {each.name!r} is too short to tell which points are unusual.")
            rows, variables = np.nonzero(scores >= threshold)
            records += [
                {
                    "series": each.name,
                    "variable": self.variables[variable],
                    "time": time,
                    "value": float(each.values[row, variable]),
                    "expected": float(forecast[row, variable]),
                    "score": float(scores[row, variable]),
                }
                for row, variable, time in zip(
                    rows, variables, each.written(each.times[rows]), strict=True
                )
            ]
        return records


def pinball(misses: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """The mean quantile loss, given the target minus each quantile along the last axis."""
    return (misses * (np.asarray(levels) - (misses < 0))).mean(axis=-1)


def _checksum(series: Series, row: int) -> int:
    return zlib.crc32(" ".join(f"{value:.5g}" for value in series.values[row]).encode())
