"""Traces signatures and converts them to a float32 file. Only the child process imports this."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seqkit.errors import ExportError
from seqkit.export import fourier, loop, micro
from seqkit.export.flatbuffer import File
from seqkit.export.signature import Signature, Spec
from seqkit.export.state import State
from seqkit.kernels import backends

_STARTED = "started"


def convert(
    signatures: Mapping[str, Signature], target: str, scratch: Path
) -> tuple[bytes, dict[str, Any]]:
    """The file, and the description of each signature."""
    # From here on, this process only traces.
    backends.current().scan = loop.scan
    keras.layers.TimeDistributed.call = loop.time_distributed
    if target == "micro":
        keras.ops.rfft = fourier.rfft
    # The first leads the file. LiteRT's Java API is leanest there, and a step is called most.
    signatures = dict(sorted(signatures.items(), key=lambda pair: not pair[1].carries))
    carrying = [signature for signature in signatures.values() if signature.carries]
    start = _Start(carrying[0], from_zeros=target == "micro") if carrying else None
    if start and target != "micro":
        signatures = {"init": start.signature(), **signatures}
    functions, described = {}, {}
    for name, signature in signatures.items():
        functions[name], described[name] = _trace(signature, start if signature.carries else None)

    # Saving the models themselves would walk and store all of their layers.
    holder = tf.Module()
    holder.weights = [weight for function in functions.values() for weight in function.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(holder, str(scratch), functions, options)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(scratch), list(functions))
    # What has no builtin op then keeps its TensorFlow name, so that it can be reported.
    converter.allow_custom_ops = True
    file = File.read(converter.convert())
    if target == "micro":
        micro.respell(file)
    for name, entry in described.items():
        sides = ([spec["name"] for spec in entry[side]] for side in ("inputs", "outputs"))
        file.arrange(name, *sides)
        for spec, tensor in zip(entry["inputs"], file.signatures[name].graph.inputs, strict=True):
            if spec["capacity"]:
                tensor.shape = [length or spec["capacity"] for length in spec["shape"]]
    file.lead_with(next(name for name in described if name != "init"))
    return file.write(), described


class _Start:
    """The state with which a stream begins.

    A microcontroller runs one graph, so there a state of zeros must stand for it.
    """

    def __init__(self, signature: Signature, from_zeros: bool) -> None:
        state = State()
        _concrete(lambda **inputs: signature.function(state, **inputs), signature.inputs)
        self.values = {name: np.asarray(first()) for name, first in state.first.items()}
        self.descriptions = state.descriptions
        self.replaced = [name for name, x in self.values.items() if from_zeros and x.any()]
        if self.replaced:
            self.values[_STARTED] = np.zeros(1, np.float32)
            self.descriptions[_STARTED] = "Whether a step has been taken."

    def signature(self) -> Signature:
        def init() -> dict[str, tf.Tensor]:
            return {name: tf.constant(value) for name, value in self.values.items()}

        return Signature(init, "The state with which a stream begins.", {}, self.descriptions)

    def specs(self, beams: bool) -> dict[str, Spec]:
        return {
            name: Spec((None, *x.shape[1:]) if beams else x.shape, x.dtype.name, description)
            for (name, x), description in zip(
                self.values.items(), self.descriptions.values(), strict=True
            )
        }

    def call(self, signature: Signature, tensors: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The outputs of a signature that carries the state, and then the new state."""
        given = {name: tensors.pop(name) for name in self.values}
        for name in self.replaced:
            given[name] = tf.where(given[_STARTED] > 0, given[name], self.values[name])
        outputs = signature.function(state := State(given), **tensors)
        if clash := sorted(set(self.values) & {*outputs, *signature.inputs}):
            raise ExportError(f"The state has taken the names {clash}. Choose others.")
        new = given | state.new | ({_STARTED: tf.ones(1)} if self.replaced else {})
        return outputs | new


def _trace(signature: Signature, start: _Start | None) -> tuple[Any, dict[str, Any]]:
    """A concrete function, and its description."""
    state = start.specs(signature.beams) if start else {}
    inputs, outputs = {**signature.inputs, **state}, {}

    def function(**tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        results = start.call(signature, tensors) if start else signature.function(**tensors)
        for name, x in results.items():
            shape = tuple(x.shape) if x.shape.rank is not None else (None,)
            found = Spec(shape, x.dtype.name, signature.outputs.get(name, ""))
            outputs[name] = state.get(name, found)
        return results

    concrete = _concrete(function, inputs)
    described = {
        side: [{"name": name, **spec._asdict()} for name, spec in specs.items()]
        for side, specs in (("inputs", inputs), ("outputs", outputs))
    }
    return concrete, {"description": signature.description, **described, "state": list(state)}


def _concrete(function: Any, inputs: Mapping[str, Spec]) -> Any:
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()]

    def positional(*tensors: tf.Tensor) -> Any:
        return function(**dict(zip(inputs, tensors, strict=True)))

    return tf.function(positional, autograph=False).get_concrete_function(*specs)
