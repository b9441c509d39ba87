"""The part of a task that is not its network, shared by a template and its exported file."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields, make_dataclass, replace
from functools import cache, wraps
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from seqkit.errors import InputError
from seqkit.options import Options as NoOptions

T = TypeVar("T")
Run = Callable[..., Any]
"""A network, from a padded batch to a row of outputs for each row. Each is an array or a dict.

Where a task deploys several models, a second argument names one. A file's is an `Exported`.
"""


class Preprocessor(ABC):
    """Turns raw data into a network's inputs, and its outputs into answers and scores.

    The network arrives as a `Run`, so the same code serves Keras and LiteRT. A subclass sets
    `kind`, the name under which `from_dict` finds it again.
    """

    kind: ClassVar[str]
    #: The keyword arguments that `predict` and `describe` take.
    Options: ClassVar[type[NoOptions]] = NoOptions
    #: Those that `evaluate` takes.
    EvaluationOptions: ClassVar[type[NoOptions]] = NoOptions
    #: Those that all three take, about how to read the data. They are fields of a `reader`.
    Reading: ClassVar[type[NoOptions]] = NoOptions
    #: Further methods that take a `Run` first, and that an exported file offers too.
    verbs: ClassVar[tuple[str, ...]] = ()
    #: The field of `describe`'s records to print as running text, where a table would not do.
    prose: ClassVar[str | None] = None
    _kinds: ClassVar[dict[str, type["Preprocessor"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls._kinds[cls.kind] = cls

    @abstractmethod
    def predict(self, run: Run, inputs: Any) -> list[Any]:
        """One answer for each raw input."""

    @abstractmethod
    def describe(self, run: Run, inputs: Any) -> list[dict[str, Any]]:
        """For each raw input, a JSON-ready record of it, its answer and the scores behind that."""

    @abstractmethod
    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        """The task's metrics for the answers that `predict` gives on `data`."""

    @classmethod
    def options_of(cls, verb: str) -> type[NoOptions]:
        """All the keyword arguments of `evaluate`, or of a method that answers."""
        kinds: Any = cls.EvaluationOptions if verb == "evaluate" else cls.Options, cls.Reading
        return _joined(*kinds)

    def reading(self, **options: Any) -> Self:
        """A copy that reads data with these `Reading` options."""
        own: Any = self
        return replace(own, reader=replace(own.reader, **options))

    def probes(self) -> Any:
        """Synthetic network inputs for checking an export, if random ones do not suit.

        It is a list of batches, or where a task deploys several models a list for each name.
        """
        return None

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        """For a task with signatures of its own: outputs for synthetic raw inputs, by name.

        An export compares the model's with the file's, so they should cover every signature.
        """
        raise NotImplementedError(f"{type(self).__name__} must define trial, to check its file.")

    def for_apps(self) -> dict[str, Any]:
        """What an app needs beside the signatures, such as the labels. It must be JSON-ready."""
        return {}

    @abstractmethod
    def get_config(self) -> dict[str, Any]:
        """JSON-ready arguments of `from_config`."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    def to_dict(self) -> dict[str, Any]:
        """Everything that `Preprocessor.from_dict` needs, ready for JSON."""
        return {"kind": self.kind, "config": self.get_config()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Preprocessor":
        """Rebuilds a preprocessor of any kind from `to_dict`."""
        if saved["kind"] not in cls._kinds:
            raise InputError(
                f"The model needs the preprocessor {saved['kind']!r}, and only "
                f"{sorted(cls._kinds)} are known. Import the module that defines it first."
            )
        return cls._kinds[saved["kind"]].from_config(saved["config"])


def reads_files(method: Callable[..., T]) -> Callable[..., T]:
    """Lets a preprocessor's method take its `Reading` options too, for that call alone."""

    @wraps(method)
    def call(self: Preprocessor, *arguments: Any, **options: Any) -> T:
        if options:
            self.options_of(method.__name__).create(options)
            own = {f.name: options.pop(f.name) for f in fields(self.Reading) if f.name in options}
            self = self.reading(**own) if own else self
        return method(self, *arguments, **options)

    return call


@cache
def _joined(*kinds: type[NoOptions]) -> type[NoOptions]:
    bases = tuple(kind for kind in kinds if kind is not NoOptions) or (NoOptions,)
    return make_dataclass("Options", [], bases=bases, frozen=True, kw_only=True)
