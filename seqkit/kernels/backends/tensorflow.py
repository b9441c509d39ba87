"""The engine on TensorFlow: kernels run as Python functions of the graph, on views of tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from keras import StatelessScope, ops, tree
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

from seqkit.kernels.backends import Advance, is_exporting
from seqkit.kernels.cpu.memory import empty
from seqkit.kernels.cpu.operation import Operation, refuse_second_derivative
from seqkit.kernels.sweep import Tensors

product = ops.matmul


def scan(advance: Advance, state: list[Any], sequences: Any) -> tuple[list[Any], Any]:
    flat = tree.flatten(sequences)
    steps = tf.shape(flat[0])[0]
    # Reading from arrays, not slicing, keeps the gradient linear in the length.
    arrays = [
        tf.TensorArray(tensor.dtype, steps, element_shape=tensor.shape[1:]).unstack(tensor)
        for tensor in flat
    ]
    written = []

    def body(time: Any, state: list[Any], outputs: Any) -> tuple[Any, list[Any], Any]:
        now = tree.pack_sequence_as(sequences, [array.read(time) for array in arrays])
        new_state, output = advance(state, now)
        new_state = [tf.ensure_shape(a, b.shape) for a, b in zip(new_state, state, strict=True)]
        if output is None:  # XLA cannot differentiate a loop with an array that is never written.
            return time + 1, new_state, outputs.write(time, tf.zeros((), outputs.dtype))
        written.append(output.shape)
        return time + 1, new_state, outputs.write(time, output)

    _, state, outputs = tf.while_loop(
        lambda time, *_: time < steps,
        body,
        (0, state, tf.TensorArray(state[0].dtype, steps)),
        maximum_iterations=steps,
    )
    if not written:
        return state, None
    return state, tf.ensure_shape(outputs.stack(), [flat[0].shape[0], *written[0]])


def obstacle(inputs: Any) -> str | None:
    if tf.config.get_visible_devices("GPU"):
        return "TensorFlow is running on a GPU"
    if tf.executing_eagerly():
        return None
    if GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):
        return "XLA is compiling the model (jit_compile=True), and cannot call the kernel"
    return "the model is being exported" if is_exporting() else None


def is_compiling(inputs: Any) -> bool:
    return not tf.executing_eagerly()


def call(operation: Operation, tensors: Tensors) -> list[Any]:
    differentiable = tensors.differentiable().flat()
    # Flags go around custom_gradient, which would want gradients for them.
    flags = tensors.flat()[len(differentiable) :]

    def forward(*arrays: Any) -> list[Any]:
        # A graph cannot tell whether its gradient will be taken, so go by the training flag.
        results, ticket = operation.forward(tensors.filled(arrays), operation.options.training)
        return [*results, np.int32(ticket)]

    def backward(ticket: Any, *arrays: Any) -> list[Any]:
        given = tensors.filled(arrays)
        gradients = given.differentiable().map(lambda array: empty(array.shape))
        operation.backward(given, int(ticket), arrays[len(given.flat()) :], gradients)
        return gradients.flat()

    @tf.custom_gradient
    def sweep(*flat: Any) -> tuple[list[Any], Callable[..., Any]]:
        shapes = operation.result_shapes(*flat[0].shape[:2])
        specs = [*map(tf.TensorSpec, shapes), tf.TensorSpec((), tf.int32)]
        *results, ticket = _on_host(forward, [*flat, *flags], specs)

        def gradient(*incoming: Any) -> list[Any]:
            dense = [
                tf.zeros_like(result) if g is None else tf.convert_to_tensor(g)
                for g, result in zip(incoming, results, strict=True)
            ]
            specs = [tf.TensorSpec(tensor.shape) for tensor in flat]
            return _final(backward, [ticket, *flat, *flags, *dense], specs)

        return results, gradient

    return sweep(*differentiable)


def _final(function: Callable[..., Any], arguments: list[Any], specs: list[Any]) -> list[Any]:
    """Like `_on_host`, but asking for a gradient is an error, where TensorFlow would give None."""

    @tf.custom_gradient
    def final(*given: Any) -> tuple[list[Any], Callable[..., Any]]:
        return _on_host(function, given, specs), refuse_second_derivative

    return final(*arguments)


def _on_host(function: Callable[..., Any], arguments: Any, specs: list[Any]) -> list[Any]:
    if tf.executing_eagerly():  # Here numpy_function would copy every argument.
        arrays = [np.asarray(memoryview(tf.convert_to_tensor(tensor))) for tensor in arguments]
        return [tf.convert_to_tensor(result) for result in function(*arrays)]
    results = tf.numpy_function(function, arguments, [spec.dtype for spec in specs], stateful=False)
    for result, spec in zip(results, specs, strict=True):
        result.set_shape(spec.shape)
    return results


def differentiate(loss: Any, tensors: list[Any], variables: list[Any]) -> tuple[Any, Any]:
    """`loss(*tensors)` gives a number and results. Returns the results, and all the gradients."""
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        value, results = loss(*tensors)
    return results, tape.gradient(value, tensors + variables, unconnected_gradients="zero")


def observer(function: Any, variables: list[Any]) -> Any:
    """`function`, compiled. It reads `variables` as they are at each call, and changes none."""

    @tf.function(autograph=False)
    def stateless(*arguments: Any) -> Any:
        with StatelessScope():
            return function(*arguments)

    return stateless


def pull_back(function: Any, tensor: Any, incoming: Any) -> Any:
    """The gradient of `tensor`, given that of `function(tensor)`."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(tensor)
        result = function(tensor)
    return tape.gradient(result, tensor, incoming, unconnected_gradients="zero")
