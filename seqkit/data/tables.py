"""Reads named columns from table files and data frames."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqkit.errors import InputError

MAX_ROW_BYTES = 8_000_000


@dataclass(frozen=True)
class Column:
    """A column to find: by the name `chosen` through `option`, or else by a `usual` name."""

    option: str
    usual: Sequence[str]
    chosen: str | None = None

    def find(self, names: Sequence[Any], source: str) -> Any:
        if self.chosen in names:
            return self.chosen
        # A model remembers its training file's names; later files may use the usual ones.
        for wanted in [self.chosen] if self.chosen else self.usual:
            found = [name for name in names if _plain(name) == _plain(wanted)]
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(
                    f"{source} has several columns named like {wanted!r}: {found}. "
                    f"Choose one with the option {self.option}."
                )
        raise InputError(
            f"{source} has no column {self.chosen or self.usual[0]!r}; its columns are "
            f"{[str(name)[:40] for name in names]}. Name them in a header row, or choose one "
            f"with the option {self.option}."
        )


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas or Polars frame, or a dict of columns."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


def read_columns(table: Any, columns: Sequence[Column]) -> list[list[Any]]:
    """The values of each column. A file's cells stay text, with None for an empty one."""
    if is_frame(table):
        names = list(table if isinstance(table, Mapping) else table.columns)
        return [as_list(table[column.find(names, "The data frame")]) for column in columns]
    names, rows = _read_file(Path(table))
    places = [names.index(column.find(names, str(table))) for column in columns]
    return [[row[place] for row in rows] for place in places]


def as_list(values: Any) -> list[Any]:
    """Plain Python values from a list, an array or a frame's column."""
    if hasattr(values, "isna"):  # pandas has several kinds of missing value.
        values = values.astype(object).where(~values.isna(), None)
    return [value.item() if hasattr(value, "item") else value for value in values]


def _read_file(path: Path) -> tuple[list[str], list[tuple[str | None, ...]]]:
    import duckdb  # Slow to import, and not needed to predict from strings.

    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            table = database.read_csv(
                glob.escape(str(path.absolute())),
                header=True,
                all_varchar=True,
                quotechar='"',
                escapechar='"',
                comment="",
                hive_partitioning=False,
                max_line_size=MAX_ROW_BYTES,
            )
            return table.columns, [row for row in table.fetchall() if any(row)]
    except duckdb.Error as error:
        raise InputError(
            f"{path} cannot be read as a table. Save it as UTF-8 CSV with a header row. "
            f"{str(error).splitlines()[0]}"
        ) from error


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())
