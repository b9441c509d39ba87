"""Gathers the rows of event logs into visits, in the order of time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.clicks.order import clocks, newest_last, pauses, sort_keys
from seqkit.data.clicks.visits import Visits, as_id
from seqkit.data.notices import warn
from seqkit.data.tables import Column, as_list, is_frame, read_table
from seqkit.data.timeseries.layout import Layout
from seqkit.data.timeseries.numbers import looks_missing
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
# What databases and pandas write for no item. "NA" and "none" may be ids.
_NO_ITEM = ("NULL", "null", "\\N", "NaN", "nan", "<NA>", "#N/A")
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
        parts = [part for part in parts if len(part)] or parts[:1]  # A day may have no clicks.
        if len({tuple(part.columns) for part in parts}) > 1:
            raise InputError(
                "The logs have different columns of times, so their rows cannot be put in one "
                "order. Give them the same ones, or choose with the option time_column."
            )
        keys = list(parts[0].columns[2:])
        events = pd.concat([newest_last(part, keys) for part in parts], ignore_index=True)
        sessions = pd.factorize(events["session"].astype(str))[0]
        order = np.lexsort([*(events[key] for key in reversed(keys)), sessions])
        events, begins = events.iloc[order], np.diff(sessions[order], prepend=-1) != 0
        tied = (np.diff(events[keys].to_numpy(), axis=0) == 0).all(axis=1)[~begins[1:]]
        if keys and tied.sum() > _MOST_TIED * len(tied):
            warn(
                f"{tied.sum():,} clicks have the same time as the one before, so their rows are "
                "taken to be in order. If finer times exist, list all in the option time_column."
            )
        if self.gap is not None and len(events):
            begins[1:] |= pauses(events, self.gap)
        starts = np.flatnonzero(begins)
        lengths = np.diff(starts, append=len(events))
        last = events.iloc[starts + lengths - 1]
        by_end = np.lexsort([np.arange(len(last)), *(last[key] for key in reversed(clocks(keys)))])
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
        events.loc[events["item"].isin(_NO_ITEM), "item"] = None
        if len(frame):
            layout = Layout(time_column=self.time_column, day_first=self.day_first, decimal="point")
            keys = sort_keys(frame, names, {session, item}, layout, separator, source)
            events = events.assign(**keys)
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
