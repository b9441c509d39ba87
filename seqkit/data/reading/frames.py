"""Tables whose cells have types and whose columns have names: frames, Parquet and JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqkit.data.reading.files import opened, read_blocks, suffix, with_line_feeds, within_limit
from seqkit.data.reading.values import is_iterable
from seqkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_FILLED = re.compile(r"\S")
_RECORDS_AT_ONCE = 100_000


def as_pandas(data: Any, source: str) -> pd.DataFrame:
    """Any frame, with its index among the columns unless that only counts the rows."""
    import pandas as pd

    if isinstance(data, Mapping):
        data = _from_columns(data, source)
    elif isinstance(data, list):
        data = from_records(data, source)
    elif not isinstance(data, pd.DataFrame):
        data = data.collect() if hasattr(type(data), "collect") else data
        if not hasattr(data, "__arrow_c_stream__"):
            raise InputError(
                f"A frame must be one of pandas, Polars or Arrow; got {data!r:.60}. Convert it."
            )
        data = _from_arrow(data)
    if not any(data.index.names) and data.index.dtype.kind in "iu":
        return data
    index = pd.DataFrame(index=data.index).reset_index(allow_duplicates=True)
    index = index.loc[:, [name not in list(data.columns) for name in index.columns]]
    return pd.concat([data.reset_index(drop=True), index], axis=1)


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet

    with opened(path) as file:
        try:
            return _from_arrow(pyarrow.parquet.ParquetFile(file).read())
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is damaged or is not Parquet ({error!s:.200}). Write it again."
            ) from error


def json_rows(text: str) -> Iterator[Any]:
    """The rows of JSON Lines, or of a document that is a list of them."""
    decoder, end = json.JSONDecoder(strict=False), 0
    while start := _FILLED.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        is_rows = isinstance(value, list) and value and all(map(is_iterable, value))
        yield from value if is_rows else [value]


def read_json(path: Path, encoding: str | None) -> Iterator[Any]:
    blocks: Iterable[str] = read_blocks(path, encoding)
    # A whole document is often one line.
    blocks = blocks if suffix(path) == ".json" else within_limit(blocks, str(path))
    try:
        yield from json_rows("".join(map(with_line_feeds, blocks)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is neither JSON nor JSON Lines: {error}. Correct or remove that line."
        ) from error


def from_records(records: Iterable[Any], source: str) -> pd.DataFrame:
    """A table from a dict for each row, or from one dict of columns, as pandas writes JSON."""
    import pandas as pd

    records = iter(records)
    parts: list[pd.DataFrame] = []
    while rows := list(islice(records, _RECORDS_AT_ONCE)):
        if others := [row for row in rows if not isinstance(row, Mapping)]:
            raise InputError(
                f"{source} must have an object for each row, with a key for each column; got "
                f"{others[0]!r:.60}."
            )
        if len(rows) == 1 and not parts and all(map(is_iterable, rows[0].values())):
            return _from_columns(rows[0], source).reset_index(drop=True)
        parts.append(pd.DataFrame(rows, dtype=object))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _from_columns(columns: Mapping[Any, Any], source: str) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    def kept(values: Any) -> Any:
        """As objects, since a missing value would turn long integers into floats."""
        if isinstance(values, list | tuple):
            return pd.Index(np.fromiter(values, object, len(values)), object, tupleize_cols=False)
        return pd.Series(values, dtype=object) if isinstance(values, Mapping) else values

    try:
        if not any(map(is_iterable, columns.values())):
            return pd.DataFrame([columns], dtype=object)
        return pd.DataFrame({name: kept(values) for name, values in columns.items()})
    except ValueError as error:
        raise InputError(
            f"The columns {list(columns)!s:.200} of {source} must be flat lists of one length."
        ) from error


def _from_arrow(table: Any) -> pd.DataFrame:
    import pyarrow as pa

    return pa.table(table).to_pandas(integer_object_nulls=True, date_as_object=False)
