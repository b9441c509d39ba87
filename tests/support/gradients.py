"""Gradients on whichever backend is in use."""

import keras
import numpy as np
from keras import ops, tree


def numpy(tensors):
    return [ops.convert_to_numpy(ops.cast(tensor, "float32")) for tensor in tree.flatten(tensors)]


def results_and_gradients(layer, function, arrays):
    """`function(*arrays)`, then gradients for `arrays` and the layer's weights.

    The loss weights every result with fixed random numbers, so that no error can cancel.
    """

    def loss_of(*tensors):
        results = tree.flatten(function(*tensors))
        rng = np.random.default_rng(0)
        factors = [rng.normal(size=tuple(result.shape)).astype("float32") for result in results]
        terms = (
            ops.cast(r, "float32") * ops.array(f) for r, f in zip(results, factors, strict=True)
        )
        return sum(map(ops.sum, terms)), results

    tensors, variables = [ops.array(array) for array in arrays], layer.trainable_variables
    if keras.backend.backend() == "jax":
        import jax

        def stateless(tensors, values):
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return loss_of(*tensors)

        differentiated = jax.jit(jax.grad(stateless, argnums=(0, 1), has_aux=True))
        gradients, results = differentiated(tensors, [variable.value for variable in variables])
    elif keras.backend.backend() == "torch":
        import torch

        leaves = [tensor.requires_grad_() for tensor in tensors] + [v.value for v in variables]
        loss, results = loss_of(*tensors)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss, results = loss_of(*tensors)
        gradients = tape.gradient(loss, tensors + variables, unconnected_gradients="zero")
    return numpy(results) + numpy(gradients)


def assert_close(found, expected, tolerance=1e-4):
    """Each array is within `tolerance` of its reference, scaled by any entry over 1."""
    assert len(found) == len(expected)
    for index, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert a.shape == b.shape and np.isfinite(b).all(), f"array {index}"
        limit = tolerance * max(1, np.abs(b).max(initial=0))
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, err_msg=f"array {index}")
