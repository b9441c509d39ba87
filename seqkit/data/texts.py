"""Reads texts, with or without labels, from tables, folders and Python values."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.files import files_in, read_text
from seqkit.data.folders import label_folders
from seqkit.data.labels import Label, checked_label, is_missing
from seqkit.data.tables import Column, as_list, is_frame, read_columns
from seqkit.errors import InputError

MAX_CHARACTERS = 1_000_000

_TEXT_NAMES = (
    "text",
    "sentence",
    "review",
    "review_text",
    "comment",
    "tweet",
    "message",
    "content",
)
_LABEL_NAMES = ("label", "labels", "sentiment", "class", "category", "target", "polarity")


@dataclass(frozen=True)
class TextReader:
    """Reads texts from any supported source. The fields are options for tables."""

    text_column: str | None = None
    label_column: str | None = None
    quotes: bool = True

    def labelled(self, *data: Any) -> tuple[list[str], list[Label]]:
        """Reads `texts, labels`, or any number of tables, folders, frames and lists of pairs."""
        if len(data) == 2 and all(map(is_column, data)):
            pairs = list(_pair(as_list(data[0]), as_list(data[1]), "the data"))
        else:
            pairs = [pair for source in data for pair in self._pairs(source)]
        if not pairs:
            named = ", ".join(str(source) for source in data if isinstance(source, str | PathLike))
            raise InputError(f"There are no labelled texts in {named or 'the data'}. Add some.")
        if empty := sum(not text.strip() for text, _ in pairs):
            if empty == len(pairs):
                raise InputError("Every text is empty. Is text_column the right one?")
            warnings.warn(f"{empty:,} of {len(pairs):,} texts are empty.", stacklevel=2)
        return [text for text, _ in pairs], [label for _, label in pairs]

    def unlabelled(self, inputs: Any) -> list[str]:
        """Reads a text, a path or a frame, or a list of them. A `str` is never taken as a path.

        A `.txt` file has a text on each line, a folder one in each file; other files are tables.
        """
        if isinstance(inputs, str | PathLike) or is_frame(inputs) or not is_iterable(inputs):
            inputs = [inputs]
        texts: list[Any] = []
        for item in as_list(inputs):
            if isinstance(item, PathLike) and Path(item).is_dir():
                texts += map(read_text, files_in(Path(item)))
            elif isinstance(item, PathLike) and Path(item).suffix.lower() == ".txt":
                content = read_text(Path(item))
                texts += content.removesuffix("\n").split("\n") if content else []
            elif isinstance(item, PathLike) or is_frame(item):
                texts += read_columns(item, [self._text], self.quotes)[0]
            else:
                texts.append(item)
        return [_text(text, f"Input {row}") for row, text in enumerate(texts, 1)]

    @property
    def _text(self) -> Column:
        return Column("text_column", _TEXT_NAMES, self.text_column)

    def _pairs(self, source: Any) -> Iterator[tuple[str, Label]]:
        if isinstance(source, str | PathLike) and Path(source).is_dir():
            yield from _read_folders(Path(source))
        elif isinstance(source, str | PathLike) or is_frame(source):
            label = Column("label_column", _LABEL_NAMES, self.label_column)
            texts, labels = read_columns(source, [self._text, label], self.quotes)
            yield from _pair(texts, labels, "the data frame" if is_frame(source) else str(source))
        else:
            rows = list(source) if is_iterable(source) else [source]
            for row in rows:
                if not is_iterable(row) or is_frame(row) or len(row) != 2:
                    raise InputError(
                        "Data must be a table, a folder for each label, a data frame, (text, "
                        f"label) pairs, or texts and labels as two arguments; got {row!r:.60}."
                    )
            yield from _pair(as_list(r[0] for r in rows), as_list(r[1] for r in rows), "the data")


def _pair(texts: list[Any], labels: list[Any], source: str) -> Iterator[tuple[str, Label]]:
    if len(texts) != len(labels):
        raise InputError(f"Got {len(texts)} texts and {len(labels)} labels. Give one for each.")
    for row, (text, label) in enumerate(zip(texts, labels, strict=True), 1):
        where = f"Row {row} of {source}"
        label = checked_label(label, where, f"text: {text!r:.60}")
        yield _text(text, where), label


def _text(value: Any, where: str) -> str:
    if is_missing(value):
        return ""
    if not isinstance(value, str):
        raise InputError(f"{where} must be a string; got {type(value).__name__} {value!r:.60}.")
    if len(value) > MAX_CHARACTERS:
        raise InputError(
            f"{where} has {len(value):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Split it into shorter texts."
        )
    return value


def _read_folders(root: Path) -> Iterator[tuple[str, Label]]:
    for folder in label_folders(root, "texts", ", or give the path of a table"):
        files = files_in(folder)
        if not files:
            raise InputError(f"The label folder {folder} is empty. Add texts or remove it.")
        for file in files:
            yield _text(read_text(file), str(file)), folder.name


def is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def is_column(data: Any) -> bool:
    """Whether `data` is a flat sequence of values, rather than a source of pairs."""
    if not is_iterable(data) or is_frame(data) or isinstance(data, Iterator):
        return False
    return not is_iterable(next(iter(data), None))
