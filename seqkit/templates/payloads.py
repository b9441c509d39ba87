"""Turns what MLflow hands a model, from Python or from a request, into a task's raw inputs."""

import base64
import binascii
import tempfile
from collections.abc import Mapping
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqkit.data import Preprocessor
from seqkit.data.audio.decoding import Audio
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.data.clicks.recommending import Recommending
from seqkit.data.timeseries.forecasting import Forecasting
from seqkit.errors import InputError


def read(task: Preprocessor, given: Any, is_served: bool) -> Any:
    """A request, which `is_served`, must not name files: they would be the server's."""
    given = _plain(given)
    if isinstance(given, dict) and not all(map(_is_column, given.values())):
        given = [given]
    if isinstance(given, list) and given and all(map(_is_record, given)):
        names = dict.fromkeys(name for row in given for name in row)
        given = {name: [row.get(name) for row in given] for name in names}
    return _inputs(task, given, is_served)


@singledispatch
def _inputs(task: Preprocessor, given: Any, is_served: bool) -> Any:
    """For texts, a table's only column may have any name."""
    names = _names(given)
    return list(given[names[0]]) if len(names) == 1 else given


@_inputs.register
def _series(task: Forecasting, given: Any, is_served: bool) -> Any:
    if is_served and _holds_text(given):
        raise InputError("A server reads no files. Send a table with named columns, or numbers.")
    return given


@_inputs.register
def _visits(task: Recommending, given: Any, is_served: bool) -> Any:
    given = list(given["visit"]) if _names(given) == ["visit"] else given
    if not (is_served and isinstance(given, list | str)):
        return given
    # With a space after it, a line is not looked up among the server's files.
    return [
        f"{visit} " if isinstance(visit, str) and not task.catalogue.number(visit) else visit
        for visit in (given if isinstance(given, list) else [given])
    ]


@_inputs.register
def _clips(task: CommandSpotting, given: Any, is_served: bool) -> Any:
    names = _names(given)
    if "base64" in names:
        return [(_decoded(text, task.rate), task.rate) for text in given["base64"]]
    if "samples" in names and "rate" in names:
        return list(zip(map(np.asarray, given["samples"]), given["rate"], strict=True))
    if is_served:
        raise InputError(
            'A server reads no files. Send each clip as {"base64": "..."}, an audio file\'s bytes, '
            'or as {"samples": [...], "rate": 16000}.'
        )
    return given


def _decoded(text: Any, rate: int) -> np.ndarray:
    try:
        content = base64.b64decode(text)
    except (binascii.Error, TypeError, ValueError) as error:
        raise InputError(f"The column base64 must hold an audio file's bytes: {error}.") from error
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "clip")).write_bytes(content)
        return Audio(str(file)).samples(rate)


def _plain(value: Any) -> Any:
    """The server makes an array of every JSON value. Those of numbers stay so."""
    if isinstance(value, np.ndarray) and (value.ndim == 0 or value.dtype.kind in "OU"):
        return value.tolist()
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_plain(row) if isinstance(row, dict) else row for row in value]
    return value


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _is_record(row: Any) -> bool:
    return isinstance(row, dict) and (
        list(row) == ["visit"] or not all(map(_is_column, row.values()))
    )


def _names(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Mapping | pd.DataFrame) else []


def _holds_text(value: Any) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, list) else isinstance(value, str)
