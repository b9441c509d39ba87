"""A model's inputs: their names and shapes, and random values on which to check an export."""

import keyword
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from seqkit.errors import InputError
from seqkit.export.signature import Spec
from seqkit.layers.explicit_state import declared_inputs

# Less than a block of the exported loop, one exactly, and several.
LENGTHS = (8, 32, 75)


def inputs_of(model: keras.Model) -> Any:
    """The model's symbolic inputs, laid out as it takes them."""
    if isinstance(model, keras.Function):
        return model.input
    if declared := declared_inputs(model):
        return declared[0]
    raise InputError(
        f"The model {model.name!r} does not declare its inputs. Describe them, as in "
        "to_tflite(model, path, inputs=keras.Input((None, features)))."
    )


def describe(inputs: Any) -> dict[str, Spec]:
    """Each input of the file, by name."""
    paths = keras.tree.flatten_with_path(inputs)

    def name(path: tuple[Any, ...], tensor: keras.KerasTensor) -> str:
        if isinstance(inputs, dict):
            return _joined(path)
        # The names that Keras makes up depend on what else the process has built.
        made_up = re.fullmatch(r"(keras_tensor|input_layer)(_\d+)?", tensor.name)
        return _joined(("input", *path) if made_up else (tensor.name,))

    specs = {
        name(path, x): Spec((1, *x.shape[1:]), "float32" if "float" in x.dtype else x.dtype, "")
        for path, x in paths
    }
    if len(specs) < len(paths):
        raise InputError(
            f"Some inputs' names differ only in punctuation: {list(specs)}. Rename them."
        )
    return specs


def timed(inputs: Any) -> list[bool]:
    """For each input, whether its second axis is time. The others are the same at every step."""
    shapes = [tensor.shape for tensor in keras.tree.flatten(inputs)]
    length = (
        (None,) if any(shape[1:2] == (None,) for shape in shapes) else max(shapes, key=len)[1:2]
    )
    return [bool(length) and shape[1:2] == length for shape in shapes]


def output_names(outputs: Any) -> list[str]:
    """The keys of a dict, "output" for a lone tensor, or else "output_0" and so on."""
    prefix = () if isinstance(outputs, dict) else ("output",)
    paths = keras.tree.flatten_with_path(outputs)
    return [_joined((*prefix, *path)) for path, _ in paths]


def _joined(words: Sequence[Any]) -> str:
    """A name that a TensorFlow signature keeps, and that Python takes for an argument."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, words)))
    return name + "_" * keyword.iskeyword(name) if name[:1].isalpha() else f"x{name}"


def probes(
    inputs: Any, layers: Sequence[keras.Layer], lengths: Sequence[int], level: float | None = None
) -> list[Any]:
    """Random batches of one. The longest of several ends in zeros, which usually mask.

    With a `level`, readings are positive and of about that size.
    """
    rng = np.random.default_rng(0)
    flat = keras.tree.flatten(inputs)
    embeddings = [layer for layer in layers if isinstance(layer, keras.layers.Embedding)]
    readers = {id(x): [e for e in embeddings if getattr(e, "input", None) is x] for x in flat}
    # Within a subclassed or a nested model, nothing shows which input an embedding reads.
    is_hidden = not any(readers.values())

    def probe(tensor: keras.KerasTensor, length: int) -> np.ndarray:
        shape = [1, *(size or length for size in tensor.shape[1:])]
        values: np.ndarray
        may_be_ids = len(shape) == 2 and (is_hidden or tensor.shape[1] is None)
        # `keras.Input` is float unless told otherwise, even when it carries ids.
        if readers[id(tensor)] or "float" not in tensor.dtype or (embeddings and may_be_ids):
            count = min((layer.input_dim for layer in readers[id(tensor)] or embeddings), default=2)
            values = rng.integers(0, 2 if tensor.dtype == "bool" else count, shape)
        else:
            values = rng.standard_normal(shape)
            values = values if level is None else level * np.abs(values)
        if length == max(lengths) > lengths[0] and tensor.shape[1:2] == (None,):
            values[:, -5:] = 0
        return values

    return [keras.tree.pack_sequence_as(inputs, [probe(x, n) for x in flat]) for n in lengths]


def flat_batches(inputs: Any, samples: Sequence[Any]) -> list[list[np.ndarray]]:
    """Each sample as a list of arrays, checked against `inputs` and cast to the file's types."""
    specs = describe(inputs).values()
    if not isinstance(samples, list | tuple):
        raise InputError(f"samples must be a list of batches; got a {type(samples).__name__}.")
    batches = [keras.tree.flatten(sample) for sample in samples]
    shapes = [[np.shape(array) for array in batch] for batch in batches]
    wanted = [(None, *spec.shape[1:]) for spec in specs]
    if not batches or not all(len(s) == len(wanted) and all(map(_fits, s, wanted)) for s in shapes):
        raise InputError(
            f"samples must be a list of batches with the shapes {wanted}; got {shapes!s:.200}."
        )
    return [
        [np.asarray(array, spec.dtype) for array, spec in zip(batch, specs, strict=True)]
        for batch in batches
    ]


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    sizes = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(got and size in (None, got) for got, size in sizes)
