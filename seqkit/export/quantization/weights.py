"""Matrices, filters and tables in 8 bits, with a scale for each row."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from seqkit.export.flatbuffer import Graph, Op, Scaling, Tensor

#: For each kind of product: the axis of its weights that has one entry for each output, and the
#: op's version with float activations, and with int8 ones.
PRODUCTS = {"FULLY_CONNECTED": (0, 12, 12), "CONV_2D": (0, 5, 3), "DEPTHWISE_CONV_2D": (3, 6, 3)}
# Smaller weights save too little. A scale for each row of a narrower table costs too much.
_LEAST_SIZE, _LEAST_ROW = 1024, 16


def is_product(op: Op) -> bool:
    """Whether an op multiplies by float weights, which may be quantized."""
    if op.kind not in PRODUCTS or op.keeps_precision:
        return False
    weights, *bias = filter(None, op.inputs[1:])
    return weights.dtype == "float32" and all(t.data is not None for t in (weights, *bias))


class Weights:
    """Quantizes the weights of one file, so that what its graphs share is still stored once."""

    def __init__(self) -> None:
        self._known: list[np.ndarray] = []

    def by_row(
        self, values: np.ndarray, axis: int, least: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, Scaling]:
        """The codes, with a scale for each entry along `axis`, of at least `least`."""
        others = tuple(other for other in range(values.ndim) if other != axis)
        sizes = np.abs(values).max(axis=others)
        scales = np.maximum(np.maximum(sizes, 1e-6 * sizes.max() or 1e-6) / 127, least)
        codes = np.rint(values / np.expand_dims(scales, others)).astype(np.int8)
        return self._shared(codes), Scaling(scales.astype(np.float32), 0, axis)

    def shrink_products(self, graph: Graph) -> None:
        """Dynamic range: each call quantizes a product's input anew, and gives a float result."""
        for op in filter(is_product, graph.ops):
            if op.inputs[1].data.size >= _LEAST_SIZE:
                axis, op.version, _ = PRODUCTS[op.kind]
                op.inputs[1] = Tensor.constant(*self.by_row(op.inputs[1].data, axis))
                if op.kind == "FULLY_CONNECTED":
                    op.options.asymmetricQuantizeInputs = True

    def shrink_tables(self, graph: Graph) -> None:
        """Stores embeddings in 8 bits, and widens only the rows that are read."""
        graph.ops = [
            new for op in graph.ops for new in (self._lookup(op) if _is_table(op) else [op])
        ]

    def _lookup(self, op: Op) -> list[Op]:
        (table, ids), (result,) = op.inputs, op.outputs
        if table.data.ndim != 2 or table.shape[1] < _LEAST_ROW:
            [codes], scaling = self.by_row(table.data[None], 0)
            scales = None
        else:
            codes, rows = self.by_row(table.data, 0)
            scaling, scales = Scaling(np.ones(1)), rows.scales[:, None]
        read = result.like("int8", scaling)
        gather = Op("GATHER", [Tensor.constant(codes, scaling), ids], [read], op.options, 2)
        if scales is None:
            return [gather, Op("DEQUANTIZE", [read], [result], version=2)]
        wide = result.like("float32")
        factors = Tensor("float32", [*result.shape[:-1], 1], result.free and [*result.free[:-1], 1])
        return [
            gather,
            Op("DEQUANTIZE", [read], [wide], version=2),
            Op("GATHER", [Tensor.constant(scales), ids], [factors], op.options),
            Op("MUL", [wide, factors], [result], schema.MulOptionsT()),
        ]

    def _shared(self, codes: np.ndarray) -> np.ndarray:
        """The converter folds factors into a tied table's rows, which can tip a few roundings."""
        for known in self._known:
            alike = known.shape == codes.shape and np.mean(known != codes) < 1e-3
            if alike and np.abs(known.astype(np.int16) - codes).max() <= 1:
                return known
        self._known.append(codes)
        return codes


def _is_table(op: Op) -> bool:
    if op.kind != "GATHER" or op.keeps_precision or op.options.axis or op.options.batchDims:
        return False
    table = op.inputs[0].data
    is_matrix = table is not None and table.dtype == np.float32 and table.ndim > 1
    return is_matrix and table.size >= _LEAST_SIZE
