"""The part of a task that is not its network, shared by a template and its exported file."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from seqkit.errors import InputError
from seqkit.options import Options as NoOptions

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
