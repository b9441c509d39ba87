"""Reads text files, plain or gzipped, and lists folders."""

import gzip
import zlib
from pathlib import Path

from seqkit.errors import InputError


def read_text(path: Path, newline: str | None = None) -> str:
    """The text of a UTF-8 file. `newline` is as in `open`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            text = file.read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or is not gzipped ({error}).") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if "\0" in text[:100]:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
    return text


def read_lines(path: Path) -> list[str]:
    """A file's lines, as `wc -l` counts them: a stray carriage return or U+2028 ends none."""
    text = read_text(path, newline="")
    end = "\n" if "\n" in text else "\r"
    return [line.rstrip("\r") for line in text.removesuffix(end).split(end)] if text else []


def files_in(folder: Path) -> list[Path]:
    """The files at any depth that are not hidden, sorted."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [file for file in files if not any(map(is_hidden, file.relative_to(folder).parts))]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")
