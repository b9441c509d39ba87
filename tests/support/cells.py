"""Cells that seqkit does not ship, each of which needs something else from the engine."""

import keras
from keras import ops

from seqkit.cells import Cell


class MinimalGated(Cell):
    """Two products in a row, on slices of one matrix."""

    def build(self, input_shape):
        self.add_gates(input_shape, 2)

    def step(self, inputs, state):
        (h,), (u_gate, u_new) = state, ops.split(self.recurrent_kernel, 2, axis=1)
        x_gate, x_new = ops.split(self.project(inputs), 2, axis=-1)
        gate = ops.sigmoid(x_gate + h @ u_gate)
        h = h + gate * (ops.tanh(x_new + (gate * h) @ u_new) - h)
        return h, [h]


class Normalized(Cell):
    """Sums along a row, a learned initial state, a scalar weight and an output of its own."""

    state_size = property(lambda self: [self.units, 1])
    output_size = property(lambda self: self.units + 2)

    def build(self, input_shape):
        self.add_gates(input_shape, 1)
        self.gain = self.add_weight(shape=(), initializer="ones")
        self.start = self.add_weight(shape=(1, self.units))

    def get_initial_state(self, batch_size):
        return [ops.tile(self.start.value, (batch_size, 1)), ops.ones((batch_size, 1))]

    def step(self, inputs, state):
        h, level = state
        z = self.project(inputs) + h @ self.recurrent_kernel
        spread = ops.rsqrt(ops.var(z, axis=-1, keepdims=True) + 0.1)
        h = ops.tanh((z - ops.mean(z, axis=-1, keepdims=True)) * spread * self.gain) * level
        level = ops.sigmoid(level + ops.sum(inputs, axis=-1, keepdims=True))
        return ops.concatenate([h * 2, inputs[:, :2]], axis=-1), [h, level]


class Joined(Cell):
    """One matrix for the inputs and the state together, and a state that shifts along."""

    def __init__(self, units):
        super().__init__(units)
        self.state_size = [units, 3]

    def build(self, input_shape):
        self.matrix = self.add_weight(shape=(input_shape[-1] + self.units + 3, self.units))

    def step(self, inputs, state):
        h = ops.tanh(ops.matmul(ops.concatenate([inputs, *state], axis=-1), self.matrix))
        return h, [h, ops.concatenate([state[1][:, 1:], h[:, -1:]], axis=-1)]


class Stateless(Cell):
    """Gates that ignore the state, so the time loop holds no product."""

    def build(self, input_shape):
        self.kernel = self.add_weight(shape=(input_shape[-1], 2 * self.units))

    def step(self, inputs, state):
        both = inputs[:, :2] @ self.kernel[:2] + inputs[:, 2:] @ self.kernel[2:]
        gate, new = ops.split(both, 2, axis=-1)
        h = ops.exp(-ops.softplus(gate)) * state[0] + ops.sigmoid(gate) * new
        return h, [h]


class Cumulative(Cell):
    """An operation that has no kernel."""

    def build(self, input_shape):
        self.add_gates(input_shape, 1)

    def step(self, inputs, state):
        h = ops.cumsum(ops.tanh(self.project(inputs) + state[0] @ self.recurrent_kernel), axis=-1)
        return h / self.units, [h / self.units]


class Nested(Cell):
    """A layer inside the step."""

    def __init__(self, units, **kwargs):
        super().__init__(units, **kwargs)
        self.norm = keras.layers.LayerNormalization()

    def build(self, input_shape):
        self.add_gates(input_shape, 1)

    def step(self, inputs, state):
        h = ops.tanh(self.norm(self.project(inputs) + state[0] @ self.recurrent_kernel))
        return h, [h]
