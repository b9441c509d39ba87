"""Exports a Keras model of your own."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from seqkit.errors import InputError
from seqkit.export import pipeline
from seqkit.export.report import Report

if TYPE_CHECKING:
    import keras


def to_tflite(
    model: keras.Model | Mapping[str, keras.Model],
    path: str | os.PathLike,
    quantize: str = "none",
    *,
    inputs: Any = None,
    samples: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    stream: bool | None = None,
    target: str = "phone",
    metric: Callable[[Callable[[Any], Any]], float] | None = None,
    max_loss: float | None = None,
    tolerance: float | None = None,
) -> Report:
    """Converts a Keras model, from any backend, to a TFLite file of builtin ops.

    The signature "predict" takes one sequence, of any length that the model takes. A causal model
    also gets "init" and "step". The file appears at `path` only once it has been run in LiteRT
    and agrees with `model`.

    >>> print(to_tflite(model, "model.tflite", quantize="int8", samples=[x_train[:200]]))

    Args:
        model: One model, or several by the names of their signatures, which then do not stream.
            `inputs` and `samples` go by those names too.
        quantize: "none" for float32, "dynamic" for 8-bit weights, or "int8" for integer
            activations too.
        inputs: `keras.Input`s laid out like the model's argument; a subclassed model needs them.
        samples: Real batches, on which to calibrate and to compare the file with the model.
            "int8" needs them, and otherwise random ones serve. They are not stored.
        stream: True refuses a model that cannot stream, and False leaves "init" and "step" out.
        target: "phone", or "micro" for a file with only a step, which tflite-micro runs.
        metric: Is given a function that answers a batch as the model does, and returns a score
            for which higher is better. It scores the model, and each signature of the file.
        max_loss: The most that the file's score may fall. By default 0.01.
        tolerance: The most that outputs may differ: in float32 the largest difference over the
            largest value (0.001), and quantized the root mean square over the standard deviation
            (0.1; with a `metric` 0.5, and with `max_loss` any).
    """
    pipeline.check_export(path, quantize, target)
    if quantize == "int8" and samples is None:
        raise InputError(
            'quantize="int8" measures its ranges on real data. Pass samples=[batch, ...], with '
            "sequences as long as those that the file will meet."
        )
    if max_loss is not None and metric is None:
        raise InputError("max_loss limits the fall of a metric. Pass `metric` too.")
    from seqkit.export.bare import BareModels

    models = BareModels(model, inputs, samples, stream, target)
    return pipeline.write(models.plan(metric), path, quantize, target, tolerance, max_loss)
