"""The engine on JAX: kernels write straight into XLA's buffers."""

from typing import Any

import jax
import keras
import numpy as np
from jax.custom_derivatives import custom_vjp_primal_tree_values
from jax.experimental.buffer_callback import buffer_callback

from seqkit.kernels.backends import is_exporting
from seqkit.kernels.cpu.operation import Operation, refuse_second_derivative
from seqkit.kernels.sweep import Tensors

scan = jax.lax.scan
product = keras.ops.matmul


def obstacle(inputs: Any) -> str | None:
    device = jax.config.jax_default_device or jax.default_backend()
    if (platform := getattr(device, "platform", device)) != "cpu":
        return f"JAX is running on a {platform.upper()}"
    if keras.distribution.distribution() is not None:
        return "the model is distributed over several devices"
    return "the model is being exported" if is_exporting() else None


def is_compiling(inputs: Any) -> bool:
    return isinstance(inputs, jax.core.Tracer)


def call(operation: Operation, tensors: Tensors) -> list[Any]:
    shapes = operation.result_shapes(*tensors.inputs.shape[:2])
    results = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]

    def run(given: Tensors, taped: bool) -> tuple[list[Any], Any]:
        def fill(out: Any, arrays: Tensors) -> None:
            out[1][()] = operation.forward(arrays, taped, out[0])[1]

        return _on_host(fill, (results, jax.ShapeDtypeStruct((), np.int32)), given)

    @jax.custom_vjp
    def sweep(given: Tensors) -> list[Any]:
        return run(given, taped=False)[0]

    def forward(primals: Tensors) -> tuple[list[Any], Any]:
        given = custom_vjp_primal_tree_values(primals)
        outputs, ticket = run(given, taped=True)
        # Residuals hold only arrays, so () or None says whether the inputs need a gradient.
        return outputs, (given, ticket, () if primals.inputs.perturbed else None)

    def backward(residuals: Any, incoming: list[Any]) -> tuple[Tensors]:
        def fill(out: Tensors, arrays: Tensors, ticket: Any, gradients: list[Any]) -> None:
            operation.backward(arrays, int(ticket), gradients, out)

        given, ticket, perturbed = residuals
        wanted = given.differentiable(inputs=perturbed is not None)
        wanted = wanted.map(lambda tensor: jax.ShapeDtypeStruct(tensor.shape, np.float32))
        incoming = [
            g if isinstance(g, jax.Array) else jax.numpy.zeros(g.shape, g.dtype) for g in incoming
        ]
        return (_on_host(fill, wanted, given, ticket, incoming),)

    sweep.defvjp(forward, backward, symbolic_zeros=True)
    return sweep(tensors)


def _on_host(fill: Any, results: Any, *arguments: Any) -> Any:
    def callback(_: Any, *buffers: Any) -> None:
        fill(*jax.tree.map(np.asarray, buffers))

    host = jax.custom_jvp(buffer_callback(callback, results, vmap_method="sequential"))
    host.defjvp(refuse_second_derivative)
    return host(*arguments)


def differentiate(loss: Any, tensors: list[Any], variables: list[Any]) -> tuple[Any, Any]:
    """`loss(*tensors)` gives a number and results. Returns the results, and all the gradients."""
    gradient = jax.grad(_stateless(lambda t: loss(*t), variables), argnums=(1, 0), has_aux=True)
    return jax.jit(gradient)([variable.value for variable in variables], tensors)[::-1]


def observer(function: Any, variables: list[Any]) -> Any:
    """`function`, compiled. It reads `variables` as they are at each call, and changes none."""
    stateless = jax.jit(_stateless(function, variables))
    return lambda *arguments: stateless([variable.value for variable in variables], *arguments)


def _stateless(function: Any, variables: list[Any]) -> Any:
    """`function`, with the values of `variables` as a first argument."""

    def stateless(values: list[Any], *arguments: Any) -> Any:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(*arguments)

    return stateless


def pull_back(function: Any, tensor: Any, incoming: Any) -> Any:
    """The gradient of `tensor`, given that of `function(tensor)`."""
    return jax.vjp(function, tensor)[1](incoming)[0]
