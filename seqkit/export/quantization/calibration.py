"""Finds the range of each activation, by watching the float file at work.

Nothing outside a file can see into its loops. So a copy of the file counts its own values, in
histograms that it keeps as variables.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from seqkit.data import Run
from seqkit.export.flatbuffer import Entry, File, Graph, Op, Tensor
from seqkit.runtime import ExportedModel

Range = tuple[float, float]

# A bin is the top 12 bits of a float32: its sign, its exponent, and an eighth of an octave.
_BINS, _DROPPED = 2**12, 2**20
# A range ends this far beyond all but this share of the values. What lies further is an outlier.
_HEADROOM, _RARE = 4.0, 1e-3


def ranges(
    file: File,
    watched: Sequence[Sequence[Tensor]],
    metadata: dict[str, Any],
    exercise: Callable[[Run], Any],
) -> dict[Tensor, Range]:
    """The range of the tensors `watched` in each graph. One that never had a value is left out."""
    counters = [
        _Counter(t, f"h{g}_{i}") for g, own in enumerate(watched) for i, t in enumerate(own)
    ]
    if not counters:
        return {}
    by_tensor = {counter.tensor: counter for counter in counters}
    copies = {graph: _counting(graph, by_tensor) for graph in file.graphs}
    signatures = {
        n: replace(entry, graph=copies[entry.graph]) for n, entry in file.signatures.items()
    }
    clear = Graph([op for counter in counters for op in counter.clear()], [], [])
    reads = [counter.read() for counter in counters]
    report = Graph([op for ops in reads for op in ops], [], [ops[-1].outputs[0] for ops in reads])
    signatures["_clear"] = Entry(clear)
    signatures["_report"] = Entry(report, [], [counter.name for counter in counters])
    blank: dict[str, Any] = {"inputs": [], "outputs": [], "state": []}
    described = metadata["signatures"] | {"_clear": blank, "_report": blank}
    content = File([*copies.values(), clear, report], signatures).write(
        metadata | {"signatures": described}
    )
    model = ExportedModel(content, "the model under calibration")
    model.call("_clear")
    exercise(model)
    counts = model.call("_report")
    return {c.tensor: _range(counts[c.name]) for c in counters if counts[c.name].any()}


def _counting(graph: Graph, counters: dict[Tensor, "_Counter"]) -> Graph:
    def counted(tensors: Sequence[Tensor]) -> list[Op]:
        return [op for tensor in tensors if tensor in counters for op in counters[tensor].count()]

    ops = [new for op in graph.ops for new in (op, *counted(op.outputs))]
    return replace(graph, ops=[*counted(graph.inputs), *ops])


class _Counter:
    """The ops that keep one tensor's histogram."""

    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor, self.name = tensor, name

    def clear(self) -> list[Op]:
        handle = self._handle()
        zeros = Tensor.constant(np.zeros(_BINS, np.int64))
        return [handle, Op("ASSIGN_VARIABLE", [*handle.outputs, zeros], [])]

    def read(self) -> list[Op]:
        handle = self._handle()
        return [handle, Op("READ_VARIABLE", handle.outputs, [Tensor("int64", [_BINS])])]

    def count(self) -> list[Op]:
        ops = self.read()
        handle, before = (op.outputs[0] for op in ops)

        def then(kind: str, inputs: list[Any], dtype: str, options: Any = None) -> Tensor:
            given = [
                x if isinstance(x, Tensor) else Tensor.constant(np.array(x, "i4")) for x in inputs
            ]
            ops.append(Op(kind, given, [Tensor(dtype, [1])], options))
            return ops[-1].outputs[0]

        bits = then("BITCAST", [then("RESHAPE", [self.tensor, [-1]], "float32")], "int32")
        signed = then("FLOOR_DIV", [bits, _DROPPED], "int32")
        bins = then("ADD", [signed, _BINS // 2], "int32", schema.AddOptionsT())
        ones = then("CAST", [then("GREATER_EQUAL", [bins, 0], "bool")], "int64")
        places = then("RESHAPE", [bins, [-1, 1]], "int32")
        found = then("SCATTER_ND", [places, ones, [_BINS]], "int64")
        total = then("ADD", [before, found], "int64", schema.AddOptionsT())
        return [*ops, Op("ASSIGN_VARIABLE", [handle, total], [])]

    def _handle(self) -> Op:
        options = schema.VarHandleOptionsT()
        options.container, options.sharedName = "", self.name
        return Op("VAR_HANDLE", [], [Tensor("resource", [])], options)


def _range(counts: np.ndarray) -> Range:
    # Negative floats are negative integers, in the order of their size.
    negative, positive = counts.reshape(2, -1)
    edges = np.minimum((np.arange(_BINS // 2) + 1) * _DROPPED, 0x7F7FFFFF)
    edges = edges.astype(np.int32).view(np.float32).astype(float)
    sizes = np.cumsum((negative + positive)[1:])  # Zeros fit any range.
    usual = edges[1 + np.searchsorted(sizes, (1 - _RARE) * sizes[-1])]
    low, high = (
        min(edges[side > 0].max(initial=0), _HEADROOM * usual) for side in (negative, positive)
    )
    return -low, high
