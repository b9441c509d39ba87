"""Reads running text: files, folders, lines, or tokens of any kind."""

import re
import unicodedata
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.reading.files import files_in, read_text
from seqkit.data.reading.tables import is_table
from seqkit.data.reading.values import (
    as_inputs,
    as_list,
    is_frame,
    is_iterable,
    is_path,
    named,
    names_file,
)
from seqkit.data.texts import TextOptions, checked_texts, texts_in
from seqkit.data.tokenizer import utf8
from seqkit.errors import InputError

_MAX_HELD_OUT = 1_000_000  # characters
_USUAL = TextOptions()


def read_texts(*data: Any, options: TextOptions = _USUAL) -> list[str]:
    """A text for each file, list or frame. Each ends with exactly one line end."""
    texts = [tidy(text).rstrip("\n") + "\n" for source in data for text in _texts(source, options)]
    if not (texts := [text for text in texts if not text.isspace()]):
        raise InputError(f"There is no text in {named(data)}. Add some.")
    return texts


def read_prompts(inputs: Any, options: TextOptions = _USUAL) -> list[str]:
    """A prompt for each string, row of a table, list of tokens or file. A `str` is no path."""
    prompts = []
    for item in as_inputs(inputs):
        if is_frame(item) or (isinstance(item, PathLike) and is_table(item)):
            prompts += texts_in(item, options)
        else:
            prompts += _texts(item, options) if isinstance(item, PathLike) else [_line(item)]
    return list(map(tidy, checked_texts(prompts)))


def tidy(text: str) -> str:
    """One Unicode form for each accent, only what a file can read, and one kind of line end."""
    return re.sub(r"\r\n?", "\n", utf8(unicodedata.normalize("NFC", text)).decode())


def split_off_end(text: str, share: float) -> tuple[str, str]:
    """Holds out about `share` of a text, from a line end or else a space if one is near."""
    size = max(1, min(int(share * len(text)), _MAX_HELD_OUT))
    near = len(text) - 2 * size, len(text) - size
    edge = text.rfind("\n", *near) + 1 or text.rfind(" ", *near) + 1 or near[1]
    if not (text[:edge].strip() and text[edge:].strip()):
        raise InputError(
            f"The text has only {len(text):,} characters, too few to hold any out. Give more, or "
            "give validation data."
        )
    return text[:edge], text[edge:]


def _texts(source: Any, options: TextOptions) -> list[str]:
    if is_path(source):
        if isinstance(source, str) and ("\n" in source or len(source) > 1000):
            raise InputError("A string is read as a path. To give the text itself, use [text].")
        files = files_in(Path(source)) if Path(source).is_dir() else [Path(source)]
        # Among other files, as in a program's source, a table is text like them.
        if all(map(is_table, files)):
            return [_joined(texts_in(file, options)) for file in files]
        return [read_text(file, options.encoding) for file in files]
    if is_frame(source):
        return [_joined(texts_in(source, options))]
    if not is_iterable(source):
        raise InputError(
            f"Data must be a text file, a folder of them, or a list of lines; got {source!r:.60}."
        )
    items = as_list(source)
    if all(map(names_file, items)):
        return [text for item in items for text in _texts(item, options)]
    return [_joined([items] if all(isinstance(item, int) for item in items) else items)]


def _joined(lines: list[Any]) -> str:
    return "\n".join(_line(line).removesuffix("\n") for line in lines)


def _line(item: Any) -> str:
    """A string as it is, or tokens with spaces between them."""
    if isinstance(item, str):
        return item
    tokens = [str(token) for token in as_list(item)] if is_iterable(item) else None
    if tokens is None or " ".join(tokens).split() != tokens:
        raise InputError(
            f"A line must be a string, or a list of tokens without white space; got {item!r:.60}."
        )
    return " ".join(tokens)
