"""Reads one table's times, series ids and values."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.notices import left_out, warn
from seqkit.data.reading.cells import SUMMARY, as_ids, as_text
from seqkit.data.reading.columns import find_all, places_of
from seqkit.data.reading.numbers import fit, read_numbers
from seqkit.data.reading.tables import Table
from seqkit.data.reading.time_columns import CALENDAR_NAMES, find_time, read_times
from seqkit.data.reading.times import Times, looks_dated
from seqkit.data.timeseries.layout import Layout
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_ID_NAMES = ("series", "series_id", "unique_id", "id", "item_id", "store_id", "sensor_id")
# These may also be measurements or remarks, so they count only where they tell series apart.
_GROUP_NAMES = ["store", "item", "sku", "product", "sensor", "station", "device", "host", "symbol"]
_GROUP_NAMES += ["ticker", "name", "city", "country", "region", "location", "level_0"]
_COUNTED = re.compile(r"(d|day|w|week|month|step)[ _]?\d+", re.IGNORECASE)
_MARKS = {"point": ".", "comma": ",", None: None}


@dataclass(frozen=True)
class Measurements:
    """A table's rows in their own order. `ids` is None if it holds one unnamed series."""

    times: Times
    ids: np.ndarray | None
    variables: list[str]
    values: np.ndarray
    layout: Layout
    mark: str | None = None


def as_table(values: Any) -> Table:
    """An array, rows or a pandas series."""
    import pandas as pd

    return Table.of(pd.DataFrame(values))


def measure(
    table: Table | np.ndarray,
    source: str,
    layout: Layout,
    wanted: list[str] | None,
    mark: str | None,
) -> Measurements:
    """Reads a table. `wanted` are the variables of a trained model, and None before training.

    `mark` is the decimal mark that earlier tables proved.
    """
    if isinstance(table, np.ndarray):
        if wanted and (plain := _plain_array(table, source, layout, wanted)):
            return plain
        table = as_table(table)
    table = replace(table, cells=table.cells.infer_objects(), source=source)
    names, separator = table.names, table.separator
    # A decimal comma that was seen elsewhere must not make 1.234 a thousand between commas.
    decimal = _MARKS[layout.decimal] or (None if mark == separator else mark)
    time_at = find_time(table, layout.time_column)
    if not (wanted or layout.value_columns or any(names[at] for at in time_at)):
        _refuse_times_across(names, source)
    frame = _without_summaries(table.cells, time_at, source)
    if frame.empty or frame.isna().all(axis=None):
        raise InputError(f"{source} has no rows of data. Add some below its header.")
    times, day_first = _times(replace(table, cells=frame), time_at, layout.day_first, decimal)
    id_at = _find_ids(frame, names, time_at, times, layout, wanted is None, source)
    chosen = find_all(layout.value_columns, "value_columns", names, source) if not wanted else []
    aside = {*time_at, *id_at}
    if any(names):
        labels = [at for name in (*_ID_NAMES, *CALENDAR_NAMES) for at in places_of(name, names)]
        aside |= {at for at, name in enumerate(names) if re.fullmatch(r"|Unnamed: 0", name)}
        aside |= set(labels) if set(frame) - aside - set(labels) else set()
    known = [at for name in wanted or [] for at in places_of(name, names) if at not in time_at]
    places = chosen or [at for at in frame if at not in aside or at in known]
    columns = [frame[at].rename(names[at]) for at in places]
    numbers, wrong, proven = read_numbers(columns, decimal, separator, source)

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
        cell = " ".join(as_text(frame[time_at].iloc[lost.argmax()]))
        raise InputError(
            f"Row {frame.index[lost.argmax()] + 1} of {source} has no time that can be "
            f"read: {cell!r:.60}. Write it as 2024-01-31 14:30, remove the row, or choose another "
            "column with the option time_column."
        )
    _refuse_second_table(frame, time_at, names, rows, source)
    for n in kept:
        if (bad := rows & (wrong[n] | np.isinf(numbers[n]))).any():
            raise InputError(
                f"Row {frame.index[bad.argmax()] + 1} of {source} has "
                f"{str(columns[n].iloc[bad.argmax()])!r:.60} in the column {found[n]!r}, which "
                "must hold finite numbers. Correct the cell or empty it, or leave the column out "
                "with the option value_columns."
            )
    left_out(int((~rows).sum()), source, "for having neither a time nor a number")
    ids = _read_ids(frame[rows], id_at, source)
    layout = replace(layout, day_first=day_first)
    variables = wanted or [found[n] for n in kept]
    return Measurements(times[rows], ids, variables, values[rows], layout, proven)


def _plain_array(
    array: np.ndarray, source: str, layout: Layout, wanted: list[str]
) -> Measurements | None:
    """A column of numbers for each variable needs no pandas, which a file's user may not have."""
    if array.dtype.kind not in "fiu" or (array.shape[1:] or (1,)) != (len(wanted),):
        return None
    values, places = array.astype(float).reshape(-1, len(wanted)), list(range(len(wanted)))
    if np.isinf(values).any() or np.isnan(values).all():
        return None
    kept = _match(wanted, list(map(str, places)), places, source)
    return Measurements(
        Times.of(np.arange(len(values)), "row"), None, wanted, values[:, kept], layout
    )


def _times(
    table: Table, at: list[int], day_first: bool | None, decimal: str | None
) -> tuple[Times, bool | None]:
    if at:
        return read_times(table, at, day_first, decimal)
    if any(table.names) and table.separator:
        warn(
            f"{table.source} has no column of times, so its rows are taken as consecutive steps. "
            "If it has one, name it with the option time_column."
        )
    return Times.of(np.arange(len(table.cells)), "row"), day_first


def _refuse_times_across(names: list[str], source: str) -> None:
    """A table with a row for each series would be read as a few steps of many variables."""
    dated = [name for name in names if looks_dated(name) or _COUNTED.fullmatch(name)]
    if len(dated) > max(2, len(names) / 2):
        raise InputError(
            f"{source} has a column for each time, such as {dated[0]!r}, and it needs a row for "
            "each. Transpose it, or melt it into the columns series, time and value. If these are "
            "variables after all, list them in the option value_columns."
        )


def _refuse_second_table(
    frame: pd.DataFrame, time_at: list[int], names: list[str], rows: np.ndarray, source: str
) -> None:
    """Below another header, the same columns hold other variables."""
    between = ~rows & np.maximum.accumulate(rows) & np.maximum.accumulate(rows[::-1])[::-1]
    for at in time_at[:1]:
        if names[at] and (again := as_text(frame[at][between]) == names[at]).any():
            raise InputError(
                f"Row {again.idxmax() + 1} of {source} begins another table, with a different "
                "header. Save each table in a file of its own."
            )


def _without_summaries(frame: pd.DataFrame, time_at: list[int], source: str) -> pd.DataFrame:
    """Drops rows such as "Total", whose label stands in place of a time or beside an empty one."""
    texts = [at for at in frame if frame[at].dtype.kind == "O"]
    if time_at and time_at[0] not in texts:
        unsure = frame[frame[time_at[0]].isna()]
    elif time_at:
        unsure = frame[fit(as_text(frame[time_at[0]]), f"|{SUMMARY}")]
    else:
        unsure = frame.iloc[-5:]
    summary = np.zeros(len(unsure), bool)
    for at in texts:
        summary |= fit(as_text(unsure[at]), SUMMARY)
    left_out(summary.sum(), source, "as a total")
    return frame.drop(unsure.index[summary])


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
        absent = not training and not places_of(layout.series_column.split(",")[0], names)
        return [] if absent else find_all(layout.series_column, "series_column", names, source)
    repeats = len(np.unique(times.local)) < 0.8 * len(times)

    def is_id(name: str, at: int) -> bool:
        if not (count := frame[at].nunique()):
            return False
        if name in _ID_NAMES:
            return count == 1 or count < len(frame) * 0.8
        return repeats or count == 1

    found = [
        at
        for name in (*_ID_NAMES, *_GROUP_NAMES)
        for at in places_of(name, names)
        if is_id(name, at)
    ]
    return found if set(frame) - {*found, *time_at} else []


def _read_ids(frame: pd.DataFrame, at: list[int], source: str) -> np.ndarray | None:
    if not at:
        return None
    parts = [as_ids(frame[place], "series_column", source) for place in at]
    ids = parts[0].str.cat(parts[1:], sep="/") if parts[1:] else parts[0]
    if (ids == "").any():
        raise InputError(
            f"Row {(ids == '').idxmax() + 1} of {source} has no series id. Fill it in or remove it."
        )
    return ids.str.normalize("NFC").to_numpy(object)


def _match(wanted: list[str], found: list[str], numeric: list[int], source: str) -> list[int]:
    """The column for each variable: by name, or else by order where names say nothing."""
    places = [
        places_of(name, found) or [n for n, f in enumerate(found) if f == name] for name in wanted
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
