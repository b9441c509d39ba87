"""Finds the columns of a log that put its rows in order, and makes numbers of them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from seqkit.data.notices import warn
from seqkit.data.reading.cells import as_text, share_of
from seqkit.data.reading.columns import find_all, plain
from seqkit.data.reading.numbers import looks_numeric
from seqkit.data.reading.options import TimeOptions
from seqkit.data.reading.tables import Table
from seqkit.data.reading.time_columns import find_time, read_times
from seqkit.data.reading.times import DAY, HOUR, OF_DAY, SECOND, from_times_of_day, looks_dated
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# The most telling first: 2024-05-01, its month, 10:30, its hour, a counter, a step of a visit.
_KINDS = ("date", "calendar", "clock", "part", "number", "within")
_TIME = re.compile(
    r"(event|click|view|visit|server|unix|log)?(timestamp|datetime|date|time|ts)(ms|s|utc)?"
    r"|(created|occurred|viewed|clicked)at"
)
# These begin again in each visit, so they say nothing about the order of visits.
_WITHIN = re.compile(r"timeframe|elapsed(ms|s|time)?|(time)?offset|step|seq(no|num)?|hitnumber")
# Beside a real clock, a plain number of such a name is how long the click took.
_DURATION = re.compile(r"(elapsed|(view|visit|server)?time)(ms|s|time)?")
_CALENDAR = ("year", "month", "day", "date")
_PARTS = {"hour": HOUR, "minute": 60 * SECOND, "second": SECOND}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def sort_keys(table: Table, used: set[int], options: TimeOptions) -> dict[str, np.ndarray]:
    """Numbers to sort by, the most telling first, under names that say their kind."""
    frame, names, source = table.cells, table.names, table.source
    others = {at: plain(name) for at, name in enumerate(names) if at not in used}
    found: dict[str, dict[int, np.ndarray]] = {kind: {} for kind in _KINDS}

    def read(places: list[int]) -> None:
        for at in places:
            kind, key = _key(table, at, options.day_first)
            found[kind][at] = key

    if chosen := find_all(options.time_column, "time_column", names, source):
        read(chosen)
    else:
        read(
            [at for at, name in others.items() if _TIME.fullmatch(name)]
            or [at for at in find_time(table, None) if at in others]
        )
        counted = {at: name for at, name in others.items() if share_of(frame[at], _counts) > 0.5}
        read([at for part in _PARTS for at, name in counted.items() if name == part])
        read([at for at, name in counted.items() if _WITHIN.fullmatch(name)])
        durations = [at for at, name in counted.items() if _DURATION.fullmatch(name)]
        if not found["date"] and set(found["number"]) <= set(durations):
            read([at for at in others if share_of(frame[at], _is_moment) > 0.5][:1])
        if not (found["date"] or found["number"]):
            read([at for at, name in counted.items() if name in _CALENDAR])
        if found["clock"] or any(map(_has_hours, found["date"].values())):
            for kind in ("number", "within"):
                found[kind] = {at: key for at, key in found[kind].items() if at not in durations}
        places = sorted(found["calendar"], key=lambda at: _CALENDAR.index(others[at]))
        found["calendar"] = {at: found["calendar"][at] for at in places}

    kinds = {kind for kind in _KINDS if found[kind]}
    if not kinds and others:
        warn(
            f"{source} has no column of times, so its rows are taken to be in order. If it "
            "has one, name it with the option time_column."
        )
    elif kinds == {"clock"}:
        warn(
            f"{source} has times of day and no dates, so all of its rows are taken to be of one "
            "day. If it has dates, list both columns in the option time_column."
        )
    keys = {kind: list(found[kind].values()) for kind in _KINDS}
    # Of a date and a timestamp, the timestamp says all.
    if len(keys["date"]) > 1:
        keys["date"] = [max(reversed(keys["date"]), key=lambda times: len(np.unique(times)))]
    if not keys["date"]:  # Then a number beside a time of day counts the days.
        keys["calendar"] += keys.pop("number") if keys["clock"] else []
    return {f"{kind}{at}": key for kind, own in keys.items() for at, key in enumerate(own)}


def clocks(keys: list[str]) -> list[str]:
    """Those of `sort_keys` that compare the clicks of different visits."""
    return [key for key in keys if not key.startswith("within")]


def newest_last(events: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Turns round rows that are listed newest first, and so also those with the same time."""
    times = events[clocks(keys) or keys].to_numpy()
    changes = np.sign(np.diff(times, axis=0)) @ 0.5 ** np.arange(times.shape[1])
    return events[::-1] if (changes < 0).any() and not (changes > 0).any() else events


def pauses(events: pd.DataFrame, minutes: float) -> np.ndarray:
    """For each row after the first, whether more than `minutes` have passed."""
    gap = minutes * 60 * SECOND
    within_day = events.filter(regex="^clock0" if "clock0" in events else "^part")
    if "date0" in events:
        dates = events["date0"].to_numpy()
        if _has_hours(dates):
            return np.diff(dates) > gap
        if within_day.shape[1] or gap >= DAY:
            return np.diff(dates + within_day.sum(axis=1).to_numpy(float)) > gap
    raise InputError("The option gap needs a column of dates and times, or of epoch times.")


def _key(table: Table, at: int, day_first: bool | None) -> tuple[str, np.ndarray]:
    name, column = plain(table.names[at]), table.cells[at]
    if share_of(column, OF_DAY.fullmatch) > 0.5:
        return "clock", from_times_of_day(column, table.source)
    if name == "month" and share_of(column, _is_month) > 0.5:
        numbers = {month: number for number, month in enumerate(_MONTHS)}
        return "calendar", as_text(column).str[:3].str.lower().map(numbers).to_numpy(float)
    times, _ = read_times(table, [at], day_first, ".")
    if _WITHIN.fullmatch(name):
        return "within", times.absolute
    if times.dated:
        return "date", times.absolute
    if name in _PARTS:
        return "part", times.absolute * _PARTS[name]
    return "calendar" if name in _CALENDAR else "number", times.absolute


def _has_hours(dates: np.ndarray) -> bool:
    return bool((dates % DAY > 0).any())


def _is_month(cell: str) -> bool:
    return cell.isalpha() and cell[:3].lower() in _MONTHS


def _counts(cell: str) -> bool:
    return looks_numeric(cell) or _is_month(cell) or bool(OF_DAY.fullmatch(cell))


def _is_moment(cell: str) -> bool:
    return looks_dated(cell) and bool(OF_DAY.search(cell))
