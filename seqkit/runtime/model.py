"""An exported file, with the verbs of the template that it came from."""

import os
import threading
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from seqkit.data import Preprocessor
from seqkit.data.preprocessor import RowByRow
from seqkit.errors import InputError, MissingExtraError
from seqkit.runtime import metadata


class ExportedModel:
    """A TFLite file written by seqkit. Threads may share one; their calls take turns.

    Attributes:
        metadata: The JSON object stored in the file.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        if find_spec("ai_edge_litert") is None:
            raise MissingExtraError("Running a TFLite file", "runtime")
        from ai_edge_litert.interpreter import Interpreter

        self.path = Path(path)
        try:
            content = self.path.read_bytes()
            interpreter = Interpreter(model_content=content)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        except ValueError as error:
            raise InputError(
                f"{path} is damaged or is not a TFLite file. Give one written by `seqkit export`."
            ) from error
        self.metadata = metadata.read(content, str(path))
        self._runners = {
            name: interpreter.get_signature_runner(name) for name in self.metadata["signatures"]
        }
        self._lock = threading.Lock()

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The vocabulary, labels and readers that travel in a template's file."""
        if self.metadata["preprocessor"] is None:
            raise InputError(
                f"{self.path} holds a bare Keras model, which takes no raw data. "
                "Pass it arrays with `seqkit.runtime.load(...).run(...)`."
            )
        return Preprocessor.from_dict(self.metadata["preprocessor"])

    def predict(self, inputs: Any, **options: Any) -> list[Any]:
        """The answers for raw inputs."""
        return self.preprocessor.predict(self._run, inputs, **options)

    def describe(self, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        """Like `predict`, as JSON-ready records that also hold the input and the scores."""
        return self.preprocessor.describe(self._run, inputs, **options)

    def evaluate(self, *data: Any, **options: Any) -> dict[str, float]:
        """The task's metrics on labelled `data`."""
        return self.preprocessor.evaluate(self._run, *data, **options)

    def __getattr__(self, name: str) -> Any:
        """The task's own verbs, such as `generate`."""
        if vars(self).get("metadata", {}).get("preprocessor") and name in self.preprocessor.verbs:
            return partial(getattr(self.preprocessor, name), self._run)
        raise AttributeError(f"This exported model has no attribute {name!r}.")

    def run(self, *inputs: Any, signature: str | None = None) -> Any:
        """The network's outputs for a batch: an array, or a dict by name if there are several.

        Args:
            *inputs: One array `(batch, ...)` for each input, in the order of `metadata`.
            signature: Which to run, if the file has several.
        """
        signature = self._chosen(signature)
        specs, names = (self.metadata["signatures"][signature][k] for k in ("inputs", "outputs"))
        arrays = dict(zip((spec["name"] for spec in specs), _checked(inputs, specs), strict=True))
        # The graph has a batch of one: the converter needs that for a loop of builtin ops.
        rows = [
            self._invoke(signature, {name: a[row : row + 1] for name, a in arrays.items()})
            for row in range(len(inputs[0]))
        ]
        outputs = {name: np.concatenate([row[name] for row in rows]) for name in names}
        return outputs if len(names) > 1 else outputs[names[0]]

    @property
    def _run(self) -> RowByRow:
        return RowByRow(self._run_batch)

    def _chosen(self, signature: str | None) -> str:
        known = list(self._runners)
        if signature is None and len(known) == 1:
            return known[0]
        if signature is None or signature not in known:
            raise InputError(f"signature must be one of {known}; got {signature!r}.")
        return signature

    def _invoke(self, signature: str, row: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            with self._lock:
                return self._runners[signature](**row)
        except RuntimeError as error:
            shapes = {name: array.shape for name, array in row.items()}
            raise InputError(f"LiteRT cannot run the file on inputs {shapes}: {error}") from error

    def _run_batch(self, batch: Any, signature: str | None = None) -> Any:
        run = partial(self.run, signature=signature)
        if isinstance(batch, dict):
            specs = self.metadata["signatures"][self._chosen(signature)]["inputs"]
            return run(*(batch[spec["name"]] for spec in specs))
        if batch.ndim != 2 or batch.dtype.kind != "i":
            return run(batch)
        # Rows of ids run without their padding, as in an app, and each distinct row once.
        lengths = ((batch != 0) * np.arange(1, batch.shape[1] + 1)).max(axis=1, initial=1)
        rows = {row.tobytes(): row[None, :n] for row, n in zip(batch, lengths, strict=True)}
        outputs = {key: run(row) for key, row in rows.items()}
        return np.concatenate([outputs[row.tobytes()] for row in batch])


def load(path: str | os.PathLike) -> ExportedModel:
    """Opens a file written by `seqkit export`, `Template.export` or `to_tflite`.

    >>> load("reviews.tflite").predict(["Better than I feared."])
    """
    return ExportedModel(path)


def _checked(inputs: tuple[Any, ...], specs: list[dict[str, Any]]) -> list[np.ndarray]:
    if len(inputs) != len(specs):
        names = [spec["name"] for spec in specs]
        raise InputError(f"The model takes the inputs {names}; got {len(inputs)} arrays.")
    arrays = [np.ascontiguousarray(x, s["dtype"]) for x, s in zip(inputs, specs, strict=True)]
    for array, spec in zip(arrays, specs, strict=True):
        shape = (len(arrays[0]), *spec["shape"][1:])
        fits = all(n in (None, got) for n, got in zip(shape, array.shape, strict=False))
        if array.ndim != len(shape) or not fits or not array.size:
            raise InputError(
                f"The input {spec['name']!r} must have the shape {shape}, with at least one row "
                f"and one step; got {array.shape}."
            )
    return arrays
