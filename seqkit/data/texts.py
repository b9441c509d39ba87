"""Reads texts, with or without labels, from tables, folders and Python values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.folders import label_folders
from seqkit.data.labels import Label, label_column, labelled_rows
from seqkit.data.notices import left_out, warn
from seqkit.data.reading.columns import MAX_TITLE_ROWS, Column
from seqkit.data.reading.delimited import SEPARATORS
from seqkit.data.reading.files import files_in, read_blocks, read_lines, suffix, with_line_feeds
from seqkit.data.reading.options import FileOptions
from seqkit.data.reading.tables import is_table, read_table
from seqkit.data.reading.values import (
    as_inputs,
    as_list,
    is_column,
    is_frame,
    is_iterable,
    is_missing,
    is_path,
    named,
)
from seqkit.errors import InputError
from seqkit.options import option

MAX_CHARACTERS = 1_000_000
Labelled = tuple[list[str], list[Label]]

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


@dataclass(frozen=True, kw_only=True)
class TextOptions(FileOptions):
    """Those of a table of texts."""

    text_column: str | None = option(None, "The column of texts, if its name is unusual.")

    @property
    def text(self) -> Column:
        return Column("text_column", _TEXT_NAMES, self.text_column)


@dataclass(frozen=True, kw_only=True)
class LabelledTextOptions(TextOptions):
    """Those of a table of texts and their labels."""

    label_column: str | None = option(None, "The column of labels, if its name is unusual.")


class TextReader(LabelledTextOptions):
    """Reads texts from any supported source."""

    def labelled(self, *data: Any) -> Labelled:
        """Reads `texts, labels`, or any number of tables, folders, frames and lists of pairs."""
        if len(data) == 2 and all(map(is_column, data)):
            parts = [_labelled(as_list(data[0]), as_list(data[1]), "the data")]
        else:
            parts = [part for source in data for part in self._parts(source)]
        texts = [text for own, _ in parts for text in own]
        if not texts:
            raise InputError(f"There are no labelled texts in {named(data)}. Add some.")
        if empty := sum(not text.strip() for text in texts):
            if empty == len(texts):
                raise InputError("Every text is empty. Is text_column the right one?")
            warn(f"{empty:,} of {len(texts):,} texts are empty.")
        return texts, [label for _, own in parts for label in own]

    def unlabelled(self, inputs: Any) -> list[str]:
        """Reads a text, a path or a frame, or a list of them. A `str` is never taken as a path.

        A `.txt` file has a text on each line, a folder one in each file; other files are tables.
        So are a `.txt` file with a header, and the files of a folder that has nothing else.
        """
        texts: list[Any] = []
        for item in as_inputs(inputs):
            if isinstance(item, PathLike) and Path(item).is_dir():
                texts += self._in_files(files_in(Path(item)))
            elif isinstance(item, PathLike) and suffix(item) == ".txt":
                lines = list(read_lines(Path(item), self.encoding))
                is_tabular = self.mark or self._has_header(lines)
                texts += texts_in(item, self) if is_tabular else checked_texts(lines, str(item))
            elif isinstance(item, PathLike) or is_frame(item):
                texts += texts_in(item, self)
            else:
                texts.append(item)
        return checked_texts(texts)

    def _parts(self, source: Any) -> Iterator[Labelled]:
        if is_path(source) and Path(source).is_dir():
            for folder in label_folders(Path(source), "texts", ", or give the path of a table"):
                if not (files := files_in(folder)):
                    raise InputError(f"The label folder {folder} is empty. Add texts or remove it.")
                texts = self._in_files(files)
                yield texts, [folder.name] * len(texts)
        elif is_path(source) or is_frame(source):
            label = label_column(self.label_column)
            table = read_table(source, [self.text, label], self)
            yield _labelled(table.texts(self.text), table.values(label), table.source)
        else:
            rows = list(source) if is_iterable(source) else [source]
            for row in rows:
                if not is_iterable(row) or is_frame(row) or len(row) != 2:
                    raise InputError(
                        "Data must be a table, a folder for each label, a data frame, (text, "
                        f"label) pairs, or texts and labels as two arguments; got {row!r:.60}."
                    )
            yield _labelled(as_list(r[0] for r in rows), as_list(r[1] for r in rows), "the data")

    def _has_header(self, lines: list[str]) -> bool:
        """As in Excel's "Unicode Text". In a sentence, a space follows a comma."""
        return any(
            self.text.matches(line.split(mark))
            and 2 * sum(mark in other for other in lines) > len(lines)
            for mark in SEPARATORS
            for line in lines[:MAX_TITLE_ROWS]
            if mark in line and f"{mark} " not in line
        )

    def _in_files(self, files: list[Path]) -> list[str]:
        if all(map(is_table, files)):
            return [text for file in files for text in texts_in(file, self)]
        return list(map(self._whole, files))

    def _whole(self, file: Path) -> str:
        text = ""
        for block in read_blocks(file, self.encoding):
            text = _text(text + with_line_feeds(block), str(file))
        return text


def texts_in(data: Any, options: TextOptions) -> list[str]:
    """The column of texts in a table's file or a frame."""
    table = read_table(data, [options.text], options, keep_blank=True)
    return checked_texts(table.texts(options.text), table.source)


def checked_texts(values: list[Any], source: str = "") -> list[str]:
    """Strings within the limit. A missing one is empty."""
    return [
        value
        if isinstance(value, str) and len(value) <= MAX_CHARACTERS
        else _text(value, f"Row {row} of {source}" if source else f"Input {row}")
        for row, value in enumerate(values, 1)
    ]


def _labelled(texts: list[Any], labels: list[Any], source: str) -> Labelled:
    if len(texts) != len(labels):
        raise InputError(f"Got {len(texts)} texts and {len(labels)} labels. Give one for each.")
    texts = checked_texts(texts, source)
    kept, labels = labelled_rows(labels, source)
    texts = list(compress(texts, kept))
    # A row of units or of sums has no text, and a label that no text has.
    real = {label for text, label in zip(texts, labels, strict=True) if text.strip()}
    kept = [label in real or not real for label in labels]
    left_out(kept.count(False), source, "for having neither a text nor a label that texts have")
    return list(compress(texts, kept)), list(compress(labels, kept))


def _text(value: Any, where: str) -> str:
    if is_missing(value):
        return ""
    if not isinstance(value, str):
        raise InputError(f"{where} must be a string; got {type(value).__name__} {value!r:.60}.")
    if len(value) > MAX_CHARACTERS:
        raise InputError(
            f"{where} has over {MAX_CHARACTERS:,} characters, which is the limit. "
            "Split it into shorter texts."
        )
    return value
