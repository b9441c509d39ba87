"""A hash of the content of training data, which tells whether two trainings had the same."""

import datetime
import hashlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from seqkit.data.reading.files import files_in

_SUFFIX = re.compile(r"\.\w{1,7}\Z")
_ROWS_AT_ONCE = 10_000


def fingerprint(data: Sequence[Any], validation: Sequence[Any] = ()) -> str:
    """32 hexadecimal digits for the arguments of a `fit`, the same in any process.

    Files count by their bytes and not by their place. What cannot be read without using it up,
    such as an iterator, a pipe or a data loader, counts by its type alone.
    """
    parts = [[_argument(part) for part in parts] for parts in (data, validation)]
    return _hash(json.dumps(parts).encode())[:32]


def _argument(value: Any) -> Any:
    return _summary(Path(value) if isinstance(value, str) and os.path.exists(value) else value)


def _summary(value: Any) -> Any:
    """A small JSON-ready value that differs whenever the content does."""
    if isinstance(value, os.PathLike) or _names_file(value):
        return _on_disk(Path(value))
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray):
        return _hash(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta | Decimal | range):
        return repr(value)
    if isinstance(value, Mapping):
        return [[repr(key), _summary(part)] for key, part in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return _rows(value)
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame):
            return [[repr(name), _summary(column)] for name, column in value.items()]
        if isinstance(value, pandas.Series):
            return [_column(value.index), _column(value)]  # A forecast reads its times there.
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return _summary(value.to_dict())
    return _array(value) if hasattr(value, "__array__") else type(value).__name__


def _rows(rows: Sequence[Any]) -> str:
    # Rows are alike, so the first tells whether millions of texts must be looked up as files.
    first = rows[0] if rows else None
    first = list(first.values()) if isinstance(first, Mapping) else first
    has_files = any(map(_names_file, first if isinstance(first, list | tuple) else [first]))
    digest = hashlib.sha256()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        if has_files:
            some = [_cells(row) for row in some]
        digest.update(json.dumps(some, default=_summary, skipkeys=True).encode())
    return digest.hexdigest()


def _cells(row: Any) -> Any:
    return list(map(_summary, row)) if isinstance(row, list | tuple) else _summary(row)


def _column(values: Any) -> list[Any]:
    import pandas as pd

    if pd.api.types.is_string_dtype(values.dtype):  # These may be paths or arrays.
        return [_rows(values.tolist())]
    return [str(values.dtype), _array(pd.util.hash_pandas_object(values, index=False))]


def _array(value: Any) -> list[Any]:
    array = np.asarray(value)
    flat = array.ravel()
    is_raw = array.dtype.kind not in "OUT" and not array.dtype.hasobject
    content = _hash(flat.view(np.uint8)) if is_raw else _rows(flat.tolist())
    return [str(array.dtype), array.shape, content]


def _on_disk(path: Path) -> str:
    if path.is_dir():
        files = [(file.relative_to(path).as_posix(), _on_disk(file)) for file in files_in(path)]
        return _hash(json.dumps(files).encode())
    if not (path.is_file() and os.access(path, os.R_OK)):
        return "unreadable"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names_file(value: Any) -> bool:
    """Only a name with a suffix counts: a text such as "data" or "/" is a text."""
    return isinstance(value, str) and bool(_SUFFIX.search(value[-8:])) and os.path.isfile(value)


def _hash(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()
