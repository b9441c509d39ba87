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
    """Writes `draft`; returns its ops and, for each batch of the job, LiteRT's outputs."""
    saved = draft.with_name("saved_model")
    with kernels.use_path("portable"):
        names = _save_signature(job, saved)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), [metadata.SIGNATURE])
    # What has no builtin op then keeps its TensorFlow name, so that it can be reported.
    converter.allow_custom_ops = True
    if job["quantize"] == "dynamic":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    model = flatbuffer_utils.read_model_from_bytearray(converter.convert())
    ops = _builtin_ops(model)
    stored = {key: job[key] for key in ("quantize", "inputs", "preprocessor")}
    metadata.attach(model, {**stored, "outputs": names})
    draft.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    return {"ops": ops, "outputs": _run(draft, job["batches"])}


def _save_signature(job: dict[str, Any], saved: Path) -> list[str]:
    """Writes the job's model as a SavedModel with a batch of one; returns its outputs' names."""
    names: list[str] = []

    def arranged(flat: Any) -> Any:
        return keras.tree.pack_sequence_as(job["layout"], flat)

    def predict(*flat: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(arranged(flat), training=False)
        names[:] = signature.output_names(outputs)
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))

    model = transfer.unpack(job["model"], arranged(job["batches"][0]))
    # From here on, this process only traces.
    backends.current().scan = loop.scan
    keras.layers.TimeDistributed.call = loop.time_distributed
    specs = [tf.TensorSpec(spec["shape"], spec["dtype"], spec["name"]) for spec in job["inputs"]]
    function = tf.function(predict, autograph=False).get_concrete_function(*specs)
    # Saving the model itself would walk and store all of its layers.
    holder = tf.Module()
    holder.weights = list(function.variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(holder, str(saved), {metadata.SIGNATURE: function}, options)
    return names


def _builtin_ops(model: Any) -> tuple[str, ...]:
    custom = sorted({code.customCode.decode() for code in model.operatorCodes if code.customCode})
    if custom:
        raise ExportError(
            f"The model uses {', '.join(custom)}, for which TFLite has no builtin op, so no file "
            "was written. Write that part of the model with other keras.ops."
        )
    indices = range(len(model.operatorCodes))
    return tuple(sorted({flatbuffer_utils.opcode_to_name(model, index) for index in indices}))


def _run(draft: Path, batches: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    try:
        exported = runtime.load(draft)
        outputs = [exported.run(*batch) for batch in batches]
    except (InputError, RuntimeError) as error:
        raise ExportError(
            f"The converted model does not run in LiteRT, so no file was written: "
            f"{error.__cause__ or error}"
        ) from error
    return [list(output.values()) if isinstance(output, dict) else [output] for output in outputs]
