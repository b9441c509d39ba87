"""Reads texts, with or without labels, from tables, folders and Python values."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.files import files_in, is_hidden, read_text
from seqkit.data.labels import Label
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
_SPLIT_NAMES = {"train", "training", "test", "testing", "dev", "val", "valid", "validation", "eval"}


@dataclass(frozen=True)
class TextReader:
    """Reads texts from any supported source. The fields are options for tables."""

    text_column: str | None = None
    label_column: str | None = None
    quotes: bool = True

    def labelled(self, *data: Any) -> tuple[list[str], list[Label]]:
        """Reads `texts, labels`, or any number of tables, folders, frames and lists of pairs."""
        if len(data) == 2 and all(map(_is_column, data)):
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
        label = label.strip() if isinstance(label, str) else label
        if _is_missing(label) or label == "":
            raise InputError(f"{where} has no label (text: {text!r:.60}). Label it or remove it.")
        if not isinstance(label, Label):
            raise InputError(f"{where} has the label {label!r:.60}. Use a string or a number.")
        # A frame turns whole numbers into floats at the first chance.
        whole = isinstance(label, float) and label.is_integer()
        yield _text(text, where), int(label) if whole else label


def _text(value: Any, where: str) -> str:
    if _is_missing(value):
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
    folders = _subfolders(root)
    if not folders:
        raise InputError(
            f"{root} has no subfolders. Put the text files of each label in a folder of that "
            "name, or give the path of a table."
        )
    _refuse_outer_folders(root, folders)
    for folder in folders:
        files = files_in(folder)
        if not files:
            raise InputError(f"The label folder {folder} is empty. Add texts or remove it.")
        for file in files:
            yield _text(read_text(file), str(file)), folder.name


def _refuse_outer_folders(root: Path, folders: list[Path]) -> None:
    """Refuses subfolders that are splits or sources of the data, rather than its labels."""
    inner = {folder: [path.name for path in _subfolders(folder)] for folder in folders}
    counts = Counter(name for names in inner.values() for name in names)
    splits = [folder for folder in folders if folder.name.lower() in _SPLIT_NAMES]
    # One name alone proves nothing: "train" is also a vehicle, and "valid" a verdict.
    outer = [folder for folder in splits if inner[folder]] or [
        folder for folder in folders if sum(counts[name] > 1 for name in inner[folder]) > 1
    ]
    names = [folder.name for folder in folders[:10]]
    if outer:
        example = min(outer, key=lambda folder: not folder.name.lower().startswith("train"))
        raise InputError(
            f"The labels in {root} would be {names}, but {example} has the subfolders "
            f"{inner[example][:10]}. If those are the labels, give {example} instead. Otherwise "
            "move the texts up into their label's folder."
        )
    if splits == folders:
        raise InputError(
            f"The folders {names} in {root} are splits, not labels. Put the texts of each label "
            f"in a subfolder of a split, and give that split, such as {folders[-1]}."
        )


def _subfolders(folder: Path) -> list[Path]:
    return [p for p in sorted(folder.iterdir()) if p.is_dir() and not is_hidden(p.name)]


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _is_column(data: Any) -> bool:
    """Whether `data` is a flat sequence of values, rather than a source of pairs."""
    if not is_iterable(data) or is_frame(data) or isinstance(data, Iterator):
        return False
    return not is_iterable(next(iter(data), None))
