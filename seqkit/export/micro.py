"""What tflite-micro can run, and a trial in it."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.errors import ExportError

if TYPE_CHECKING:
    from seqkit.export.flatbuffer import File

#: Its builtin kernels, less those for control flow and variables.
OPS = frozenset(
    """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS
    BROADCAST_TO CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE
    DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR
    FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH
    L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD
    PADV2 PRELU QUANTIZE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK ZEROS_LIKE
    """.split()  # noqa: SIM905
)
_ROOM = 2**26


def respell(file: "File") -> None:
    """The converter writes `where` on equal shapes as SELECT, and tflite-micro has only V2."""
    for op in (op for graph in file.graphs for op in graph.ops if op.kind == "SELECT"):
        if op.inputs[0].shape == op.outputs[0].shape:
            op.kind, op.options, op.version = "SELECT_V2", None, 1


def require_ops(ops: Iterable[str]) -> None:
    if missing := sorted(set(ops) - OPS):
        raise ExportError(
            f"The step uses {', '.join(missing)}, which tflite-micro lacks or which is control "
            "flow, so no file was written. Write that part of the model with other keras.ops."
        )


def rehearse(content: bytes, metadata: dict[str, Any], calls: Sequence[Any]) -> int | None:
    """Repeats LiteRT's calls in tflite-micro, if it is installed; returns the arena's bytes."""
    if find_spec("tflite_micro") is None:
        return None
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_ROOM)
    step = metadata["signatures"]["step"]
    # The two round integers differently, and one unit can move a few gates far.
    tolerance = 1e-4 if metadata["quantize"] == "none" else 0.05
    for inputs, outputs in calls:
        for index, spec in enumerate(step["inputs"]):
            interpreter.set_input(inputs[spec["name"]], index)
        interpreter.invoke()
        for index, spec in enumerate(step["outputs"]):
            wanted = outputs[spec["name"]].astype(float)
            gap = np.sqrt(np.mean((interpreter.get_output(index) - wanted) ** 2))
            if not gap <= tolerance * max(1, np.abs(wanted).max()):
                raise ExportError(f"tflite-micro and LiteRT differ by {gap:.2g} in {spec['name']}.")
    return _arena(content)


def _arena(content: bytes) -> int:
    """The least that works. Planning takes more than the total that tflite-micro reports."""
    from tflite_micro import runtime

    def fits(size: int) -> bool:
        try:
            runtime.Interpreter.from_bytes(content, arena_size=size)
        except RuntimeError:
            return False
        return True

    sizes = range(1024, _ROOM, 256)
    return sizes[bisect_left(sizes, True, key=fits)]
