"""Tells the row of names in a file of measurements from the rows of data."""

from seqkit.data.tables import Row
from seqkit.data.timeseries.numbers import looks_missing, looks_numeric
from seqkit.data.timeseries.times import looks_dated


def is_data(row: Row) -> bool:
    return any(looks_numeric(cell) or looks_dated(cell) for cell in _stripped(row))


def is_header(row: Row, below: Row) -> bool:
    """Whether a row that holds numbers or dates names the columns all the same."""
    row_cells, cells = _stripped(row), _stripped(below)
    # As in "Month,Sales 2024", or a date for each column.
    for name, cell in zip(row_cells, cells, strict=True):
        if looks_numeric(cell) and not looks_numeric(name) and not looks_missing(name):
            return True
    # As in "Month,101,102".
    if looks_dated(cells[0]) and not looks_numeric(cells[0]) and not is_data(row[:1]):
        return True
    return _is_numbered(row_cells) and not _is_numbered(cells)


def _is_numbered(cells: list[str]) -> bool:
    """Whether the numbers count up as years do, or as the columns that pandas names."""
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if not numbers or not (numbers[0] == "0" or looks_dated(numbers[0])):
        return False
    start = int(numbers[0]) if numbers[0].isdecimal() else 0
    counted = numbers == [str(start + step) for step in range(len(numbers))]
    return counted and (len(numbers) > 2 or cells[:2] == ["", "0"])


def _stripped(row: Row) -> list[str]:
    return [(cell or "").strip() for cell in row]
