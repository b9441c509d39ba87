"""Gathers the rows of event logs into visits, in the order of time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.clicks.visits import Visits, as_id
from seqkit.data.tables import Column, as_list, is_frame, plain, read_table
from seqkit.data.timeseries.layout import Layout, find_all, warn
from seqkit.data.timeseries.numbers import as_text, looks_missing, looks_numeric
from seqkit.data.timeseries.time_columns import find_time, read_times, share_of
from seqkit.data.timeseries.times import SECOND
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def _spelt(*words: str) -> tuple[str, ...]:
    return tuple(word + end for word in words for end in ("_id", "", "_key", "_code"))


# A later group counts only if the table has no name from an earlier one.
_SESSIONS = (
    (*_spelt("session", "visit", "user_session"), "sid"),
    _spelt("trace", "case", "block", "sequence", "basket"),
    (*_spelt("user", "visitor", "customer", "client"), "uid"),
)
_ITEMS = (
    (*_spelt("item", "product", "sku", "article", "movie", "track", "video"), "iid", "aid"),
    (*_spelt("page", "content"), "url", "page_url", "path", "page_path"),
    ("event", "event_name", "event_type", "event_code", "activity", "action"),
    ("event_id",),
)
_TIME = re.compile(
    r"(event|click|view|visit|server|unix|log)?(timestamp|datetime|date|time|ts)(ms|s|utc)?"
    r"|(created|occurred|viewed|clicked)at"
)
# These begin again in each visit, so they say nothing about the order of visits.
_WITHIN = re.compile(r"timeframe|elapsed(ms|s|time)?|(time)?offset|step|seq(no|num)?|hitnumber")
_PARTS = ("hour", "minute", "second")
_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp][Mm])?")
_MOST_DROPPED = _MOST_TIED = 0.5


@dataclass(frozen=True)
class LogReader:
    """Reads tables with a row for each click. The options are those of `Clickstream`."""

    session_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    day_first: bool | None = None
    gap: float | None = None

    def read(self, tables: Sequence[Any]) -> Visits:
        """The visits, in the order in which they ended. One may go on in a later table."""
        import pandas as pd

        parts = [self._events(table) for table in tables]
        if len({tuple(part.columns) for part in parts}) > 1:
            raise InputError(
                "The logs have different columns of times, so their rows cannot be put in one "
                "order. Give them the same ones, or choose with the option time_column."
            )
        events = pd.concat(parts, ignore_index=True)
        keys = list(events.columns[2:])
        clocks = [key for key in keys if not key.startswith("within")]
        if keys and _runs_backwards(events[clocks or keys].to_numpy()):
            events = events[::-1]  # So that rows with the same time are turned round too.
        sessions = pd.factorize(events["session"].astype(str))[0]
        order = np.lexsort([*(events[key] for key in reversed(keys)), sessions])
        events, begins = events.iloc[order], np.diff(sessions[order], prepend=-1) != 0
        tied = (np.diff(events[keys].to_numpy(), axis=0) == 0).all(axis=1)[~begins[1:]]
        if keys and tied.sum() > _MOST_TIED * len(tied):
            warn(
                f"{tied.sum():,} clicks have the same time as the one before, so their rows are "
                "taken to be in order. If finer times exist, list all in the option time_column."
            )
        if self.gap is not None:
            begins[1:] |= np.diff(_microseconds(events)) > self.gap * 60 * SECOND
        starts = np.flatnonzero(begins)
        lengths = np.diff(starts, append=len(events))
        last = events.iloc[starts + lengths - 1]
        by_end = np.lexsort([np.arange(len(last)), *(last[key] for key in reversed(clocks))])
        places, ids = pd.factorize(events["item"])
        clicks = places[np.argsort(np.repeat(np.argsort(by_end), lengths), kind="stable")]
        names = last["session"].iloc[by_end].tolist()
        return Visits(ids.tolist(), clicks.astype(np.int32), lengths[by_end], names)

    def columns(self, names: Sequence[Any] | None = None) -> list[Column]:
        """The columns of visits and items, by the best group among `names`, or else by any."""
        found = []
        for option, groups in (("session_column", _SESSIONS), ("item_column", _ITEMS)):
            columns = [Column(option, group, getattr(self, option)) for group in groups]
            every = Column(option, sum(groups, ()), getattr(self, option))
            found.append(next((c for c in columns if c.matches(names or ())), every))
        return found

    def _events(self, table: Any) -> pd.DataFrame:
        """The complete rows: a session, an item, and then the numbers to sort by."""
        import pandas as pd

        if is_frame(table):
            source, separator = "the data frame", ""
            header: Sequence[Any] = list(getattr(table, "columns", table))
            frame = _from_frame(table, header)
        else:
            source = str(table)
            header, rows, separator = read_table(Path(table), self.columns())
            frame = pd.DataFrame(rows, columns=range(len(header)), dtype=object)
        names = ["" if name is None else str(name).strip() for name in header]
        session, item = (column.find(names, source) for column in self.columns(names))
        events = pd.DataFrame({"session": _ids(frame[session]), "item": _ids(frame[item])})
        # Logs write NA for a visitor who is not known, and those rows are not one long visit.
        unnamed = [n for n in events["session"].dropna().unique() if looks_missing(str(n))]
        events.loc[events["session"].isin(unnamed), "session"] = None
        if len(frame):
            events = events.assign(**self._times(frame, names, {session, item}, separator, source))
        complete = events.notna().all(axis=1)
        if dropped := len(events) - int(complete.sum()):
            problem = (
                f"{dropped:,} of the {len(events):,} rows of {source} lack a visit, an item or a "
                f"time that can be read, such as row {complete.argmin() + 1}."
            )
            if dropped > _MOST_DROPPED * len(events):
                raise InputError(
                    f"{problem} Check the options session_column, item_column and time_column, "
                    "or remove those rows."
                )
            warn(f"{problem} They are left out.")
        return events[complete]

    def _times(
        self, frame: pd.DataFrame, names: list[str], used: set[int], separator: str, source: str
    ) -> dict[str, np.ndarray]:
        """Numbers to sort by, the most telling first, under names that say their kind."""
        layout = Layout(day_first=self.day_first, decimal="point")
        others = {at: plain(name) for at, name in enumerate(names) if at not in used}
        if not (places := find_all(self.time_column, "time_column", names, source)):
            places = [at for at, name in others.items() if _TIME.fullmatch(name)] or [
                at for at in find_time(frame, names, layout, source) if at in others
            ]
            places += [at for part in _PARTS for at, name in others.items() if name == part]
            places += [
                at
                for at, name in others.items()
                if _WITHIN.fullmatch(name) and share_of(frame[at], looks_numeric) > 0.5
            ]
        if not places and others:
            warn(
                f"{source} has no column of times, so its rows are taken to be in order. If it "
                "has one, name it with the option time_column."
            )
        found: dict[str, list[np.ndarray]] = {"date": [], "day": [], "number": [], "within": []}
        for at in dict.fromkeys(places):
            if (of_day := _time_of_day(frame[at])) is not None:
                found["day"].append(of_day)
                continue
            times, _ = read_times(frame, names, [at], layout, separator, source)
            kind = "date" if times.dated else "number"
            found["within" if _WITHIN.fullmatch(plain(names[at])) else kind].append(times.absolute)
        # Of a date and a timestamp, the timestamp says all.
        found["date"] = sorted(found["date"], key=lambda times: len(np.unique(times)))[-1:]
        return {f"{kind}{at}": key for kind, keys in found.items() for at, key in enumerate(keys)}


def _from_frame(table: Any, header: Sequence[Any]) -> pd.DataFrame:
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        return table.set_axis(range(len(header)), axis=1).reset_index(drop=True)
    columns = [as_list(table[name]) for name in header]
    if len(sizes := set(map(len, columns))) > 1:
        raise InputError(f"The columns must have one length; got {sorted(sizes)}.")
    # As objects, since a missing value would turn long integers into floats.
    return pd.DataFrame(dict(enumerate(columns)), dtype=object)


def _ids(column: pd.Series) -> pd.Series:
    """Each cell as an id, or None."""
    import pandas as pd

    try:
        rows, cells = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"A log has one id in each cell; got {column.iloc[0]!r:.60}. For a column of whole "
            "visits, pass the column itself."
        ) from error
    tidied = (cell.strip() if isinstance(cell, str) else cell for cell in np.asarray(cells))
    ids = [None if isinstance(cell, str) and not cell else as_id(cell) for cell in tidied]
    return pd.Series(np.array([*ids, None], object)[rows], dtype=object)


def _time_of_day(column: pd.Series) -> np.ndarray | None:
    """Microseconds from midnight, if that is what the column holds."""
    import pandas as pd

    if share_of(column, _OF_DAY.fullmatch) <= 0.5:
        return None
    rows, cells = pd.factorize(as_text(column))
    dated = "1970-01-01 " + pd.Series(cells).str.replace(",", ".")
    since = pd.to_datetime(dated, format="mixed", errors="coerce") - pd.Timestamp(0)
    return (since.dt.total_seconds() * SECOND).where(cells != "").to_numpy()[rows]


def _runs_backwards(keys: np.ndarray) -> bool:
    """Whether the rows are listed newest first."""
    changes = np.sign(np.diff(keys, axis=0)) @ 0.5 ** np.arange(keys.shape[1])
    return bool((changes < 0).any() and not (changes > 0).any())


def _microseconds(events: pd.DataFrame) -> np.ndarray:
    if "date0" not in events:
        raise InputError("The option gap needs a column of dates and times, or of epoch times.")
    return (events["date0"] + events.get("day0", 0)).to_numpy()
