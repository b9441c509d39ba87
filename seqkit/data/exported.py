"""An exported file as a preprocessor sees it, and a stream through it."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import numpy as np

from seqkit.errors import InputError


class Exported(ABC):
    """The `Run` of a file. Its signatures take raw input, so a preprocessor calls them by name.

    Attributes:
        signatures: The description of each, as in the file's metadata.
    """

    signatures: dict[str, Any]

    @abstractmethod
    def __call__(self, batch: Any, signature: str | None = None) -> Any:
        """The outputs for a batch, from a signature that takes a network's own inputs."""

    @abstractmethod
    def call(self, signature: str, /, **inputs: Any) -> dict[str, np.ndarray]:
        """One call of a signature, as an app makes it."""

    @abstractmethod
    def first_state(self) -> dict[str, np.ndarray]:
        """The state with which a stream begins. It is empty if the file carries none."""

    @abstractmethod
    def new_stream(self) -> "Stream":
        """A stream that is independent of all others."""


class Stream:
    """One sequence, taken a step at a time. It holds nothing but its `state`, a dict of arrays.

    >>> stream = seqkit.runtime.load("model.tflite").new_stream()
    >>> stream.step(reading)
    """

    def __init__(self, file: Exported) -> None:
        self._file = file
        self.reset()

    def reset(self) -> None:
        """Begins a new sequence."""
        self.state = self._file.first_state()

    def copy(self) -> Self:
        """A stream that goes on from here on its own, as the branches of a search do."""
        twin = copy(self)
        twin.state = {name: part.copy() for name, part in self.state.items()}
        return twin

    def step(self, *inputs: Any, **named: Any) -> Any:
        """The outputs of the signature "step": an array, or a dict by name if there are several.

        Inputs go by name or in the file's order, and may leave out axes of size one.
        """
        specs = self._file.signatures[self._signature("step")]["inputs"]
        specs = {spec["name"]: spec for spec in specs if spec["name"] not in self.state}
        given = dict(zip(specs, inputs, strict=False)) | named
        if given.keys() != specs.keys() or len(inputs) + len(named) != len(specs):
            got = f"{len(inputs)} arrays" + f" and {list(named)}" * bool(named)
            raise InputError(f"A step takes the inputs {list(specs)}; got {got}.")
        for name, value in given.items():
            shape = specs[name]["shape"]
            if None not in shape and np.squeeze(value).shape == tuple(n for n in shape if n != 1):
                given[name] = np.reshape(value, shape)
        outputs = self.call(**given)
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def call(self, signature: str = "step", /, **inputs: Any) -> dict[str, np.ndarray]:
        """Calls any signature that carries the state; returns its other outputs."""
        outputs = self._file.call(self._signature(signature), **inputs, **self.state)
        self.state = {name: outputs.pop(name) for name in self.state}
        return outputs

    def _signature(self, name: str) -> str:
        if not self._file.signatures.get(name, {}).get("state"):
            known = [key for key, found in self._file.signatures.items() if found["state"]]
            raise InputError(f"The signatures that carry a state are {known}; got {name!r}.")
        return name
