"""What the command line prints: results on standard output, all else on standard error."""

import faulthandler
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_LONGEST_TABLE = 200
"""Rows. Rich takes about a millisecond for each."""


def say(message: str, title: str = "", style: str = "") -> None:
    """Prints on standard error. `message` is never read as markup."""
    text = Text.assemble((title and f"{title}: ", style), _printable(message, keep="\n"))
    Console(stderr=True).print(text, soft_wrap=True)


def show_scores(scores: Mapping[str, float]) -> None:
    width = max(map(len, scores), default=0)
    for name, value in scores.items():
        print(f"{name:{width}}  {_cell(value)}")


def show_records(records: Sequence[Mapping[str, Any]]) -> None:
    """The plain fields of each record: a table on a terminal, or else tab-separated lines."""
    from seqkit.data.records import inert, plain_fields  # --help does without NumPy.

    if not records:
        return
    names = plain_fields(records)
    rows = [[_cell(record.get(name)) for name in names] for record in records]
    console = Console()
    if console.is_terminal and len(rows) <= _LONGEST_TABLE:
        table = Table(*names, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(table)
    else:
        print("\n".join("\t".join(map(inert, row)) for row in (names, *rows)))


def show_prose(texts: Sequence[str]) -> None:
    """Texts with their own line ends, and a blank line between them."""
    print("\n\n".join(_printable(text, keep="\n\t").rstrip("\n") for text in texts))


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hides the logs of the backends and LiteRT, and prints warnings as plain lines.

    Their native code writes to descriptor 2 whatever the log level is. So that descriptor is
    pointed at the null device, and Python's standard error moves to a copy of it.
    """
    with ExitStack() as stack:
        sys.stderr.flush()
        copy = os.dup(2)
        encoding = sys.stderr.encoding
        if sys.stderr is sys.__stderr__:
            # Left open, since log handlers made meanwhile keep it.
            stream = open(copy, "w", 1, encoding, "backslashreplace")  # noqa: SIM115
            stack.enter_context(redirect_stderr(stream))
            faulthandler.enable(stream)  # A native crash must not be silent too.
        else:
            stack.callback(os.close, copy)
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 2)
        stack.callback(os.dup2, copy, 2)
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: say(str(message), "Warning", "yellow")
        yield


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return _printable(str(value))
    # A forecast is in the user's units, which may be of any size.
    return f"{value:.4f}" if value == 0 or 1e-2 <= abs(value) < 1e15 else f"{value:.4g}"


def _printable(text: str, keep: str = "") -> str:
    """Control characters in a user's text could break a row or drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda m: m[0] if m[0] in keep else " ", text)
