"""The ops that a microcontroller's file may hold, against tflite-micro itself."""

import numpy as np
import pytest

from seqkit.export import micro
from seqkit.export.flatbuffer import File, Graph, Op, Tensor

pytestmark = pytest.mark.once
Interpreter = pytest.importorskip("tflite_micro").runtime.Interpreter


def test_every_listed_op_has_a_kernel(capfd):
    for kind in [*micro.OPS, "POW"]:
        a, b, c = (Tensor("float32", [1]) for _ in range(3))
        # Loading stops at the first op without a kernel, before it looks at any op's inputs.
        file = File([Graph([Op(kind, [a], [b]), Op("RFFT2D", [b], [c])], [a], [c])], {})
        with pytest.raises(RuntimeError):
            Interpreter.from_bytes(file.write(), arena_size=10_000)
        missing = "RFFT2D" if kind in micro.OPS else kind
        assert f"builtin opcode '{missing}'" in capfd.readouterr().err


def test_a_choice_between_equal_shapes_runs():
    values = [np.array([True, False]), np.float32([1, 2]), np.float32([3, 4])]
    inputs, result = [Tensor(x.dtype.name, [2]) for x in values], Tensor("float32", [2])
    file = File([Graph([Op("SELECT", inputs, [result])], inputs, [result])], {})
    micro.respell(file)
    interpreter = Interpreter.from_bytes(file.write(), arena_size=10_000)
    for index, value in enumerate(values):
        interpreter.set_input(value, index)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_output(0), np.where(*values))
