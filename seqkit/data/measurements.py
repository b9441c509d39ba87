"""Finds the times, series ids and values among the columns of one table."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data import times as timing
from seqkit.data.headers import is_data, is_header
from seqkit.data.numbers import as_text, looks_numeric, read_numbers
from seqkit.data.tables import Column, read_measurements
from seqkit.data.times import Times
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_TIME_NAMES = ("timestamp", "datetime", "date", "ds", "time", "time_s", "unix_time", "time_idx")
_STEP_NAMES = ("t", "step", "time_step", "period", "epoch", "unix", "ts", "seconds", "index")
_CALENDAR_NAMES = ("year", "quarter", "month", "week", "day", "hour", "minute")
_ID_NAMES = ("series", "series_id", "unique_id", "id", "item_id", "store_id", "sensor_id")
# These may also be measurements or remarks, so they count only where they tell series apart.
_GROUP_NAMES = ["store", "item", "sku", "product", "sensor", "station", "device", "host", "symbol"]
_GROUP_NAMES += ["ticker", "name", "city", "country", "region", "location", "level_0"]
_DOTTED_DATE = r"\d\d?\. ?\d\d?\. ?\d\d(\d\d)?|\d{4}\.\d\d?\.\d\d?"
_SUMMARY = r"(grand |sub-?)?(totals?|sum|summe|gesamt|average|avg|mean|min|max)(\W.*)?"


class DataWarning(UserWarning):
    """Something in the data that was handled, and that its owner should know about."""


@dataclass(frozen=True)
class Layout:
    """The options that say how a table is laid out and spelt."""

    time_column: str | None = None
    series_column: str | None = None
    value_columns: str | None = None
    day_first: bool | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Measurements:
    """A table's rows in their own order. `ids` is None if it holds one unnamed series."""

    times: Times
    ids: np.ndarray | None
    variables: list[str]
    values: np.ndarray
    layout: Layout


def read_file(path: Path) -> tuple[pd.DataFrame, str]:
    """A file's cells as text, and their separator. A column without a name is called ""."""
    import pandas as pd

    time = Column("time_column", _TIME_NAMES)
    header, rows, separator = read_measurements(path, time, is_data, is_header)
    names = [(name or "").strip() for name in header]
    return pd.DataFrame([row[: len(names)] for row in rows], None, names, object), separator


def measure(
    frame: pd.DataFrame, separator: str, source: str, layout: Layout, wanted: list[str] | None
) -> Measurements:
    """Reads a table. `wanted` are the variables of a trained model, and None before training."""
    frame = frame.reset_index(drop=True)
    names = [str(name) for name in frame.columns]
    frame.columns = range(len(names))
    time_at = _find_time(frame, names, layout, source)
    if not (wanted or layout.value_columns or any(names[at] for at in time_at)):
        _refuse_times_across(names, source)
    frame = _without_summaries(frame, time_at, source)
    if frame.empty or frame.isna().all(axis=None):
        raise InputError(f"{source} has no rows of data. Add some below its header.")
    times, day_first = _read_times(frame, names, time_at, layout, separator, source)
    id_at = _find_ids(frame, names, time_at, times, layout, wanted is None, source)
    chosen = _find_all(layout.value_columns, "value_columns", names, source) if not wanted else []
    aside = {*time_at, *id_at}
    if any(names):
        labels = [at for name in (*_ID_NAMES, *_CALENDAR_NAMES) for at in _named(name, names)]
        aside |= {at for at, name in enumerate(names) if re.fullmatch(r"|Unnamed: 0", name)}
        aside |= set(labels) if set(frame) - aside - set(labels) else set()
    known = [at for name in wanted or [] for at in _named(name, names) if at not in time_at]
    places = chosen or [at for at in frame if at not in aside or at in known]
    columns = [frame[at].rename(names[at]) for at in places]
    mark = {"point": ".", "comma": ",", None: None}[layout.decimal]
    numbers, wrong, mark = read_numbers(columns, mark, separator, source)

    numeric = [n for n, values in enumerate(numbers) if (~np.isnan(values)).sum() > wrong[n].sum()]
    found = [names[at] or str(n) for n, at in enumerate(places)]
    if wanted:
        kept = _match(wanted, found, numeric, source)
    else:
        kept = list(range(len(places))) if chosen else numeric
        _check_variables(found, kept, numeric, names, source)
    values = np.stack([numbers[n] for n in kept], axis=1)
    # Remarks and rows of units have neither a time nor a number.
    rows = ~np.isnan(times.local)
    if not time_at and separator:
        rows = ~np.all([wrong[n] for n in kept[:1]] + [np.isnan(values).all(axis=1)], axis=0)
        rows |= np.maximum.accumulate(rows) & np.maximum.accumulate(rows[::-1])[::-1]
    if (lost := ~rows & ~np.isnan(values).all(axis=1)).any() or not rows.any():
        cell = " ".join(as_text(frame[at]).iloc[lost.argmax()] for at in time_at)
        raise InputError(
            f"Row {frame.index[lost.argmax()] + 1} of {source} has no time that can be "
            f"read: {cell!r:.60}. Write it as 2024-01-31 14:30, remove the row, or choose another "
            "column with the option time_column."
        )
    for n in kept:
        if (bad := rows & (wrong[n] | np.isinf(numbers[n]))).any():
            raise InputError(
                f"Row {frame.index[bad.argmax()] + 1} of {source} has "
                f"{str(columns[n].iloc[bad.argmax()])!r:.60} in the column {found[n]!r}, which "
                "must hold finite numbers. Correct the cell or empty it, or leave the column out "
                "with the option value_columns."
            )
    ids = _read_ids(frame[rows], id_at, source)
    decimal = layout.decimal or {".": "point", ",": "comma", None: None}[mark]
    layout = replace(layout, day_first=day_first, decimal=decimal)
    variables = wanted or [found[n] for n in kept]
    return Measurements(times[rows], ids, variables, values[rows], layout)


def _refuse_times_across(names: list[str], source: str) -> None:
    """A table with a row for each series would be read as a few steps of many variables."""
    dated = [name for name in names if timing.looks_dated(name)]
    if len(dated) > max(2, len(names) / 2):
        raise InputError(
            f"{source} has a column for each time, such as {dated[0]!r}, and it needs a row for "
            "each. Transpose it, or melt it into the columns series, time and value. If these are "
            "variables after all, list them in the option value_columns."
        )


def _named(name: str, names: list[str]) -> list[int]:
    return Column("", (), name).matches(names) if re.search(r"[^\W_]", name) else []


def _find_all(chosen: str | None, option: str, names: list[str], source: str) -> list[int]:
    """The places of the columns that an option lists, with commas between them."""
    parts = [] if not chosen else [chosen] if chosen in names else chosen.split(",")
    return [Column(option, (), part.strip()).find(names, source) for part in parts]


def _share(column: pd.Series, test: Any) -> float:
    """The share of a column's first cells that pass a test."""
    cells = [cell for cell in as_text(column.dropna().iloc[:50]) if cell]
    return sum(bool(test(cell)) for cell in cells) / max(1, len(cells))


def _find_time(frame: pd.DataFrame, names: list[str], layout: Layout, source: str) -> list[int]:
    """The columns that hold the time: one, a date and a time of day, or year, month and so on."""
    if layout.time_column and names != [""] * len(names):
        return _find_all(layout.time_column, "time_column", names, source)
    named = [at for name in _TIME_NAMES for at in _named(name, names)]
    dated = [
        at
        for at in frame
        if _share(frame[at], lambda cell: timing.looks_dated(cell) and not _is_number(cell)) > 0.5
    ]
    of_day = [at for at in frame if _share(frame[at], re.compile(r"\d\d?:\d\d").match) > 0.5]
    if found := [at for at in named if at not in of_day] + dated:
        first = frame[found[0]]
        if not _share(first, re.compile(r":(?!00(:00)?$)|[1-9]0?:").search):
            within = [at for at in of_day if at in named]
            if first.duplicated().any():
                within += of_day + _named("hour", names)
            return [found[0], *within[:1]]
        return found[:1]
    parts = {name: at for name in _CALENDAR_NAMES for at in _named(name, names)}
    if "year" in parts and "month" in parts:
        return [at for name, at in parts.items() if name not in ("quarter", "week")]
    if "year" in parts:
        return [parts["year"], *[parts[name] for name in ("quarter", "week") if name in parts][:1]]
    steps = [at for name in _STEP_NAMES for at in _named(name, names)]
    # One called T may be a temperature, and one called "day" a count of something.
    for at in [*steps, *parts.values(), *([0] if names[:1] in ([""], ["Unnamed: 0"]) else [])]:
        if len(names) > 1 and _counts_steps(frame[at]):
            return [at]
    return of_day[:1]


def _is_number(cell: str) -> bool:
    return looks_numeric(cell) and not re.fullmatch(_DOTTED_DATE, cell)


def _counts_steps(column: pd.Series) -> bool:
    """Whether the column's distinct numbers are evenly spaced, and mostly in order."""
    import pandas as pd

    numbers = pd.to_numeric(column, errors="coerce").dropna().to_numpy(float)
    steps, moves = np.diff(np.unique(numbers)), np.sign(np.diff(pd.unique(numbers)))
    if not len(steps):
        return False
    even = np.isclose(steps, np.median(steps)).mean() > 0.6
    return bool(abs(moves.mean()) > 0.9 or (even and len(steps) + 1 == len(numbers)))


def _without_summaries(frame: pd.DataFrame, time_at: list[int], source: str) -> pd.DataFrame:
    """Drops rows such as "Total", whose label stands in place of a time or beside an empty one."""
    texts = [at for at in frame if frame[at].dtype.kind == "O"]
    if time_at and time_at[0] not in texts:
        unsure = frame[frame[time_at[0]].isna()]
    elif time_at:
        unsure = frame[as_text(frame[time_at[0]]).str.fullmatch(f"|{_SUMMARY}", case=False)]
    else:
        unsure = frame.iloc[-5:]
    summary = np.zeros(len(unsure), bool)
    for at in texts:
        summary |= as_text(unsure[at]).str.fullmatch(_SUMMARY, case=False).to_numpy(bool)
    if summary.any():
        warn(f"Left out {summary.sum():,} of the rows of {source} as totals.")
    return frame.drop(unsure.index[summary])


def _read_times(
    frame: pd.DataFrame,
    names: list[str],
    at: list[int],
    layout: Layout,
    separator: str,
    source: str,
) -> tuple[Times, bool | None]:
    if not at:
        if any(names) and separator:
            warn(
                f"{source} has no column of times, so its rows are taken as consecutive steps. "
                "If it has one, name it with the option time_column."
            )
        return Times.of(np.arange(len(frame)), "row"), layout.day_first
    column = frame[at[0]].rename(names[at[0]])
    if len(at) > 1:
        column = _joined([as_text(frame[n]) for n in at], [names[n].lower() for n in at])
    elif column.dtype.kind in "fiu" or _share(column, _is_number) > 0.5:
        mark = {"comma": ",", "point": "."}.get(layout.decimal or "")
        [numbers], _, _ = read_numbers([column], mark, separator, source)
        return _from_named_numbers(numbers, names[at[0]], source), layout.day_first
    elif column.dtype.kind == "m":
        return Times.of(column.dt.total_seconds().to_numpy(), "number"), layout.day_first
    times, day_first = timing.from_dates(column, layout.day_first, source)
    return times, layout.day_first if day_first is None else day_first


def _from_named_numbers(numbers: np.ndarray, name: str, source: str) -> Times:
    """Some numbers are dates only if the name of their column says so."""
    if "week" in name.lower() and (weeks := timing.from_weeks(numbers)):
        return weeks
    dated = re.search(r"(?<![a-z])(dat(e|um)|(ds|day|week|month)$)", name.lower())
    if dated and (days := timing.from_serial_days(numbers)):
        warn(f"Read the column {name!r} of {source} as a spreadsheet's dates: 45292 is 2024-01-01.")
        return days
    return timing.from_numbers(numbers)


def _joined(parts: list[pd.Series], names: list[str]) -> pd.Series:
    """One text for a time that is spread over several columns."""
    first, *rest = (part.str.replace(r"\.0$", "", regex=True) for part in parts)
    if not _named("year", names):
        hours = rest[0].str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
        return first.str.replace(r"[ T]00:00:00$", "", regex=True) + " " + hours
    if _named("quarter", names):
        return first + "Q" + rest[0].str.lstrip("Qq")
    if _named("week", names):
        return first + "W" + rest[0].str.zfill(2)
    fields = [part.str.zfill(2) for part in rest] + ["01", "00", "00"][len(rest) - 1 :]
    month, day, hour, minute = fields
    return first + "-" + month + "-" + day + " " + hour + ":" + minute


def _find_ids(
    frame: pd.DataFrame,
    names: list[str],
    time_at: list[int],
    times: Times,
    layout: Layout,
    training: bool,
    source: str,
) -> list[int]:
    if layout.series_column:
        # A trained model also takes one series without its id.
        absent = not training and not _named(layout.series_column.split(",")[0], names)
        return [] if absent else _find_all(layout.series_column, "series_column", names, source)
    repeats = len(np.unique(times.local)) < 0.8 * len(times)

    def is_id(name: str, at: int) -> bool:
        if not (count := frame[at].nunique()):
            return False
        if name in _ID_NAMES:
            return count == 1 or count < len(frame) * 0.8
        return repeats or count == 1

    found = [
        at for name in (*_ID_NAMES, *_GROUP_NAMES) for at in _named(name, names) if is_id(name, at)
    ]
    return found if set(frame) - {*found, *time_at} else []


def _read_ids(frame: pd.DataFrame, at: list[int], source: str) -> np.ndarray | None:
    if not at:
        return None
    parts = [as_text(frame[place]).str.replace(r"^(\d+)\.0$", r"\1", regex=True) for place in at]
    ids = parts[0].str.cat(parts[1:], sep="/") if parts[1:] else parts[0]
    if (ids == "").any():
        raise InputError(
            f"Row {(ids == '').idxmax() + 1} of {source} has no series id. Fill it in or remove it."
        )
    return ids.str.normalize("NFC").to_numpy(object)


def _match(wanted: list[str], found: list[str], numeric: list[int], source: str) -> list[int]:
    """The column for each variable: by name, or else by order where names say nothing."""
    places = [
        _named(name, found) or [n for n, f in enumerate(found) if f == name] for name in wanted
    ]
    if all(len(at) == 1 for at in places):
        return [at[0] for at in places]
    unnamed = any(names == [str(n) for n in range(len(names))] for names in (wanted, found))
    if len(numeric) == len(wanted) and (unnamed or len(wanted) == 1):
        return numeric
    raise InputError(
        f"{source} must have one column for each of the variables {wanted!s:.200}; its columns of "
        f"numbers are {[found[n] for n in numeric]!s:.200}. An array is (steps, variables)."
    )


def _check_variables(
    found: list[str], kept: list[int], numeric: list[int], names: list[str], source: str
) -> None:
    variables = [found[n] for n in kept]
    if not kept or set(kept) - set(numeric):
        raise InputError(
            f"{source} has no column of numbers to forecast among {variables or names!s:.200}. "
            "It needs a column of times and one or more of values."
        )
    if len(set(variables)) < len(variables):
        raise InputError(f"{source} repeats a name among {variables!s:.200}. Rename a column.")
    if left := [name for n, name in enumerate(found) if n not in kept]:
        warn(f"Left out the columns {left!s:.200} of {source}, which do not hold numbers.")


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)
