"""The options that describe a table of series, and finding the columns that they name."""

from __future__ import annotations

import re
from dataclasses import dataclass

from seqkit.data.tables import Column


@dataclass(frozen=True)
class Layout:
    """The options that say how a table is laid out and spelt."""

    time_column: str | None = None
    series_column: str | None = None
    value_columns: str | None = None
    day_first: bool | None = None
    decimal: str | None = None


def places_of(name: str, names: list[str]) -> list[int]:
    return Column("", (), name).matches(names) if re.search(r"[^\W_]", name) else []


def find_all(chosen: str | None, option: str, names: list[str], source: str) -> list[int]:
    """The places of the columns that an option lists, with commas between them."""
    parts = [] if not chosen else [chosen] if chosen in names else chosen.split(",")
    return [Column(option, (), part.strip()).find(names, source) for part in parts]
