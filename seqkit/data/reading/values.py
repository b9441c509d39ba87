"""Tells apart the Python values that may stand for data."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

_FILE_NAME = re.compile(r"\S+\.(txt|csv|tsv|jsonl?|parquet|xlsx|gz)", re.IGNORECASE)


def is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def names_file(item: Any) -> bool:
    """A list of nothing but these is files, and not lines that happen to be their names."""
    if isinstance(item, str):
        return os.path.isfile(item) or bool(_FILE_NAME.fullmatch(item))
    return isinstance(item, PathLike)


def named(data: Iterable[Any]) -> str:
    """What a message calls the arguments of a call."""
    return ", ".join(str(source) for source in data if is_path(source)) or "the data"


def is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def is_frame(data: Any) -> bool:
    """Whether `data` is a pandas, Polars or Arrow table, a dict of columns or a list of records."""
    if isinstance(data, list):
        return bool(data) and all(map(_is_record, data))
    # Asked of the class first, since a lazy frame works its columns out.
    return isinstance(data, Mapping) or hasattr(type(data), "columns") or hasattr(data, "columns")


def is_column(data: Any) -> bool:
    """Whether `data` is a flat sequence of values, rather than a source of rows."""
    if not is_iterable(data) or is_frame(data) or isinstance(data, Iterator):
        return False
    return not is_iterable(next(iter(data), None))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_list(values: Any) -> list[Any]:
    """Plain Python values from a list, an array or a frame's column."""
    if hasattr(values, "isna"):  # pandas has several kinds of missing value.
        values = values.astype(object).where(~values.isna(), None)
    return [value.item() if getattr(value, "ndim", None) == 0 else value for value in values]


def as_inputs(inputs: Any) -> list[Any]:
    """The argument of `predict` as a list. A text, a path and a frame are each one item."""
    return as_list(inputs) if is_iterable(inputs) and not is_frame(inputs) else [inputs]


def _is_record(row: Any) -> bool:
    return isinstance(row, Mapping) and 2 * sum(map(is_iterable, row.values())) <= len(row)
