"""The engine on torch: kernels read and write tensors in place, through NumPy views."""

import ctypes
import weakref
from typing import Any

import torch
from keras import StatelessScope, ops
from llvmlite.binding import get_host_cpu_name

from seqkit.kernels.backends import unrolled_scan
from seqkit.kernels.cpu import threads
from seqkit.kernels.cpu.memory import empty
from seqkit.kernels.cpu.operation import Operation, refuse_second_derivative
from seqkit.kernels.sweep import Tensors

scan = unrolled_scan

# Looked up through torch's own library, so that it is the runtime that torch uses.
if _parallel := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
    _parallel.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint]
    threads.pools.append(threads.OpenMP(_parallel, torch.get_num_threads))

# On AMD's processors MKL, which torch multiplies with, runs at half the speed of its oneDNN.
_PREFERS_ONEDNN = get_host_cpu_name().startswith("znver") and torch.backends.mkldnn.is_available()


def obstacle(inputs: Any) -> str | None:
    if inputs.device.type not in ("cpu", "meta"):
        return f"the inputs are on {inputs.device}"
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        return "the model is being exported"
    return None


def is_compiling(inputs: Any) -> bool:
    return torch.compiler.is_compiling()


@torch.compiler.disable
def call(operation: Operation, tensors: Tensors) -> list[Any]:
    if tensors.inputs.is_meta:  # Keras is only finding shapes.
        shapes = operation.result_shapes(*tensors.inputs.shape[:2])
        return [tensors.inputs.new_empty(shape) for shape in shapes]
    flat = tensors.flat()
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in flat):
        return list(_Sweep.apply(operation, tensors.map(_view), *flat))
    results, _ = operation.forward(tensors.map(_view), taped=False)
    return [torch.from_numpy(result) for result in results]


def _view(tensor: Any) -> Any:
    return tensor.detach().numpy()


class _Sweep(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operation: Operation, given: Tensors, *flat: Any) -> tuple[Any, ...]:
        results, ticket = operation.forward(given, taped=True)
        context.call = operation, given, ticket
        context.save_for_backward(*flat)
        weakref.finalize(context, operation.workspace.discard, ticket)
        return tuple(map(torch.from_numpy, results))

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():  # create_graph=True
            refuse_second_derivative()
        operation, given, ticket = context.call
        _ = context.saved_tensors  # Raises if one has been changed in place since.
        wanted = given.differentiable(inputs=context.needs_input_grad[2])
        gradients = wanted.map(lambda array: empty(array.shape))
        operation.backward(given, ticket, [_view(g.contiguous()) for g in incoming], gradients)
        found = [None] * (3 if gradients.inputs is None else 2)
        found += map(torch.from_numpy, gradients.flat())
        return (*found, *[None] * (len(context.needs_input_grad) - len(found)))


def product(inputs: Any, matrix: Any) -> Any:
    inputs, matrix = ops.convert_to_tensor(inputs), ops.convert_to_tensor(matrix)
    plain = inputs.is_cpu and inputs.numel() and inputs.dtype == matrix.dtype == torch.float32
    if not (_PREFERS_ONEDNN and plain) or is_compiling(inputs) or obstacle(inputs):
        return ops.matmul(inputs, matrix)
    return _Product.apply(inputs.reshape(-1, len(matrix)), matrix).reshape(*inputs.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Any, right: Any) -> Any:
        context.save_for_backward(left, right)
        # By rows or by columns, but not with the strides of a slice or a broadcast.
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")

    @staticmethod
    def backward(context: Any, incoming: Any) -> tuple[Any, Any]:
        left, right = context.saved_tensors
        return product(incoming, right.T), product(left.T, incoming)


def differentiate(loss: Any, tensors: list[Any], variables: list[Any]) -> tuple[Any, Any]:
    """`loss(*tensors)` gives a number and results. Returns the results, and all the gradients."""
    leaves = [tensor.requires_grad_() for tensor in tensors] + [v.value for v in variables]
    value, results = loss(*tensors)
    return results, torch.autograd.grad(value, leaves, materialize_grads=True)


def observer(function: Any, variables: list[Any]) -> Any:
    """`function`, which reads `variables` as they are at each call, and changes none."""

    def stateless(*arguments: Any) -> Any:
        # Dropout that is forced on outside training draws from torch's own generator.
        with torch.no_grad(), torch.random.fork_rng(), StatelessScope():
            return function(*arguments)

    return stateless


def pull_back(function: Any, tensor: Any, incoming: Any) -> Any:
    """The gradient of `tensor`, given that of `function(tensor)`."""
    with torch.enable_grad():
        result = function(leaf := tensor.detach().requires_grad_())
    if not result.requires_grad:
        return torch.zeros_like(tensor)
    return torch.autograd.grad(result, leaf, incoming, materialize_grads=True)[0]
