import pytest
from keras import ops
from support.cells import Cumulative, MinimalGated, Normalized

from seqkit import cells
from seqkit.testing import check_cell

OURS = [getattr(cells, name) for name in cells.__all__ if name != "Cell"]


@pytest.mark.parametrize("kind", [*OURS, Normalized, Cumulative])
def test_cells_pass(kind):
    check_cell(kind(7), export=False)


class MixesRows(MinimalGated):
    def step(self, inputs, state):
        return super().step(inputs - ops.mean(inputs, axis=0, keepdims=True), state)


class Unbounded(MinimalGated):
    def step(self, inputs, state):
        return super().step(ops.where(inputs > 0, ops.sqrt(inputs), 0.0), state)


class Forgetful(MinimalGated):
    def __init__(self, units, scale=1.0):
        super().__init__(units)
        self.scale, self.factor = 1.0, scale

    def step(self, inputs, state):
        return super().step(inputs * self.factor, state)


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MixesRows(3), "batch neighbours"),
        (lambda: Unbounded(3), "gradients are not finite"),
        (lambda: Forgetful(3, scale=2.0), "saved model"),
    ],
)
def test_faults_are_named(make, message):
    with pytest.raises(AssertionError, match=message):
        check_cell(make())
