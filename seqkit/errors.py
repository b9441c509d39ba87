"""The errors that seqkit raises on purpose. The command line prints these without a traceback."""

import re


class SeqkitError(Exception):
    """A problem whose message tells the user what to do."""


class InputError(SeqkitError, ValueError):
    """A file, option or argument that cannot be used."""


class MissingExtraError(SeqkitError, ImportError):
    """An optional dependency that is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(f'{purpose} needs the [{extra}] extra: pip install "seqkit[{extra}]"')


class ExportError(SeqkitError, RuntimeError):
    """A model that could not be converted, or whose converted form failed its check."""


class CheckpointWarning(UserWarning):
    """A checkpoint that could not be written. The training goes on."""


class DataWarning(UserWarning):
    """Something in the data that was handled, and that its owner should know about."""


def plain(message: str) -> str:
    """Another library's message without the terminal's escapes, with which Keras sets bold."""
    return re.sub(r"\x1b\[\d+m", "", message)
