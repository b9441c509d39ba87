"""Reads time series from tables, frames and arrays, and puts their rows on a grid of steps."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from seqkit.data.notices import report, warn
from seqkit.data.reading.files import is_hidden
from seqkit.data.reading.numbers import looks_numeric
from seqkit.data.reading.options import FileOptions
from seqkit.data.reading.tables import Grid, Table, is_table, typed_table
from seqkit.data.reading.times import Times
from seqkit.data.reading.values import is_frame
from seqkit.data.timeseries.clock import Clock
from seqkit.data.timeseries.headers import read_measurements
from seqkit.data.timeseries.layout import Layout
from seqkit.data.timeseries.measurements import as_table, measure
from seqkit.data.timeseries.zones import with_clock_changes
from seqkit.errors import InputError


@dataclass(frozen=True)
class Series:
    """One series, oldest row first. A gap takes no memory: it is a jump in `positions`.

    Attributes:
        name: Its id, or else the name of its file or its number.
        has_id: Whether the name came from a column.
        values: `(rows, variables)`, NaN where a cell is empty.
        positions: The step of each row.
    """

    name: str
    has_id: bool
    times: Times
    values: np.ndarray
    clock: Clock = field(default_factory=lambda: Clock(1, False))
    positions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        positions = self.positions[rows] if len(self.positions) else self.positions
        return replace(self, times=self.times[rows], values=self.values[rows], positions=positions)

    def joined(self, *later: Series) -> Self:
        """The rows of all, not yet on a grid. Row numbers count on."""
        parts: list[Series] = [self, *later]
        if any(part.times.kind != self.times.kind for part in parts):
            raise InputError(
                f"The tables that hold the series {self.name!r} write its times in different ways, "
                "such as with and without offsets from UTC. Write them all in one way."
            )
        values = np.concatenate([part.values for part in parts])
        times = Times.joined([part.times for part in parts])
        if times.kind == "row":
            times = Times.of(np.arange(len(values)), "row")
        return replace(self, times=times, values=values, positions=self.positions[:0])

    def continued_by(self, later: Series) -> Self | None:
        """This series and then the new rows of `later`, or None if that is another series."""
        if self.times.kind != later.times.kind:
            return None
        start = self.positions[-1] + 1
        if self.times.kind != "row":
            mine, theirs = self.times.stated, later.times.stated
            _, here, there = np.intersect1d(mine, theirs, return_indices=True)
            same = np.allclose(self.values[here], later.values[there], 1e-6, 0, equal_nan=True)
            later = later[theirs > mine[-1]]
            if not len(later) or not same:
                return None
            ends = Times.joined([self.times[-1:], later.times[:1]])
            ends = ends if ends.kind == "aware" else Times.of(ends.local, ends.kind)
            start += max(0, self.clock.positions(ends)[1] - 1)
        positions = np.r_[self.positions, later.positions - later.positions[0] + start]
        return replace(self.joined(later), positions=positions)

    def written(self, times: Times) -> list[Any]:
        return times.written(self.clock.whole_days)


@dataclass(frozen=True)
class SeriesReader:
    """Reads series from any supported source. Training fills in the fields after `step`."""

    layout: Layout = field(default_factory=Layout)
    step: str | None = None
    variables: list[str] | None = None
    clock: Clock | None = None
    mark: str | None = None

    def for_files(self, config: FileOptions | None = None) -> Self:
        return replace(self, layout=self.layout.for_files(config))

    def read(self, *data: Any) -> list[Series]:
        return self.learn(*data)[1]

    def learn(self, *data: Any) -> tuple[Self, list[Series]]:
        """The series, and a reader that holds later data to their variables, step and spelling."""
        reader, parts = self._collect(data)
        if len({part.times.dated for part in parts}) > 1:
            raise InputError("Some of the series have dates and some do not. Give them all dates.")
        parts = [self._sorted(part) for part in parts]
        clock = self._find_clock(parts)
        series = [self._placed(part, clock) for part in parts]
        _report(series, reader.variables or [], self.clock is None and self.step is None)
        return replace(reader, clock=self.clock or clock), series

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layout, clock = Layout(**config["layout"]), Clock(**config["clock"])
        return replace(cls(**config), layout=layout, clock=clock)

    def _collect(self, data: tuple[Any, ...]) -> tuple[Self, list[Series]]:
        reader, by_id, alone = self, dict[str, list[Series]](), list[Series]()
        tables = [table for source in data for table in _tables(source, self.layout)]
        stems = [Path(name).name.split(".")[0] if name else "" for name, _ in tables]
        for number, (path, cells) in enumerate(tables):
            source = path or ("the data" if len(tables) == 1 else f"input {number + 1}")
            table = measure(cells, source, reader.layout, reader.variables, reader.mark)
            mark = reader.mark or table.mark
            reader = replace(reader, layout=table.layout, variables=table.variables, mark=mark)
            name = stems[number] if len(set(stems)) == len(stems) else path
            whole = Series(name or str(number), False, table.times, table.values)
            if table.ids is None:
                alone.append(whole)
                continue
            import pandas as pd

            for key, rows in pd.Series(table.ids).groupby(table.ids, sort=False).indices.items():
                by_id.setdefault(key, []).append(replace(whole[rows], name=key, has_id=True))
        if not by_id and not alone:
            raise InputError("There is no series in the data. Give a table, a frame or an array.")
        return reader, [*(Series.joined(*parts) for parts in by_id.values()), *_chained(alone)]

    def _sorted(self, series: Series) -> Series:
        where = f"The series {series.name!r}"
        times = with_clock_changes(series.times, self.layout.timezone, where)
        return replace(series, times=times)[np.argsort(times.absolute, kind="stable")]

    def _find_clock(self, parts: list[Series]) -> Clock:
        times = [part.times for part in parts]
        if all(each.kind == "row" for each in times):
            return Clock(1, False)
        if self.clock and self.clock.dated == times[0].dated:
            return self.clock
        return Clock.parse(self.step, times[0].dated) if self.step else Clock.infer(times)

    def _placed(self, series: Series, clock: Clock) -> Series:
        """Gives each row its step, and settles rows that share one."""
        series, where = replace(series, clock=clock), f"The series {series.name!r}"
        merge = self.layout.duplicates
        if clock.days_off and (off := clock.off_days(series.times)).any():
            raise InputError(
                f"{where} has a row at {series.written(series.times[off])[0]}, and the steps leave "
                f"out {' and '.join(clock.days_off)}. Remove such rows, or train with step=1d."
            )
        steps = np.diff(np.unique(series.times.absolute)) / clock.step
        even = len(steps) > 7 and np.mean(steps < 1.2 * steps.min()) > 0.7
        if even and steps.min() > 1.7 and not self.step:
            raise InputError(
                f"{where} has steps of {Clock.infer([series.times])}, and the model's are {clock}. "
                "Train a model for each step, or set the option step to the longer one and "
                "duplicates to mean or sum."
            )
        if len(steps) and merge != "refuse" and self._gathers(steps):
            series = replace(series, times=clock.floored(series.times))
        series = replace(series, positions=clock.positions(series.times))
        again = np.r_[False, np.diff(series.positions) == 0]
        if not again.any():
            return series
        if merge == "refuse":
            shown = list(dict.fromkeys(series.written(series.times[again][:1000])))[:5]
            raise InputError(
                f"{where} has duplicate times: {again.sum():,} of its rows fall on the same step "
                f"of {clock} as another, at {', '.join(map(str, shown))}. Set the option "
                "duplicates to mean, sum, first or last. If they belong to different series, set "
                "series_column; if the clocks went back, timezone; for a longer step, step too."
            )
        import pandas as pd

        groups = pd.DataFrame(series.values).groupby(series.positions)
        merged = groups.sum(min_count=1) if merge == "sum" else groups.agg(merge)
        return replace(series[~again], values=merged.to_numpy(float))

    def _gathers(self, steps: np.ndarray) -> bool:
        """Whether rows this many steps apart are finer than the grid, or events that keep none."""
        scattered = np.mean(np.abs(steps - np.rint(steps)) > 0.25) > 0.3
        return bool(np.median(steps) < 0.7 or (self.step and scattered))


def _tables(source: Any, layout: Layout) -> Iterator[tuple[str, Table | np.ndarray]]:
    """The path if any, and the cells, of each table in `source`."""
    # Whoever has made one of its objects has imported it.
    pandas = sys.modules.get("pandas")
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        files = [path]
        if os.path.isdir(path):
            shown = sorted(file for file in path.iterdir() if not is_hidden(file.name))
            files = list(filter(is_table, shown))
            others = [str(f) for f in shown if not is_table(f) and f.stem.upper() != "README"]
            report(others if files else [], "Left out, since their names are not those of tables")
        if not files:
            raise InputError(f"The folder {path} has no tables, such as CSV files. Give a table.")
        for file in files:
            typed = typed_table(file, layout)
            yield str(file), typed or read_measurements(partial(Grid.of_file, file), layout)
    elif is_frame(source):
        yield "", Table.of(source)
    elif pandas and isinstance(source, pandas.Series):
        yield "", as_table(source)
    elif hasattr(source, "__array__") and np.ndim(source) in (1, 2):
        masked = isinstance(source, np.ma.MaskedArray)
        yield "", as_table(source) if masked else np.asarray(source)
    elif (
        isinstance(source, Iterable)
        and not isinstance(source, bytes)
        and getattr(source, "ndim", 3) == 3
    ):
        yield from _listed(list(source), layout)
    else:
        raise InputError(
            "Series must be table files, data frames, arrays of (steps,), (steps, variables) or "
            f"(series, steps, variables), or a list of these; got {source!r:.60}."
        )


def _listed(items: list[Any], layout: Layout) -> Iterator[tuple[str, Table | np.ndarray]]:
    """A list holds the lines of a table, its rows, or several sources."""

    def is_cell(item: Any) -> bool:
        return isinstance(item, str) or not isinstance(item, Iterable | os.PathLike)

    def is_row(item: Any) -> bool:
        if isinstance(item, Mapping):
            return all(map(is_cell, item.values()))
        fits = isinstance(item, list | tuple) and len(item) == len(items[0]) < len(items)
        return fits and all(map(is_cell, item))

    if not items:
        return
    if all(isinstance(item, str) for item in items):
        lines = any(looks_numeric(item) or re.search(r"[,;\t]", item) for item in items)
        if lines and not os.path.exists(items[0]):
            read = partial(Grid.of_text, ["\n".join(items)], "the lines")
            yield "", read_measurements(read, layout)
            return
    elif all(map(is_cell, items)) or all(map(is_row, items)):
        rows = [item if isinstance(item, list | tuple) else [item] for item in items]
        are_numbers = all(
            type(cell) is int or isinstance(cell, float) for row in rows for cell in row
        )
        yield "", np.array(items) if are_numbers else as_table(items)
        return
    for item in items:
        yield from _tables(item, layout)


def _chained(parts: list[Series]) -> list[Series]:
    """Tables without ids are one series if each begins where another ends."""
    if len(parts) < 2 or any(part.times.kind != parts[0].times.kind for part in parts):
        return parts
    ordered = sorted(parts, key=lambda part: part.times.stated.min())
    for before, after in pairwise(ordered):
        steps = np.diff(np.unique(before.times.stated))
        gap = after.times.stated.min() - before.times.stated.max()
        if not (len(steps) and 0 < gap <= 4 * np.median(steps)):
            return parts
    return [Series.joined(*ordered)]


def _report(series: Sequence[Series], variables: list[str], inferred: bool) -> None:
    """Warns once for each kind of irregularity."""
    clock = series[0].clock
    if clock.days_off and inferred:
        warn(
            f"No row falls on a {' or '.join(clock.days_off)}, so a step is one business day. To "
            "treat those days as gaps and mask them, set the option step to 1d."
        )
    for each in series:
        if each.times.kind == "local" and (moves := np.diff(each.times.offset) != 0).any():
            when = each.written(each.times[1:][moves])[0]
            warn(f"Took {when} in {each.name!r} for a clock change, as in {each.times.zone}.")
            break
    missing = [np.diff(each.positions) - 1 for each in series]
    apart = np.concatenate([np.diff(each.times.absolute) / clock.step for each in series])
    if uneven := np.count_nonzero(np.abs(apart - np.rint(apart)) > 0.1):
        warn(f"{uneven:,} times are unevenly spaced. Each goes to the nearest step of {clock}.")
    if gaps := sum(np.count_nonzero(steps) for steps in missing):
        each, steps = max(
            zip(series, missing, strict=True), key=lambda pair: pair[1].max(initial=0)
        )
        [after] = each.written(each.times[[steps.argmax()]])
        warn(
            f"The data has {gaps:,} gap{'s' if gaps > 1 else ''}, of {sum(map(np.sum, missing)):,} "
            f"missing steps of {clock} in all. The longest, of {steps.max():,}, follows {after} "
            f"in {each.name!r}. Missing steps are masked."
        )
    empty = np.sum([np.isnan(each.values).sum(axis=0) for each in series], axis=0)
    if empty.any():
        counts = {name: int(count) for name, count in zip(variables, empty, strict=True) if count}
        warn(f"Empty cells are masked. Their number in each column is {counts!s:.200}.")
