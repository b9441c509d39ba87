"""Finds columns by their names."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seqkit.errors import InputError

MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Column:
    """A column to find: by the name `chosen` through `option`, or else by a `usual` name."""

    option: str
    usual: Sequence[str]
    chosen: str | None = None

    def matches(self, names: Sequence[Any]) -> list[int]:
        """The places of the names that fit, whatever their case and separators.

        The first usual name wins outright. Among the others, order says nothing about the data.
        """
        if self.chosen is not None and self.chosen in names:
            return [place for place, name in enumerate(names) if name == self.chosen]
        for group in [[self.chosen]] if self.chosen else [self.usual[:1], self.usual[1:]]:
            wanted = set(map(plain, group))
            if found := [at for at, name in enumerate(names) if plain(name) in wanted]:
                return found
        return []

    def find(self, names: Sequence[Any], source: str) -> int:
        found = self.matches(names)
        if len(found) > 1:
            raise InputError(
                f"{source} has several columns that could be the {self.chosen or self.usual[0]!r} "
                f"column: {[names[at] for at in found]}. Give the exact name of one as the option "
                f"{self.option}, or rename the others."
            )
        if not found:
            shown = [str(name)[:40] for name in names if name]
            raise InputError(
                f"{source} has no column {self.chosen or self.usual[0]!r}; its columns are "
                f"{shown}. Name them in a header row, or choose one with the option {self.option}."
            )
        return found[0]


def count_named(columns: Sequence[Column], row: Sequence[Any]) -> int:
    """How many of `columns` a row would name, as a header."""
    return sum(bool(column.matches(row)) for column in columns)


def places_of(name: str, names: list[str]) -> list[int]:
    return Column("", (), name).matches(names) if re.search(r"[^\W_]", name) else []


def find_all(chosen: str | None, option: str, names: list[str], source: str) -> list[int]:
    """The places of the columns that an option lists, with commas between them."""
    parts = [] if not chosen else [chosen] if chosen in names else chosen.split(",")
    return [Column(option, (), part.strip()).find(names, source) for part in parts]


def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())
