"""Finds the sources and targets in the lines of a tab-separated file."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from seqkit.data.notices import left_out
from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column
from seqkit.errors import InputError

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def has_tabs(lines: Sequence[Any]) -> bool:
    """Whether most lines have several cells."""
    filled = [line for line in lines if isinstance(line, str) and line.strip()]
    return 2 * sum("\t" in line.strip() for line in filled) > len(filled)


def header_of(lines: Sequence[str], columns: Sequence[Column]) -> int | None:
    """The index of the line that names all of `columns`, if one near the top does."""
    for index, line in enumerate(lines[:MAX_TITLE_ROWS]):
        if all(column.matches(line.split("\t")) for column in columns):
            return index
        if len(columns) == 1 and has_tabs([line]):  # Below data, one name is a word.
            break
    return None


def read_cells(
    lines: list[str], columns: Sequence[Column], quotes: bool, name: str
) -> list[list[str]]:
    """The cells of `columns` in each line after the header. A blank line gives blank cells."""
    usual = [Column(column.option, column.usual) for column in columns]
    numbers = [column_number(column) for column in columns]
    named = usual if all(numbers) else columns
    top = header_of(lines, named)
    start = 0 if top is None else top
    rows = _rows(lines, start, name)
    rows = _unquoted(rows) if quotes else rows
    first = next((row for row in rows if row), [])
    if all(numbers) and max(numbers) <= len(first):
        places = [number - 1 for number in numbers]
    elif top is not None or any(column.chosen for column in columns):
        places = [column.find(first, name) for column in (columns if top is None else named)]
    else:
        _require_two_columns(rows, name)
        places = [0, 1][: len(columns)]
    # Joined files repeat their header.
    body = rows if top is None else [row for row in rows if row != first]
    left_out(sum(bool(line.strip()) for line in lines[:start]), name, "above its header")
    left_out(max(0, len(rows) - len(body) - 1), name, "for repeating its header")
    return [[row[place] if row else "" for place in places] for row in body]


def column_number(column: Column) -> int:
    """The place of a column that was chosen by number, from 1, or else 0."""
    return int(column.chosen) if column.chosen and column.chosen.isdecimal() else 0


def _rows(lines: list[str], start: int, name: str) -> list[list[str]]:
    rows = [line.split("\t") if line.strip() else [] for line in lines[start:]]
    widths = Counter(filter(None, map(len, rows)))
    width = max(widths, key=widths.__getitem__, default=0)
    for number, row in enumerate(rows, start + 1):
        if row and len(row) != width:
            raise InputError(
                f"Line {number} of {name} has {len(row) - 1} tabs, where most have "
                f"{width - 1}: {lines[number - 1]!r:.80}. Correct or remove it. If it is "
                "a table with a header and quoted cells, set the option separator=tab."
            )
    return rows


def _unquoted(rows: list[list[str]]) -> list[list[str]]:
    """Quotation marks are text, unless a program has plainly put them all there."""
    cells = [cell for row in rows for cell in row if cell]
    quoted = [cell for cell in cells if '"' in cell]
    by_rule = quoted in (cells, [cell for cell in cells if "," in cell or '"' in cell[1:-1]])
    if not all(map(_QUOTED.fullmatch, quoted)) or not (by_rule or '""' in "\t".join(quoted)):
        return rows
    return [[_QUOTED.sub(r"\1", cell).replace('""', '"') for cell in row] for row in rows]


def _require_two_columns(rows: list[list[str]], name: str) -> None:
    filled = [row for row in rows if row]
    if filled and len(filled[0]) == 1:
        raise InputError(
            f"{name} has no tab in most lines. Give a file of tab-separated pairs, or a source "
            "file and then a target file. If it is another table, set the option separator."
        )
    extra = any(cell.strip() for row in filled for cell in row[2:])
    if extra or (filled and all(row[0].strip().isdecimal() for row in filled)):
        problem = f"has {len(filled[0])} columns" if extra else "seems to number its lines"
        raise InputError(
            f"{name} {problem}: {filled[0]!r:.120}. Name the columns source and target in a "
            "header, or say which to train on, as in source_column=1 and target_column=2."
        )
