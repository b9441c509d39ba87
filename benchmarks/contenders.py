"""One recurrent layer, ready to be timed, from seqkit or from a peer. Runs in a worker process."""

import importlib
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    #: The name of a layer that Keras has, or the import path of a cell.
    cell: str
    batch: int
    steps: int
    features: int
    units: int
    ragged: bool
    training: bool

    def lengths(self) -> np.ndarray:
        """If ragged: log-normal, filling about 40% of the batch, with one row that fills it."""
        lengths = np.full(self.batch, self.steps)
        if self.ragged:
            shares = np.random.default_rng(self[1:5]).lognormal(np.log(0.33), 0.6, self.batch - 1)
            lengths[1:] = np.clip(shares * self.steps, 1, self.steps)
        return lengths

    def flops(self) -> float:
        """Those of the matrix products over real steps."""
        gates = {"LSTM": 4, "GRU": 3}[self.cell]
        per_step = 2 * (self.features + self.units) * gates * self.units
        return float(per_step * self.lengths().sum() * (3 if self.training else 1))


def start_worker(backend: str) -> None:
    os.environ.update(KERAS_BACKEND=backend, TF_CPP_MIN_LOG_LEVEL="3")
    warnings.simplefilter("ignore")


def prepare(name: str, case: Case) -> tuple[Callable[[], Any], str]:
    """A function that makes one pass and waits for it, and the path that it takes.

    A training pass gives the outputs at every step, and from their gradient, those of the inputs
    and of all weights.
    """
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((case.batch, case.steps, case.features), np.float32)
    gradient = rng.standard_normal((case.batch, case.steps, case.units), np.float32)
    if name.startswith("torch.nn"):
        return _torch_nn(case, inputs, gradient, packed=name.endswith("packed")), ""

    import keras

    import seqkit
    from seqkit.keras_imports import spare_tensorflow

    spare_tensorflow()
    layers = seqkit.layers if name == "seqkit" else keras.layers
    if hasattr(layers, case.cell):
        layer = getattr(layers, case.cell)(case.units, return_sequences=True)
    else:
        module, _, kind = case.cell.rpartition(".")
        cell = getattr(importlib.import_module(module), kind)(case.units)
        layer = (layers.Recurrent if name == "seqkit" else layers.RNN)(cell, return_sequences=True)
    layer.build(inputs.shape)
    gradient = np.ascontiguousarray(gradient[..., : layer.cell.output_size])
    mask = np.arange(case.steps) < case.lengths()[:, None] if case.ragged else None
    tensors = [None if a is None else keras.ops.array(a) for a in (inputs, mask, gradient)]
    make = {"jax": _jax, "torch": _torch, "tensorflow": _tensorflow}[keras.backend.backend()]
    return make(layer, case.training, *tensors), layer.path().name if name == "seqkit" else ""


def _jax(layer: Any, training: bool, inputs: Any, mask: Any, gradient: Any) -> Callable[[], Any]:
    import jax

    weights = [variable.value for variable in layer.trainable_variables]
    others = [variable.value for variable in layer.non_trainable_variables]

    @jax.jit
    def run(weights: Any, inputs: Any, mask: Any, gradient: Any) -> Any:
        def forward(weights: Any, inputs: Any) -> Any:
            return layer.stateless_call(weights, others, inputs, mask=mask, training=training)[0]

        if not training:
            return forward(weights, inputs)
        outputs, backward = jax.vjp(forward, weights, inputs)
        return outputs, backward(gradient)

    return lambda: jax.block_until_ready(run(weights, inputs, mask, gradient))


def _tensorflow(
    layer: Any, training: bool, inputs: Any, mask: Any, gradient: Any
) -> Callable[[], Any]:
    import tensorflow as tf

    @tf.function
    def run(inputs: Any, mask: Any, gradient: Any) -> Any:
        if not training:
            return layer(inputs, mask=mask)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, mask=mask, training=True)
        return outputs, tape.gradient(outputs, [inputs, *layer.trainable_variables], gradient)

    # Looking up the graph for these arguments would take as long as a short sequence.
    graph = run.get_concrete_function(inputs, mask, gradient)
    return lambda: graph(inputs, mask, gradient)


def _torch(layer: Any, training: bool, inputs: Any, mask: Any, gradient: Any) -> Callable[[], Any]:
    def forward() -> Any:
        return layer(inputs, mask=mask, training=training)

    weights = [variable.value for variable in layer.trainable_variables]
    return _torch_pass(forward, training, inputs, weights, gradient)


def _torch_nn(case: Case, inputs: Any, gradient: Any, packed: bool) -> Callable[[], Any]:
    import torch

    module = getattr(torch.nn, case.cell)(case.features, case.units)
    # Time-major and packed beforehand, so that the peer pays for no rearranging.
    inputs, gradient = (torch.tensor(a).transpose(0, 1).contiguous() for a in (inputs, gradient))
    given = inputs
    if packed:
        pack = torch.nn.utils.rnn.pack_padded_sequence
        given = pack(inputs, case.lengths(), enforce_sorted=False)
        inputs, gradient = given.data, pack(gradient, case.lengths(), enforce_sorted=False).data

    def forward() -> Any:
        outputs = module(given)[0]
        return outputs.data if packed else outputs

    return _torch_pass(forward, case.training, inputs, list(module.parameters()), gradient)


def _torch_pass(
    forward: Callable[[], Any], training: bool, inputs: Any, weights: list[Any], gradient: Any
) -> Callable[[], Any]:
    import torch

    if not training:
        return torch.inference_mode()(forward)
    inputs.requires_grad_()
    return lambda: torch.autograd.grad(forward(), [inputs, *weights], gradient)


_prepared: dict[tuple[str, Case], Callable[[], Any]] = {}


def warm_up(name: str, case: Case) -> tuple[float, str]:
    """The seconds that the first pass takes, compilation included, and the path."""
    _prepared[name, case], path = prepare(name, case)
    return _seconds(_prepared[name, case]), path


def measure(name: str, case: Case, budget: float) -> float:
    """The median seconds for a pass."""
    times = [_seconds(_prepared[name, case])]
    while sum(times) < budget:
        times.append(_seconds(_prepared[name, case]))
    return float(np.median(times))


def forget() -> None:
    _prepared.clear()


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def product_rate() -> float:
    """The best FLOP/s of a large float32 matrix product on all cores, in NumPy or this backend."""
    from keras import ops

    a = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    b = ops.array(a)
    products = (lambda: a @ a, lambda: ops.convert_to_numpy(ops.matmul(b, b)[0]))
    return 2 * len(a) ** 3 / min(_seconds(product) for product in products for _ in range(8))
