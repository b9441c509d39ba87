"""Turns a trace of Keras operations into a `Step`, or says why it does not fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import Any

from seqkit.kernels import graph
from seqkit.kernels.elementwise import ELEMENTWISE
from seqkit.kernels.graph import Block, Node, Row, Step
from seqkit.kernels.trace import Call, Trace, Unsupported, replay


@dataclass(frozen=True)
class Weight:
    """A view of a weight: for each of its axes, a range or a single index."""

    index: int
    shape: tuple[int, ...]
    axes: tuple[range | int, ...]

    def __getitem__(self, keys: Sequence[slice | int]) -> "Weight":
        key = iter(keys)
        axes = tuple(axis[next(key)] if isinstance(axis, range) else axis for axis in self.axes)
        return Weight(self.index, self.shape, axes)

    def as_block(self) -> Block:
        match self.axes:
            case (range() as rows, range() as columns):
                return Block(self.index, rows, columns)
        raise Unsupported("its step multiplies by a weight that is not a matrix")

    def as_row(self) -> Row:
        ranges = [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in self.axes]
        if any(len(axis) != 1 for axis in ranges[:-1]):
            raise Unsupported("its step computes on a weight matrix, other than by a product")
        start = sum(axis.start * math.prod(self.shape[i + 1 :]) for i, axis in enumerate(ranges))
        whole = graph.node("weight", (), math.prod(self.shape), self.index)
        return (graph.cut(whole, start, len(ranges[-1]) if ranges else 1),)


def lower(trace: Trace, scaled: bool = False) -> Step:
    """If `scaled`, the step begins by multiplying its inputs by a dropout mask."""

    def given(op: str, tensor: Any, index: int = 0) -> Node:
        values[id(tensor)] = (source := graph.node(op, (), tensor.shape[-1], index),)
        return source

    shapes = tuple(tuple(weight.shape) for weight in trace.weights)
    values: dict[int, Any] = {
        id(weight): Weight(index, shape, tuple(map(range, shape)))
        for index, (weight, shape) in enumerate(zip(trace.weights, shapes, strict=True))
    }
    inputs = given("input", trace.inputs)
    if scaled:
        values[id(trace.inputs)] = (inputs * graph.node("scale", (), inputs.width),)
    state = [given("state", tensor, index) for index, tensor in enumerate(trace.state)]
    noise_width = 0 if trace.noise is None else given("noise", trace.noise).width
    keep_width = 0 if trace.keep is None else given("keep", trace.keep).width
    replay(trace.calls, values, _evaluate)

    new_state = [_row(values[id(tensor)]) for tensor in trace.new_state]
    if trace.has_own_output:
        # An output of its own is kept as one more state, which carries it over padding.
        new_state.append(_row(values[id(trace.output)]))
        state.append(graph.node("state", (), trace.output.shape[-1], len(state)))
    output = len(state) - 1 if trace.has_own_output else 0
    return Step(inputs, tuple(state), tuple(new_state), output, noise_width, keep_width, shapes)


def _evaluate(call: Call, *args: Any, **kwargs: Any) -> list[Row | Weight]:
    if any(0 in output.shape for output in call.outputs):
        raise Unsupported("its step makes an empty tensor")
    if not kwargs and call.name in ELEMENTWISE:
        return [_elementwise(partial(ELEMENTWISE[call.name], call.operation), *args)]
    if not kwargs and call.name in _STRUCTURAL:
        return _STRUCTURAL[call.name](call, *args)
    raise Unsupported(f"its step uses {call.name}, which has no kernel")


def _row(value: Any) -> Row:
    if isinstance(value, Weight):
        return value.as_row()
    return value if isinstance(value, tuple) else (graph.constant(value, 1),)


def _elementwise(function: Callable[..., Node], *operands: Any) -> Row:
    rows = [_row(operand) for operand in operands]
    width = max(map(graph.row_width, rows))
    rows = [
        row if graph.row_width(row) == width else (graph.spread(row[0], width),) for row in rows
    ]
    pieces = [piece for row in rows for piece in graph.offsets(row)]
    return tuple(function(*graph.overlapping(pieces, *span)) for span in graph.spans(pieces, width))


def _product(call: Call, left: Any, right: Any) -> list[Row]:
    if not isinstance(right, Weight):
        raise Unsupported("its step multiplies by a matrix that is not a weight or a slice of one")
    block = right.as_block()
    # One product for each piece, so that those of the inputs can leave the time loop.
    terms = [
        graph.product((piece,), block._replace(rows=block.rows[at : at + piece.width]))
        for at, piece in graph.offsets(_row(left))
    ]
    return [(reduce(add, terms),)]


def _index(call: Call, value: Any, key: Any) -> list[Row | Weight]:
    shape, keys = call.args[0].shape, list(key) if isinstance(key, tuple | list) else [key]
    at = keys.index(...) if ... in keys else len(keys)
    keys[at : at + 1] = [slice(None)] * (len(shape) - len(keys) + (... in keys))
    if all(isinstance(k, int) or (isinstance(k, slice) and k.step in (None, 1)) for k in keys):
        if isinstance(value, Weight):
            return [value[keys]]
        if keys and isinstance(keys[-1], slice) and all(k == slice(None) for k in keys[:-1]):
            start, stop, _ = keys[-1].indices(shape[-1])
            return [graph.overlapping(graph.offsets(value), start, stop)]
    raise Unsupported(f"its step indexes a tensor with {key}, which is not a run of columns")


def _split(call: Call, value: Any) -> list[Row | Weight]:
    axis = call.operation.axis % len(call.args[0].shape)
    sizes = [output.shape[axis] for output in call.outputs]
    if None in sizes:
        raise Unsupported("its step splits the batch")
    return [
        _index(call, value, (*[slice(None)] * axis, slice(start, start + size)))[0]
        for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]


def _require_last_axis(call: Call, axis: Any, keeps_axis: bool = True) -> None:
    axes = list(axis) if isinstance(axis, list | tuple) else [axis]
    if not keeps_axis or axes not in ([-1], [len(call.outputs[0].shape) - 1]):
        raise Unsupported(f"its step uses {call.name} other than on the last axis, kept in place")


def _concatenate(call: Call, values: Sequence[Any]) -> list[Row]:
    _require_last_axis(call, call.operation.axis)
    return [tuple(piece for value in values for piece in _row(value))]


def _sum(row: Row) -> Node:
    return reduce(add, map(graph.total, row))


def _mean(row: Row) -> Node:
    return _sum(row) * (1 / graph.row_width(row))


def _variance(row: Row) -> Node:
    centered = [piece - _mean(row) for piece in row]
    return _mean(tuple(piece * piece for piece in centered))


def _reduction(function: Callable[[Row], Node], call: Call, value: Any) -> list[Row]:
    _require_last_axis(call, call.operation.axis, call.operation.keepdims)
    return [(function(_row(value)),)]


_STRUCTURAL: dict[str, Callable[..., list[Any]]] = {
    "Matmul": _product,
    "Dot": _product,
    "GetItem": _index,
    "Split": _split,
    "Concatenate": _concatenate,
    "Sum": partial(_reduction, _sum),
    "Mean": partial(_reduction, _mean),
    "Var": partial(_reduction, _variance),
}
