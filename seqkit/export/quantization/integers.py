"""Rewrites a graph so that its products take and give int8.

With `throughout`, the arithmetic between them runs in int16, for processors that are slow at
floats. A cell's memory needs the 16 bits: eight hold neither a forget gate of 0.999, nor a small
update to a large sum. On a phone it stays float32, since LiteRT's int16 kernels are the slower.
Inputs and outputs, the state among them, are always float32.
"""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from seqkit.errors import ExportError
from seqkit.export.flatbuffer import Graph, Op, Scaling, Tensor
from seqkit.export.quantization.calibration import Range
from seqkit.export.quantization.weights import PRODUCTS, Weights, is_product

#: Each op's version for 16 bits.
_ARITHMETIC = {"ADD": 3, "SUB": 5, "MUL": 4, "LOGISTIC": 3, "TANH": 3}
#: Ops that only move values, and so run in the type that arrives: where it does, and the version.
_MOVES = {
    "RESHAPE": (0, 1),
    "SQUEEZE": (0, 1),
    "EXPAND_DIMS": (0, 1),
    "STRIDED_SLICE": (0, 2),
    "SLICE": (0, 4),
    "SPLIT": (1, 4),
    "SPLIT_V": (0, 2),
    "TRANSPOSE": (0, 5),
    "UNPACK": (0, 4),
    "MAX_POOL_2D": (0, 3),
}
#: Ops that run in float32, and ask no more precision of their inputs than they are given.
_NEUTRAL = {"WHILE", "DYNAMIC_UPDATE_SLICE", "GATHER", "SELECT", "SELECT_V2", "SHAPE", "FILL"}
_NEUTRAL |= {"CONCATENATION", "PACK", "REVERSE_V2", "PAD", "RELU", "REDUCE_MAX"}
# Sums in 16 bits get this much room to grow beyond what was seen. Larger values stay float.
_GROWTH, _LARGEST = 4.0, 1024.0
_SMALLEST = 1e-6


def needing_ranges(graph: Graph, throughout: bool) -> Iterator[Tensor]:
    """The activations that `rewrite` may turn into integers."""
    stretches = _stretches(graph) if throughout else []
    ops = chain(filter(is_product, graph.ops), *stretches)
    tensors = (tensor for op in ops for tensor in (*op.inputs, *op.outputs))
    return (tensor for tensor in dict.fromkeys(tensors) if tensor and tensor.data is None)


def rewrite(
    graph: Graph, ranges: Mapping[Tensor, Range], weights: Weights, throughout: bool
) -> None:
    _Rewriter(ranges, weights).run(graph, _stretches(graph) if throughout else [])


def _stretches(graph: Graph) -> list[list[Op]]:
    """The arithmetic of each part of a graph that lies between products, if it can all be integer.

    A logarithm, a division or a normalization needs relative precision, in all that feeds it.
    """
    parts: dict[Tensor, list[Op]] = {}
    for op in graph.ops:
        floats = [t for t in (*op.inputs, *op.outputs) if t and t.dtype == "float32"]
        floats = [tensor for tensor in floats if tensor.data is None]
        if is_product(op) or not floats:
            continue
        met = {id(parts[tensor]): parts[tensor] for tensor in floats if tensor in parts}
        joined = [*(earlier for part in met.values() for earlier in part), op]
        parts |= {tensor: joined for tensor, part in parts.items() if id(part) in met}
        parts |= dict.fromkeys(floats, joined)
    possible = {*_ARITHMETIC, *_MOVES, *_NEUTRAL}
    return [
        [op for op in part if op.kind in _ARITHMETIC]
        for part in {id(part): part for part in parts.values()}.values()
        if all(op.kind in possible and not op.keeps_precision for op in part)
    ]


class _Rewriter:
    def __init__(self, ranges: Mapping[Tensor, Range], weights: Weights) -> None:
        self.ranges, self.weights = ranges, weights
        self.ops: list[Op] = []
        #: For each float tensor that is now made as integers, or read so: its forms by type.
        self.forms: dict[Tensor, dict[str, Tensor]] = {}

    def run(self, graph: Graph, stretches: list[list[Op]]) -> None:
        arithmetic = {op for ops in stretches if all(map(self._fits, ops)) for op in ops}
        for op in graph.ops:
            if is_product(op):
                self._product(op)
            elif op in arithmetic:
                self._arithmetic(op)
            elif op.kind in _MOVES and self._made(op.inputs[_MOVES[op.kind][0]]).scaling:
                self._move(op)
            else:
                take = self._made if op.kind == "SHAPE" else self._float
                op.inputs = [tensor and take(tensor) for tensor in op.inputs]
            self.ops.append(op)
        graph.outputs = list(map(self._float, graph.outputs))
        graph.ops = self.ops

    def _product(self, op: Op) -> None:
        axis, _, op.version = PRODUCTS[op.kind]
        if not {op.inputs[0], op.outputs[0]} <= self.ranges.keys():
            raise ExportError(
                "A part of the model never ran on the calibration data, so its range is unknown. "
                "Give more data, of the kind that the file will meet."
            )
        op.inputs[0] = self._read(op.inputs[0], "int8")
        unit, bias = op.inputs[0].scaling.scales, [*op.inputs, None][2]
        # A row of tiny weights must not make its bias overflow.
        least = np.abs(bias.data) / (unit * 2**30) if bias else 0.0
        codes, rows = self.weights.by_row(op.inputs[1].data, axis, least)
        if bias:
            scales = unit * rows.scales
            bias = Tensor.constant(np.rint(bias.data / scales).astype(np.int32), Scaling(scales))
        op.inputs[1:] = Tensor.constant(codes, rows), bias
        # LiteRT refuses a result whose unit is far finer than that of the sum behind it.
        floor = unit[0] * rows.scales.max() / 128
        self._make(op, "int8", _scaling(self.ranges[op.outputs[0]], "int8", floor))

    def _arithmetic(self, op: Op) -> None:
        op.inputs = [self._read(tensor, "int16") for tensor in op.inputs]
        op.version = _ARITHMETIC[op.kind]
        if op.kind in ("LOGISTIC", "TANH"):
            return self._make(op, "int16", Scaling(np.array([2.0**-15])))
        if op.kind != "MUL":
            op.options.potScaleInt16 = False
        # LiteRT aborts on a result whose unit is far finer than those of its terms.
        floor = max(tensor.scaling.scales[0] for tensor in op.inputs) * (op.kind != "MUL") * 2**-12
        self._make(op, "int16", _scaling(self.ranges[op.outputs[0]], "int16", floor))

    def _move(self, op: Op) -> None:
        place, version = _MOVES[op.kind]
        op.inputs[place] = moved = self._made(op.inputs[place])
        op.version = max(op.version, version)
        self._make(op, moved.dtype, moved.scaling)

    def _fits(self, op: Op) -> bool:
        ends = (end for tensor in (*op.inputs, *op.outputs) for end in self._range(tensor))
        return max(map(abs, ends)) <= _LARGEST

    def _range(self, tensor: Tensor) -> Range:
        if tensor.data is None:
            return self.ranges.get(tensor, (-np.inf, np.inf))
        return float(tensor.data.min()), float(tensor.data.max())

    def _make(self, op: Op, dtype: str, scaling: Scaling | None) -> None:
        for place, tensor in enumerate(op.outputs):
            op.outputs[place] = made = tensor.like(dtype, scaling)
            self.forms[tensor] = {dtype: made}

    def _made(self, tensor: Tensor) -> Tensor:
        """The form in which a tensor is computed."""
        return next(iter(self.forms[tensor].values())) if tensor in self.forms else tensor

    def _float(self, tensor: Tensor) -> Tensor:
        return self._read(tensor, "float32") if tensor in self.forms else tensor

    def _read(self, tensor: Tensor, dtype: str) -> Tensor:
        forms = self.forms.setdefault(tensor, {"float32": tensor})
        if dtype in forms:
            return forms[dtype]
        source = self._made(tensor)
        if dtype == "float32":
            self.ops.append(Op("DEQUANTIZE", [source], [tensor], version=2))
            return forms.setdefault(dtype, tensor)
        scaling = _scaling(self._range(tensor), dtype)
        if tensor.data is not None:
            limits = np.iinfo(dtype)
            codes = np.clip(
                np.rint(tensor.data / scaling.scales[0]) + scaling.zero, limits.min, limits.max
            ).astype(dtype)
            return forms.setdefault(dtype, Tensor.constant(codes, scaling))
        self.ops.append(Op("QUANTIZE", [source], [tensor.like(dtype, scaling)], version=2))
        return forms.setdefault(dtype, self.ops[-1].outputs[0])


def _scaling(ends: Range, dtype: str, floor: float = 0.0) -> Scaling:
    low, high = min(ends[0], 0), max(ends[1], _SMALLEST)
    if dtype == "int16":
        return Scaling(np.array([max(_GROWTH * max(-low, high) / 32767, floor)]))
    scale = max((high - low) / 255, floor)
    return Scaling(np.array([scale]), round(-128 - low / scale))
