"""Walks a cell forward and then back, one step at a time, to see what becomes of a gradient.

An ordinary backward pass underflows or overflows within a few hundred steps. This one scales the
gradient back to norm 1 after every step, and records the factors.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import ops, tree

from seqkit.cells import Cell
from seqkit.kernels import anatomy, backends, portable
from seqkit.kernels.layouts import by_time, columns, joined
from seqkit.kernels.sweep import Options, Tensors
from seqkit.kernels.trace import Unsupported, Variant, replay, trace

#: A gate counts as closed below this, and as open above 1 minus this.
SATURATED = 0.1


class Walk(NamedTuple):
    """The first three are `(steps, batch)`, with the steps in the order in which they are taken."""

    #: Whether the step is real, and the state has been finite up to and including it.
    taken: Any
    reset: Any
    #: The natural log of the factor by which the gradient's norm changes, going back over the step.
    growth: Any
    #: For each row, whether its state stopped being finite.
    overflowed: Any
    #: For each gate, sums over rows and steps: its mean, its share closed and its share open.
    gates: dict[str, Any]


def walk(cell: Cell, options: Options, given: Tensors, direction: Any) -> Walk:
    """`direction` is the gradient of each row's last real output, `(batch, output_size)`."""
    scan, (batch, steps, _) = backends.current().scan, given.inputs.shape
    step, gate_widths = _step(cell, options, given)
    width = sum(cell.state_size)

    mask = ops.ones((batch, steps)) if given.mask is None else given.mask
    reset = ops.zeros((batch, steps)) if given.reset is None else given.reset
    inputs, mask, reset = (
        ops.cast(by_time(tensor, options.reverse), "float32")
        for tensor in (given.inputs, mask[:, :, None], reset[:, :, None])
    )
    fresh = joined(given.fresh) if given.fresh else None

    def forward(carried: list[Any], now: Sequence[Any]) -> tuple[list[Any], Any]:
        (state, sound, totals), (x, real, restart) = carried, now
        if fresh is not None:
            state = ops.where(restart > 0, fresh, state)
        results, gates = step(x, state)
        finite = ops.all(ops.isfinite(results), axis=1, keepdims=True)
        sound = ops.where(finite, sound, sound * (1 - real))
        taken = real * sound
        if gates:
            values = joined(gates)
            counted = joined([values, values < SATURATED, values > 1 - SATURATED])
            totals = ops.where(taken > 0, totals + counted, totals)
        new_state = ops.where(taken > 0, results[:, :width], state)
        return [new_state, sound, totals], joined([state, taken])

    totals = ops.zeros((batch, 3 * sum(gate_widths.values())), "float32")
    first = [joined(given.state), ops.ones((batch, 1), "float32"), totals]
    (_, sound, totals), kept = scan(forward, first, (inputs, mask, reset))
    states, taken = kept[:, :, :width], kept[:, :, width:]
    no_output = ops.zeros((batch, cell.output_size), "float32")

    def backward(carried: list[Any], now: Sequence[Any]) -> tuple[list[Any], Any]:
        (incoming,), (x, state, taken) = carried, now
        gradient = backends.current().pull_back(lambda s: step(x, s)[0], state, incoming)
        # In two stages, since the squares could leave float32's range where the entries do not.
        largest = ops.max(ops.abs(gradient), axis=1, keepdims=True)
        gradient = gradient / ops.where(largest > 0, largest, 1.0)
        norm = ops.sqrt(ops.sum(ops.square(gradient), axis=1, keepdims=True))
        outgoing = joined([gradient / ops.maximum(norm, 1.0), no_output])
        return [ops.where(taken > 0, outgoing, incoming)], ops.log(largest) + ops.log(norm)

    last = joined([ops.zeros((batch, width), "float32"), direction])
    _, growth = scan(backward, [last], [ops.flip(t, 0) for t in (inputs, states, taken)])

    totals = ops.reshape(ops.sum(totals, axis=0), (3, sum(gate_widths.values())))
    parts = zip(gate_widths, columns(totals, gate_widths.values()), strict=True)
    return Walk(
        taken[:, :, 0] > 0,
        reset[:, :, 0] > 0,
        ops.flip(growth, 0)[:, :, 0],
        sound[:, 0] < 1,
        # JAX would sort a plain dictionary.
        OrderedDict((name, ops.mean(part, axis=1)) for name, part in parts),
    )


def _step(
    cell: Cell, options: Options, given: Tensors
) -> tuple[Callable[..., Any], dict[str, int]]:
    """A step from inputs and the joined states, to those and the output joined, and the gates."""
    batch, _, features = given.inputs.shape
    try:
        traced = trace(cell, features, Variant(zoneout=options.zoneout))
    except Unsupported:
        traced = None
    gates = anatomy.gates(cell, traced) if traced else {}
    # A layer inside the step keeps its own precision, so the rest must match it.
    dtype = "float32" if traced and traced.is_pure else given.inputs.dtype
    weights = [ops.cast(weight, dtype) for weight in given.weights]
    widths = {name: _size(gate.shape) for name, gate in gates.items()}

    def step(inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        inputs, state = ops.cast(inputs, dtype), columns(ops.cast(states, dtype), cell.state_size)
        if traced is None:
            output, state = cell.bind(weights).step(inputs, state)
            return joined([*tree.flatten(state), output]), []
        symbols = [traced.inputs, *traced.state, *traced.weights]
        values = dict(zip(map(id, symbols), [inputs, *state, *weights], strict=True))
        replay(traced.calls, values, portable.evaluate)
        # A gate that reads nothing but weights has no batch axis.
        opened = [
            ops.broadcast_to(ops.reshape(values[id(gate)], (-1, width)), (batch, width))
            for gate, width in zip(gates.values(), widths.values(), strict=True)
        ]
        return joined([values[id(t)] for t in (*traced.new_state, traced.output)]), opened

    return step, widths


def _size(shape: Sequence[int | None]) -> int:
    return math.prod(filter(None, shape))
