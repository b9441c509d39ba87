"""Opens files, plain or gzipped, turns their bytes into text, and lists folders."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from seqkit.errors import InputError

MAX_ROW_BYTES = 8_000_000
_BLOCK = 1 << 20  # characters
_LINE_END = re.compile(r"\r\r?\n|\r")


def suffix(path: str | PathLike) -> str:
    """What a file's name says that it holds, whether or not it is gzipped."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A file's bytes. What goes wrong in reading them is reported with its name."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or is not gzipped ({error}).") from error
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path} cannot be read: {cause}. Check the path.") from error


def decoded(file: Any, name: str, encoding: str | None) -> Iterator[str]:
    """The text of a buffered binary file in blocks, with its own line ends."""
    remedy = (
        "Save it as UTF-8, or set the option encoding for this call: Excel's CSV is "
        "encoding=cp1252 in Western Europe and the Americas."
    )
    problem = f"{name} is not {encoding or 'UTF-8'} text"
    text = io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)[:4]), newline="")
    try:
        block = text.read(_BLOCK).removeprefix("\ufeff")
        if block[:100].count("\0") > 1:
            raise InputError(f"{problem}: it holds zero bytes. {remedy}")
        while block:
            while block.endswith("\r") and (more := text.read(1)):
                block += more
            yield block
            block = text.read(_BLOCK)
    except UnicodeError as error:
        at = getattr(error, "start", 0)
        near = getattr(error, "object", b"")[max(0, at - 20) : at + 20]
        raise InputError(f"{problem}: it holds {near!r}. {remedy}") from error
    finally:
        text.close()


def read_blocks(path: Path, encoding: str | None = None) -> Iterator[str]:
    with opened(path) as file:
        yield from decoded(file, str(path), encoding)


def with_line_feeds(block: str) -> str:
    """One kind of line end. Files that were joined also lose the later byte-order marks."""
    return (_LINE_END.sub("\n", block) if "\r" in block else block).replace("\n\ufeff", "\n")


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(map(with_line_feeds, read_blocks(path, encoding)))


def within_limit(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Stops at a line that is too long, without reading to its end."""
    length = 0
    for block in blocks:
        first = min((at for end in "\n\r" if (at := block.find(end)) >= 0), default=len(block))
        if length + first > MAX_ROW_BYTES:
            raise InputError(
                f"{name} has a line of over {MAX_ROW_BYTES:,} bytes, which is the limit. "
                "Split it into shorter lines."
            )
        last = max(block.rfind("\n"), block.rfind("\r"))
        length = len(block) - last - 1 + (length if last < 0 else 0)
        yield block


def lines_in(blocks: Iterable[str], name: str) -> Iterator[str]:
    """The lines as `wc -l` counts them: among line feeds, a carriage return or U+2028 ends none."""
    rest, end = "", ""
    for block in within_limit(blocks, name):
        end = end or next((end for end in "\n\r" if end in block), "")
        *lines, rest = (rest + block).split(end or "\n")
        yield from (line.rstrip("\r").removeprefix("\ufeff") for line in lines)
    if rest:
        yield rest.rstrip("\r")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    return lines_in(read_blocks(path, encoding), str(path))


def files_in(folder: Path) -> list[Path]:
    """The files at any depth that are not hidden, sorted."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [file for file in files if not any(map(is_hidden, file.relative_to(folder).parts))]


def is_hidden(name: str) -> bool:
    """Also what systems leave beside files, such as Excel's lock on an open workbook.

    MLflow's default store lands in the data's folder, if that is the working directory.
    """
    left = "__MACOSX", "Thumbs.db", "desktop.ini", "mlruns"
    return name.startswith((".", "~$", "mlflow.db")) or name in left
