"""An exported file, with the verbs of the template that it came from."""

import os
import threading
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from seqkit.data import Exported, Preprocessor, Stream
from seqkit.errors import InputError, MissingExtraError, SeqkitError
from seqkit.runtime import arguments, metadata, vectors


class ExportedModel(Exported):
    """A TFLite file written by seqkit. Threads may share one; their calls take turns.

    Args:
        content: The file's bytes.
        source: What to call it in errors.

    Attributes:
        metadata: The JSON object stored in the file.
    """

    def __init__(self, content: bytes, source: str = "The file") -> None:
        if find_spec("ai_edge_litert") is None:
            raise MissingExtraError("Running a TFLite file", "runtime")
        from ai_edge_litert.interpreter import Interpreter

        self.content, self.source = content, source
        try:
            interpreter = Interpreter(model_content=content)
        except ValueError as error:
            raise InputError(
                f"{source} is damaged or is not a TFLite file. Give one written by `seqkit export`."
            ) from error
        self.metadata = metadata.read(content, source)
        self.signatures = self.metadata["signatures"]
        self._runners = {name: interpreter.get_signature_runner(name) for name in self.signatures}
        self._lock = threading.Lock()

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The vocabulary, labels and readers that travel in a template's file."""
        if self.metadata["preprocessor"] is None:
            raise InputError(
                f"{self.source} holds a bare Keras model, which takes no raw data. "
                "Pass it arrays with `seqkit.runtime.load(...).run(...)`."
            )
        return Preprocessor.from_dict(self.metadata["preprocessor"])

    def predict(self, inputs: Any, **options: Any) -> list[Any]:
        """The answers for raw inputs."""
        return self.preprocessor.predict(self, inputs, **options)

    def describe(self, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        """Like `predict`, as JSON-ready records that also hold the input and the scores."""
        return self.preprocessor.describe(self, inputs, **options)

    def evaluate(self, *data: Any, **options: Any) -> dict[str, float]:
        """The task's metrics on labelled `data`."""
        return self.preprocessor.evaluate(self, *data, **options)

    def __getattr__(self, name: str) -> Any:
        """The task's own verbs, such as `generate`."""
        if vars(self).get("metadata", {}).get("preprocessor") and name in self.preprocessor.verbs:
            return partial(getattr(self.preprocessor, name), self)
        raise AttributeError(f"This exported model has no attribute {name!r}.")

    def new_stream(self) -> Stream:
        if reason := self.metadata["not_streaming"]:
            raise InputError(f"{self.source} cannot stream: {reason}.")
        return Stream(self)

    def first_state(self) -> dict[str, np.ndarray]:
        if "init" in self.signatures:
            return self.call("init")
        step = self.signatures.get("step", {"inputs": ()})
        specs = (spec for spec in step["inputs"] if spec["name"] in step["state"])
        return {spec["name"]: np.zeros(spec["shape"], spec["dtype"]) for spec in specs}

    def call(self, signature: str, /, **inputs: Any) -> dict[str, np.ndarray]:
        """One call of a signature, as an app makes it. A text input also takes `bytes`."""
        described = self._described(signature)
        arrays = arguments.checked(signature, described["inputs"], inputs)
        try:
            with self._lock:
                outputs = self._runners[signature](**arrays)
        except RuntimeError as error:
            shapes = {name: array.shape for name, array in arrays.items()}
            raise InputError(f"LiteRT cannot run the file on inputs {shapes}: {error}") from error
        return {spec["name"]: outputs[spec["name"]] for spec in described["outputs"]} or outputs

    def run(self, *inputs: Any, signature: str = "predict") -> Any:
        """A bare model's outputs for a batch: an array, or a dict by name if there are several.

        Args:
            *inputs: One array `(batch, ...)` for each input, in the order of `metadata`.
        """
        names = [spec["name"] for spec in self._described(signature)["inputs"]]
        arrays = [np.atleast_1d(array) for array in inputs]
        if len(arrays) != len(names) or len({0, *map(len, arrays)}) != 2 or not len(arrays[0]):
            raise InputError(
                f"The model takes the inputs {names}, each with the same number of rows and at "
                f"least one; got the shapes {[array.shape for array in arrays]}."
            )
        # The graph has a batch of one: the converter needs that for a loop of builtin ops.
        rows = [
            self.call(signature, **{n: x[[row]] for n, x in zip(names, arrays, strict=True)})
            for row in range(len(arrays[0]))
        ]
        outputs = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def __call__(self, batch: Any, signature: str | None = None) -> Any:
        signature = signature or "predict"
        if isinstance(batch, dict):
            batch = [batch[spec["name"]] for spec in self._described(signature)["inputs"]]
        return self.run(*batch if isinstance(batch, list | tuple) else [batch], signature=signature)

    def self_test(self) -> None:
        """Raises an error unless the file gives, on this machine, the answers stored in it."""
        if problem := vectors.failure(self, self.metadata):
            raise SeqkitError(f"{self.source} fails its test vectors: {problem}.")

    def _described(self, signature: str) -> dict[str, Any]:
        if signature not in self.signatures:
            known = list(self.signatures)
            raise InputError(f"signature must be one of {known}; got {signature!r}.")
        return self.signatures[signature]


def load(path: str | os.PathLike) -> ExportedModel:
    """Opens a file written by `seqkit export`, `Template.export` or `to_tflite`.

    >>> load("reviews.tflite").predict(["Better than I feared."])
    """
    try:
        return ExportedModel(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
