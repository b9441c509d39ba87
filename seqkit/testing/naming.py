"""Says which check failed, and on whose class."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def naming(kind: type, failure: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise  # A missing extra is no fault of the class.
    except Exception as error:  # The user's own code may raise anything.
        raise AssertionError(f"{kind.__name__}: {failure}.\n{error}") from error
