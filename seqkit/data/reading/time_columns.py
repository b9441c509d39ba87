"""Finds and reads the columns of a table that hold its times."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from seqkit.data.notices import warn
from seqkit.data.reading import times as timing
from seqkit.data.reading.cells import as_text, share_of
from seqkit.data.reading.columns import find_all, places_of
from seqkit.data.reading.numbers import looks_numeric, read_numbers
from seqkit.data.reading.tables import Table
from seqkit.data.reading.times import Times
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TIME_NAMES = ("timestamp", "datetime", "date", "ds", "time", "time_s", "unix_time", "time_idx")
_STEP_NAMES = ("t", "step", "time_step", "period", "epoch", "unix", "ts", "seconds", "index")
CALENDAR_NAMES = ("year", "quarter", "month", "week", "day", "hour", "minute")
_DOTTED_DATE = r"\d\d?\. ?\d\d?\. ?\d\d(\d\d)?|\d{4}\.\d\d?\.\d\d?"
_DOTTED_MONTH = r"(0[1-9]|1[0-2])\.(19|20)\d\d"


def find_time(table: Table, chosen: str | None) -> list[int]:
    """The columns that hold the time: one, a date and a time of day, or year, month and so on."""
    frame, names = table.cells, table.names
    if chosen and any(names):
        return find_all(chosen, "time_column", names, table.source)
    named = [at for name in TIME_NAMES for at in places_of(name, names)]
    dated = [
        at
        for at in frame
        if share_of(frame[at], lambda cell: timing.looks_dated(cell) and not _is_number(cell)) > 0.5
    ]
    of_day = [at for at in frame if share_of(frame[at], timing.OF_DAY.match) > 0.5]
    if found := [at for at in named if at not in of_day] + dated:
        first = frame[found[0]]
        if not share_of(first, re.compile(r":(?!00(:00)?$)|[1-9]0?:").search):
            within = [at for at in of_day if at in named]
            if first.duplicated().any():
                within += of_day + places_of("hour", names)
            return [found[0], *within[:1]]
        return found[:1]
    parts = {name: at for name in CALENDAR_NAMES for at in places_of(name, names)}
    if "year" in parts and "month" in parts:
        return [at for name, at in parts.items() if name not in ("quarter", "week")]
    if "year" in parts:
        return [parts["year"], *[parts[name] for name in ("quarter", "week") if name in parts][:1]]
    steps = [at for name in _STEP_NAMES for at in places_of(name, names)]
    # One called T may be a temperature, and one called "day" a count of something.
    for at in [*steps, *parts.values(), *([0] if names[:1] in ([""], ["Unnamed: 0"]) else [])]:
        if len(names) > 1 and _counts_steps(frame[at]):
            return [at]
    return of_day[:1]


def read_times(
    table: Table, at: list[int], day_first: bool | None, decimal: str | None
) -> tuple[Times, bool | None]:
    """The times in the columns `at`, and whether the day comes first, if that is known by now."""
    frame, names, source = table.cells, table.names, table.source
    column = frame[at[0]].infer_objects().rename(names[at[0]])
    if len(at) > 1:
        column = _joined([as_text(frame[n]) for n in at], [names[n].lower() for n in at])
    elif column.dtype.kind in "fiu" or share_of(column, _is_number) > 0.5:
        [numbers], _, _ = read_numbers([column], decimal, table.separator, source)
        return _from_named_numbers(numbers, names[at[0]], source), day_first
    elif column.dtype.kind == "m":
        return Times.of(column.dt.total_seconds().to_numpy(), "number"), day_first
    times, settled = timing.from_dates(column, day_first, source)
    return times, day_first if settled is None else settled


def _is_number(cell: str) -> bool:
    return looks_numeric(cell) and not re.fullmatch(f"{_DOTTED_DATE}|{_DOTTED_MONTH}", cell)


def _counts_steps(column: pd.Series) -> bool:
    """Whether the column's distinct numbers are evenly spaced, and mostly in order."""
    import pandas as pd

    numbers = pd.to_numeric(column, errors="coerce").dropna().to_numpy(float)
    steps, moves = np.diff(np.unique(numbers)), np.sign(np.diff(pd.unique(numbers)))
    if not len(steps):
        return False
    even = np.isclose(steps, np.median(steps)).mean() > 0.6
    return bool(abs(moves.mean()) > 0.9 or (even and len(steps) + 1 == len(numbers)))


def _from_named_numbers(numbers: np.ndarray, name: str, source: str) -> Times:
    """Some numbers are dates only if the name of their column says so."""
    if "week" in name.lower() and (weeks := timing.from_weeks(numbers)):
        return weeks
    dated = re.search(r"(?<![a-z])(dat(e|um)|(ds|day|week|month)$)", name.lower())
    if dated and (days := timing.from_serial_days(numbers)):
        warn(f"Read the column {name!r} of {source} as a spreadsheet's dates: 45292 is 2024-01-01.")
        return days
    times = timing.from_numbers(numbers)
    if dated and not times.dated and _spell_dates(known := numbers[np.isfinite(numbers)]):
        raise InputError(
            f"The column {name!r} of {source} seems to hold dates such as {known[0]:.10g}, which "
            "would be put in order as numbers. Write them as 2024-01-31. If they count steps, "
            "call the column step."
        )
    return times


def _spell_dates(numbers: np.ndarray) -> bool:
    """Whether all are like 31012024 and 240131, or end in a month as 31.01 and 2024.01 do."""
    if not (numbers % 1).any():
        return bool(len(numbers) and numbers.min() > 1e4 and 1e5 < numbers.max() < 32e6)
    return bool(np.isin(np.round(numbers % 1 * 100, 6), range(1, 13)).all())


def _joined(parts: list[pd.Series], names: list[str]) -> pd.Series:
    """One text for a time that is spread over several columns."""
    first, *rest = (part.str.removesuffix(".0") for part in parts)
    if not places_of("year", names):
        hours = rest[0].str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
        return first.str.replace(r"[ T]00:00:00$", "", regex=True) + " " + hours
    if places_of("quarter", names):
        return first + "Q" + rest[0].str.lstrip("Qq")
    if places_of("week", names):
        return first + "W" + rest[0].str.zfill(2)
    fields = [part.str.zfill(2) for part in rest] + ["01", "00", "00"][len(rest) - 1 :]
    month, day, hour, minute = fields
    return first + "-" + month + "-" + day + " " + hour + ":" + minute
