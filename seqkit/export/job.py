"""What the converter is given for one signature, and what that signature must answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from seqkit.errors import ExportError, InputError
from seqkit.export import signature, transfer
from seqkit.keras_imports import spare_tensorflow


class Signature:
    """A model, checked and packed. `inputs` and `samples` are those of `to_tflite`."""

    def __init__(self, model: keras.Model, inputs: Any, samples: Sequence[Any] | None) -> None:
        if not isinstance(model, keras.Model):
            raise InputError(
                f"to_tflite takes a keras.Model; got {type(model).__name__}. "
                "For a template, call its `export` method."
            )
        spare_tensorflow()
        parts = transfer.parts(model)
        layers = [part for part in parts if isinstance(part, keras.Layer)]
        _refuse_stateful(layers)
        self.model = model
        self.has_half_precision = any(layer.compute_dtype.endswith("16") for layer in layers)
        self.inputs = signature.inputs_of(model) if inputs is None else inputs
        if samples is None:
            samples = signature.probes(self.inputs, layers)
        batches = signature.flat_batches(self.inputs, samples)
        self.job: dict[str, Any] = {
            "model": transfer.pack(model, parts),
            "layout": keras.tree.pack_sequence_as(self.inputs, range(len(batches[0]))),
            "inputs": signature.describe(self.inputs),
            "batches": batches,
        }

    def expected(self) -> list[list[np.ndarray]]:
        """The model's own outputs for each batch."""
        return [self._predict(batch) for batch in self.job["batches"]]

    def _predict(self, batch: list[np.ndarray]) -> list[np.ndarray]:
        outputs = self.model.predict_on_batch(keras.tree.pack_sequence_as(self.inputs, batch))
        arrays = [np.asarray(output).astype(np.float64) for output in keras.tree.flatten(outputs)]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ExportError(
                "The model's own outputs are not finite, so a file cannot be compared with it. "
                "Check its weights, or pass `samples` that suit it."
            )
        return arrays


def signatures(models: Any, inputs: Any, samples: Any) -> dict[str, Signature]:
    """The arguments of `to_tflite`, by the name of each signature."""
    if not isinstance(models, Mapping):
        return {"predict": Signature(models, inputs, samples)}
    if not models or not all(isinstance(name, str) and name.isidentifier() for name in models):
        raise InputError(f"Name each signature like a Python variable; got {list(models)}.")
    if not all(given is None or isinstance(given, Mapping) for given in (inputs, samples)):
        raise InputError(f"inputs and samples must be dicts with the keys {list(models)}.")
    return {
        name: Signature(model, (inputs or {}).get(name), (samples or {}).get(name))
        for name, model in models.items()
    }


def _refuse_stateful(layers: list[keras.Layer]) -> None:
    for layer in layers:
        if getattr(layer, "stateful", False):
            raise ExportError(
                f"The layer {layer.name!r} has stateful=True, and an exported file keeps nothing "
                "between calls. Turn that off, and export seqkit.layers.with_state(model)."
            )
