"""Traces, converts and runs a model. Only the child process imports this."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from seqkit import kernels, runtime
from seqkit.errors import ExportError, InputError
from seqkit.export import loop, signature, transfer
from seqkit.kernels import backends
from seqkit.runtime import metadata


def convert(job: dict[str, Any], draft: Path) -> dict[str, Any]:
    """Writes `draft`; returns its ops and, for each batch of each signature, LiteRT's outputs."""
    saved, parts = draft.with_name("saved_model"), job["signatures"]
    with kernels.use_path("portable"):
        described = _save(parts, saved)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), list(parts))
    # What has no builtin op then keeps its TensorFlow name, so that it can be reported.
    converter.allow_custom_ops = True
    if job["quantize"] == "dynamic":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    model = flatbuffer_utils.read_model_from_bytearray(converter.convert())
    ops = _builtin_ops(model)
    stored = {key: job[key] for key in ("quantize", "preprocessor")}
    metadata.attach(model, {**stored, "signatures": described})
    draft.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    return {"ops": ops, "outputs": {n: _run(draft, n, p["batches"]) for n, p in parts.items()}}


def _save(parts: dict[str, Any], saved: Path) -> dict[str, Any]:
    """Writes a SavedModel with a batch of one; returns each signature's inputs and outputs."""
    models = {
        name: transfer.unpack(part["model"], _arranged(part, part["batches"][0]))
        for name, part in parts.items()
    }
    # From here on, this process only traces.
    backends.current().scan = loop.scan
    keras.layers.TimeDistributed.call = loop.time_distributed
    functions, described = {}, {}
    for name, part in parts.items():
        functions[name], outputs = _trace(models[name], part)
        described[name] = {"inputs": part["inputs"], "outputs": outputs}
    # Saving the models themselves would walk and store all of their layers.
    holder = tf.Module()
    holder.weights = [weight for function in functions.values() for weight in function.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(holder, str(saved), functions, options)
    return described


def _trace(model: keras.Model, part: dict[str, Any]) -> tuple[Any, list[str]]:
    """A concrete function, and its outputs' names."""
    names: list[str] = []

    def predict(*flat: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(_arranged(part, flat), training=False)
        names[:] = signature.output_names(outputs)
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))

    specs = [tf.TensorSpec(spec["shape"], spec["dtype"], spec["name"]) for spec in part["inputs"]]
    return tf.function(predict, autograph=False).get_concrete_function(*specs), names


def _arranged(part: dict[str, Any], flat: Any) -> Any:
    return keras.tree.pack_sequence_as(part["layout"], flat)


def _builtin_ops(model: Any) -> tuple[str, ...]:
    custom = sorted({code.customCode.decode() for code in model.operatorCodes if code.customCode})
    if custom:
        raise ExportError(
            f"The model uses {', '.join(custom)}, for which TFLite has no builtin op, so no file "
            "was written. Write that part of the model with other keras.ops."
        )
    indices = range(len(model.operatorCodes))
    return tuple(sorted({flatbuffer_utils.opcode_to_name(model, index) for index in indices}))


def _run(draft: Path, name: str, batches: list[list[np.ndarray]]) -> list[dict[str, np.ndarray]]:
    try:
        exported = runtime.load(draft)
        outputs = [exported.run(*batch, signature=name) for batch in batches]
    except (InputError, RuntimeError) as error:
        raise ExportError(
            f"The converted model does not run in LiteRT, so no file was written: "
            f"{error.__cause__ or error}"
        ) from error
    first = exported.metadata["signatures"][name]["outputs"][0]
    return [output if isinstance(output, dict) else {first: output} for output in outputs]
