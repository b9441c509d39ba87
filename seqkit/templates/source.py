"""Where a template's data came from, so that an export can read its validation data again."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class Source(NamedTuple):
    """The arguments of a `fit`. A saved model keeps them only if they are paths."""

    data: tuple[Any, ...]
    validation: tuple[Any, ...]

    @classmethod
    def of(cls, data: tuple[Any, ...], validation: tuple[Any, ...]) -> "Source | None":
        """None if it cannot be read twice. With `validation`, the training data is not kept."""
        if any(isinstance(part, Iterator) for part in validation or data):
            return None
        parts = tuple(Path(x).absolute() if _is_path(x) else x for x in validation or data)
        return cls((), parts) if validation else cls(parts, ())

    @property
    def is_gone(self) -> bool:
        return any(isinstance(x, Path) and not x.exists() for x in (*self.data, *self.validation))

    def to_dict(self) -> dict[str, list[str]] | None:
        if not all(isinstance(part, Path) for part in (*self.data, *self.validation)):
            return None
        return {name: list(map(str, parts)) for name, parts in self._asdict().items()}

    @classmethod
    def from_dict(cls, saved: dict[str, list[str]]) -> "Source":
        return cls(**{name: tuple(map(Path, paths)) for name, paths in saved.items()})


def _is_path(part: Any) -> bool:
    return isinstance(part, str | os.PathLike) and os.path.exists(part)
