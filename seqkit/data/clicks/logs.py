"""Gathers the rows of event logs into visits, in the order of time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.clicks.order import clocks, newest_last, pauses, sort_keys
from seqkit.data.clicks.visits import Id, Visits, as_id
from seqkit.data.notices import incomplete, warn
from seqkit.data.reading.cells import as_ids
from seqkit.data.reading.columns import Column
from seqkit.data.reading.numbers import look_missing
from seqkit.data.reading.options import TimeOptions
from seqkit.data.reading.tables import Table, read_table
from seqkit.errors import InputError
from seqkit.options import option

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
_MOST_TIED = 0.5


@dataclass(frozen=True, kw_only=True)
class VisitOptions(TimeOptions):
    """Those of event logs, and of files with a visit on each line."""

    session_column: str | None = option(None, "The column of visits, if its name is unusual.")
    item_column: str | None = option(None, "The column of items, if its name is unusual.")
    gap: float | None = option(
        None, "Minutes without a click after which a new visit begins.", above=0
    )
    layout: str | None = option(
        None,
        "Whether files are event logs, or have a visit on each line.",
        choices=("log", "lines"),
    )


class LogReader(VisitOptions):
    """Reads tables with a row for each click."""

    def read(self, tables: Sequence[Any]) -> Visits:
        """The visits, in the order in which they ended. One may go on in a later table."""
        import pandas as pd

        ids: dict[str, list[Id]] = {"session": [], "item": []}
        parts = [self._events(table, ids) for table in tables]
        parts = [part for part in parts if len(part)] or parts[:1]  # A day may have no clicks.
        if len({tuple(part.columns) for part in parts}) > 1:
            raise InputError(
                "The logs have different columns of times, so their rows cannot be put in one "
                "order. Give them the same ones, or choose with the option time_column."
            )
        keys = list(parts[0].columns[2:])
        events = pd.concat([newest_last(part, keys) for part in parts], ignore_index=True)
        del parts
        # An id counts by its text, in whichever table and type it comes.
        sessions = pd.factorize(np.array(list(map(str, ids["session"])), object))[0]
        sessions = pd.factorize(sessions[events["session"]])[0]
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
        starts, lengths = starts[by_end], lengths[by_end]
        rows = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(len(events))
        same, items = pd.factorize(np.array(ids["item"], object))
        places, used = pd.factorize(same[events["item"]])
        names = [ids["session"][at] for at in last["session"].to_numpy()[by_end].tolist()]
        return Visits(items[used].tolist(), places[rows].astype(np.int32), lengths, names)

    def columns(self, names: Sequence[Any] | None = None) -> list[Column]:
        """The columns of visits and items, by the best group among `names`, or else by any."""
        found = []
        for key, groups in (("session_column", _SESSIONS), ("item_column", _ITEMS)):
            columns = [Column(key, group, getattr(self, key)) for group in groups]
            every = Column(key, sum(groups, ()), getattr(self, key))
            found.append(next((c for c in columns if c.matches(names or ())), every))
        return found

    def _events(self, data: Any, ids: dict[str, list[Id]]) -> pd.DataFrame:
        """The complete rows: a session, an item, and then the numbers to sort by.

        The first two are places in `ids`, to which the table's own are added.
        """
        import pandas as pd

        table = read_table(data, self.columns(), self)
        session, item = self.columns(table.names)
        events = {
            # Logs write NA for a visitor who is not known, and those rows are not one long visit.
            "session": _places(table, session, look_missing, ids["session"]),
            "item": _places(table, item, lambda text: text.isin(_NO_ITEM), ids["item"]),
        }
        used = {table.find(session), table.find(item)}
        keys = sort_keys(table, used, self) if len(table.cells) else {}
        lacking = np.any([at < 0 for at in events.values()] + [*map(np.isnan, keys.values())], 0)
        incomplete(
            lacking,
            table.source,
            "a visit, an item or a time that can be read",
            "Check the options session_column, item_column and time_column, or remove those rows.",
        )
        return pd.DataFrame({name: cells[~lacking] for name, cells in (events | keys).items()})


def _places(
    table: Table, named: Column, is_none: Callable[[pd.Series], Any], ids: list[Id]
) -> np.ndarray:
    """Adds a column's distinct ids to `ids`, and gives each cell's place there, or -1."""
    import pandas as pd

    column = table.cells[table.find(named)]
    try:
        rows, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"A log has one id in each cell; got {column.iloc[0]!r:.60}. For a column of whole "
            "visits, pass the column itself."
        ) from error
    text = as_ids(pd.Series(distinct), named.option, table.source)
    real = np.asarray((text != "") & ~is_none(text), bool)
    places = np.where(real, len(ids) + np.cumsum(real) - 1, -1)
    if isinstance(column.dtype, pd.StringDtype):
        ids += text[real].tolist()
    else:
        cells = np.asarray(distinct)[real]
        ids += [as_id(cell.strip() if isinstance(cell, str) else cell) for cell in cells]
    return np.append(places, -1).astype(np.int32)[rows]
