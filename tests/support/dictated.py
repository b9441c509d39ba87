"""A model whose gradient at each step is that step's row of the data."""

import keras
import numpy as np
from keras import ops

SHAPES = {"kernel": (3, 2), "bias": (2,), "embeddings": (4, 2)}
SIZE = 16


@keras.saving.register_keras_serializable("tests")
class Dictated(keras.Layer):
    def build(self, shape):
        self.parts = [self.add_weight(s, "zeros", name=name) for name, s in SHAPES.items()]

    def call(self, x):
        weights = ops.concatenate([ops.reshape(part, [-1]) for part in self.parts])
        return ops.sum(x * weights, axis=1, keepdims=True)


@keras.saving.register_keras_serializable("tests")
def output(y, predicted):
    return predicted


def dictated(optimizer=None, **options):
    model = keras.Sequential([keras.Input((SIZE,)), Dictated()])
    model.compile(optimizer or keras.optimizers.SGD(1.0), output, **options)
    return model


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


def unflatten(vector):
    return [p.reshape(s) for p, s in zip(np.split(vector, [6, 8]), SHAPES.values(), strict=True)]


def with_norms(*norms):
    """Gradients in random directions. One with a norm of inf or NaN has one such entry."""
    rows = np.random.default_rng(0).standard_normal((len(norms), SIZE))
    for row, norm in zip(rows, norms, strict=True):
        if np.isfinite(norm):
            row *= norm / np.linalg.norm(row)
        else:
            row[7] = norm
    return rows.astype(np.float32)


def fit(model, gradients, *callbacks, **options):
    options = {"verbose": 0, "shuffle": False, "callbacks": list(callbacks), **options}
    return model.fit(gradients, np.zeros((len(gradients), 1)), 1, **options).history


def updates(model, gradients, *callbacks, start=None):
    """What each step subtracts from the weights, which are set to `start` or zero before it."""
    start, seen = np.zeros(SIZE) if start is None else start, []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.model.set_weights(unflatten(start.copy()))

        def on_train_batch_end(self, batch, logs=None):
            seen.append(start - flat(self.model.weights))

    fit(model, gradients, Watch(), *callbacks)
    return np.array(seen)


def lengths(rows):
    return np.linalg.norm(np.asarray(rows, np.float64), axis=-1)
