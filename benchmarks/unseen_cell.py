"""A cell that seqkit does not ship, with as much matrix work as an LSTM."""

from keras import ops

from seqkit.cells import Cell


class TwoSpeedCell(Cell):
    """A fast state and a slow one, each with its own gate."""

    state_size = property(lambda self: [self.units, self.units])

    def build(self, input_shape):
        self.add_gates(input_shape, 4)

    def step(self, inputs, state):
        fast, slow = state
        a, b, c, d = ops.split(self.project(inputs) + fast @ self.recurrent_kernel, 4, axis=-1)
        slow = slow + 0.1 * ops.sigmoid(a) * (ops.softsign(b) - slow)
        fast = fast + ops.sigmoid(c) * (ops.tanh(ops.silu(d) + slow) - fast)
        return fast, [fast, slow]
