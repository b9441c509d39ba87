"""Writes answers to files, where no text can become a spreadsheet's formula."""

import csv
import json
import os
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from seqkit.errors import InputError

Records = Sequence[Mapping[str, Any]]
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_SEPARATORS, ".json", ".jsonl")
# A spreadsheet set to another separator starts cells inside a text too, and strips their quotes.
_FORMULA = re.compile(r'(^(?=\s*"*[-=+@\uff0d\uff1d\uff0b\uff20])|(?<=[,;\t\r\n])(?="*[-=+@]))')
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def inert(text: str) -> str:
    """With an apostrophe wherever a spreadsheet could start a formula. A number needs none."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def plain_fields(records: Records) -> list[str]:
    """The names of those that fit in a cell."""
    names = {name: value for record in records for name, value in record.items()}
    return [name for name, value in names.items() if not isinstance(value, dict | list)]


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")


def write_records(records: Records, path: str | os.PathLike) -> None:
    """Writes what `describe` returns as CSV, TSV, JSON or JSON Lines, by the file's name.

    A table has the plain fields, and JSON has all of them, with each text exactly as it was.

    >>> write_records(task.describe(Path("new.xlsx")), "answers.csv")
    """
    check_destination(path := Path(path))
    if (kind := path.suffix.lower()) not in _SEPARATORS:
        lines: Any = [list(records)] if kind == ".json" else records
        path.write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")
        return
    names = plain_fields(records)
    rows: Any = ([record.get(name) for name in names] for record in records)
    # Without the byte-order mark, Excel takes a CSV for the system's own encoding.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=_SEPARATORS[kind])
        for row in chain([names], rows):
            writer.writerow([inert(cell) if isinstance(cell, str) else cell for cell in row])
