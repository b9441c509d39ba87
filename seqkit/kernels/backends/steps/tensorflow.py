"""The screened step on TensorFlow: the state is in variables that only this step knows."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

from seqkit.errors import InputError
from seqkit.kernels.backends import steps
from seqkit.kernels.backends.steps import Tensor

# Up to this many entries, a dense gradient costs less than finding the distinct rows.
_SMALL_TABLE = 2**17


class Step(steps.Step):
    def __init__(self, model: keras.Model, screen: steps.Screen) -> None:
        super().__init__(model, screen)
        if (replicas := model.distribute_strategy.num_replicas_in_sync) > 1:
            raise InputError(
                f"Clipping callbacks need one tf.distribute replica, not {replicas}. "
                "Give the optimizer a global_clipnorm instead."
            )
        self._train_step = model.train_step
        self._state: list[tf.Variable] = []
        self._refused = tf.Variable(False, trainable=False)
        self._function = self.compile(tf.autograph.experimental.do_not_convert(self._step))

    def load(self, state: Sequence[np.ndarray]) -> None:
        self._state = self._state or [tf.Variable(vector, trainable=False) for vector in state]
        for variable, vector in zip(self._state, state, strict=True):
            variable.assign(vector)

    def __call__(self, *arguments: Any) -> tuple[Any, dict[str, Any], Sequence[Tensor]]:
        logs, state = self._function(*arguments)
        return logs, logs, state

    def _step(self, data: Any) -> tuple[Any, list[Tensor]]:
        if not all(layer.built for layer in self.model._flatten_layers()):
            # Here a model is built by its first trace, and its variables must be known before.
            tf.function(self._train_step, autograph=False).get_concrete_function(data)
        weights, carried = self.watched()
        old = {id(variable): tf.convert_to_tensor(variable.value) for variable in weights + carried}
        self._restores = bool(weights)
        if weights:
            self._refused.assign(False)
        logs = self.screened(self._train_step, data)
        for variable in weights:
            variable.assign(tf.where(self._refused, old[id(variable)], variable.value))
        for variable in carried:
            new = tf.convert_to_tensor(variable.value)
            variable.assign(tf.where(tf.math.is_finite(new), new, old[id(variable)]))
        return logs or {}, [tf.convert_to_tensor(variable) for variable in self._state]

    def apply(self, index: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        optimizer, state = self.optimizers[index], self._state[index]

        def screened(grads: Any, trainable_variables: Any = None) -> None:
            variables = steps.updated_variables(optimizer, trainable_variables)
            accepted, grads, new = self.screen(
                self, optimizer, tf.convert_to_tensor(state), list(grads), variables
            )
            state.assign(new)
            if self._restores:
                self._refused.assign(self._refused | ~accepted)
            if steps.skips_by_itself(optimizer):
                method(grads, variables)
            else:
                self.branch(accepted, lambda: method(grads, variables), lambda: None)

        return screened(*args, **kwargs)

    def split(self, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        if not isinstance(gradient, tf.IndexedSlices):
            return super().split(gradient)
        shape = tf.get_static_value(gradient.dense_shape)
        small = shape is not None and np.prod(shape) <= _SMALL_TABLE
        # XLA needs sizes that the data cannot change.
        if small or GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):
            return super().split(tf.convert_to_tensor(gradient))
        rows, places = tf.unique(gradient.indices)
        values = self.widen(gradient.values)
        return tf.math.unsorted_segment_sum(values, places, tf.size(rows)), rows

    def join(self, values: Tensor, rows: Tensor | None, gradient: Tensor) -> Tensor:
        values = super().join(values, rows, gradient)
        return values if rows is None else tf.IndexedSlices(values, rows, gradient.dense_shape)

    def squares(self, tensors: list[Tensor]) -> Any:
        return 2 * tf.add_n([tf.nn.l2_loss(tf.cast(tensor, tf.float32)) for tensor in tensors])
