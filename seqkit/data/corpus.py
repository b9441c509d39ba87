"""Reads running text: files, folders, lines, or tokens of any kind."""

import os
import re
import unicodedata
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.data.files import files_in, read_text
from seqkit.data.tables import as_list, is_frame
from seqkit.data.texts import TextReader, is_iterable
from seqkit.data.tokenizer import utf8
from seqkit.errors import InputError

_MAX_HELD_OUT = 1_000_000  # characters


def read_texts(*data: Any) -> list[str]:
    """A text for each file, list or frame. Each ends with exactly one line end."""
    texts = [tidy(text).rstrip("\n") + "\n" for source in data for text in _texts(source)]
    if not (texts := [text for text in texts if not text.isspace()]):
        named = ", ".join(str(source) for source in data if isinstance(source, str | PathLike))
        raise InputError(f"There is no text in {named or 'the data'}. Add some.")
    return texts


def read_prompts(inputs: Any) -> list[str]:
    """A prompt for each string, row of a frame, list of tokens or file. A `str` is no path."""
    prompts = []
    for item in as_list(inputs) if is_iterable(inputs) and not is_frame(inputs) else [inputs]:
        if isinstance(item, PathLike):
            prompts += _texts(item)
        else:
            prompts += TextReader().unlabelled(item if is_frame(item) else _line(item))
    return list(map(tidy, prompts))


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


def _texts(source: Any) -> list[str]:
    if isinstance(source, str | PathLike):
        if isinstance(source, str) and ("\n" in source or len(source) > 1000):
            raise InputError("A string is read as a path. To give the text itself, use [text].")
        files = files_in(Path(source)) if Path(source).is_dir() else [Path(source)]
        return list(map(read_text, files))
    if is_frame(source):
        source = TextReader().unlabelled(source)
    if not is_iterable(source):
        raise InputError(
            f"Data must be a text file, a folder of them, or a list of lines; got {source!r:.60}."
        )
    items = as_list(source)
    if all(map(names_file, items)):
        return [text for item in items for text in _texts(item)]
    if all(isinstance(item, int) for item in items):
        items = [items]
    return ["\n".join(_line(item).removesuffix("\n") for item in items)]


def names_file(item: Any) -> bool:
    """A list of nothing but these is files, and not lines that happen to be their names."""
    if isinstance(item, str):
        return os.path.isfile(item) or bool(re.fullmatch(r"\S+\.txt", item))
    return isinstance(item, PathLike)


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
