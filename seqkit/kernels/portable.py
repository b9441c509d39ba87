"""The loop in `keras.ops` that runs any cell anywhere, and against which the kernels are tested."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from keras import ops, tree

from seqkit.cells import Cell
from seqkit.kernels import backends, layouts
from seqkit.kernels.sweep import Options, Tensors
from seqkit.kernels.trace import Call, Trace, downstream, replay

#: From the tensors for one position and the state, to the output and the new state.
StepFunction = Callable[[Sequence[Any], list[Any]], tuple[Any, list[Any]]]


def run(
    cell: Cell, trace: Trace | None, given: Tensors, options: Options
) -> tuple[Any, Any, list[Any]]:
    """The outputs at every position (or None), the last output, and the last state."""
    inputs, count = given.inputs, len(cell.state_size)
    if given.scale is not None:
        inputs = inputs * given.scale[:, None, :]
    if given.mask is not None:
        # Junk in the padding must not reach the weights' gradients, even multiplied by zero.
        inputs = ops.where(given.mask[:, :, None], inputs, ops.zeros((), inputs.dtype))

    by_time = partial(layouts.by_time, reverse=options.reverse)
    if trace is None:
        bound = cell.bind(given.weights)
        step: StepFunction = lambda now, state: bound.step(now[0], state)  # noqa: E731
        sequences = [by_time(inputs)]
    else:
        step, sequences = _hoist(trace, by_time, inputs, given)
    flags = {name: getattr(given, name) for name in ("mask", "reset")}
    flags = {name: by_time(flag[:, :, None]) for name, flag in flags.items() if flag is not None}

    # The output is carried like a state: it is the first one, or one more after the cell's own.
    position = 0 if len(given.state) == count else count

    def advance(state: list[Any], now: tuple[list[Any], dict[str, Any]]) -> tuple[list[Any], Any]:
        values, flag = now
        if "reset" in flag:
            state = _choose(flag["reset"], given.fresh, state)
        output, new_state = step(values, state[:count])
        new_state = [*tree.flatten(new_state), output][: len(state)]
        new_state = [ops.cast(new, old.dtype) for new, old in zip(new_state, state, strict=True)]
        state = _choose(flag["mask"], new_state, state) if "mask" in flag else new_state
        return state, state[position] if options.sequences else None

    scan = backends.unrolled_scan if options.unroll else backends.current().scan
    state, outputs = scan(advance, list(given.state), (sequences, flags))
    if options.sequences:
        outputs = ops.swapaxes(outputs, 0, 1)
        outputs = ops.flip(outputs, 1) if options.reverse else outputs
        if options.zero_padding and given.mask is not None:
            outputs = ops.where(given.mask[:, :, None], outputs, ops.zeros((), outputs.dtype))
    return outputs, state[position], state


def _choose(condition: Any, yes: Sequence[Any], no: Sequence[Any]) -> list[Any]:
    return [ops.where(condition, a, b) for a, b in zip(yes, no, strict=True)]


def evaluate(call: Call, *args: Any, **kwargs: Any) -> list[Any]:
    return tree.flatten(call.operation(*args, **kwargs))


def _hoist(
    trace: Trace, by_time: Callable[[Any], Any], inputs: Any, given: Tensors
) -> tuple[StepFunction, list[Any]]:
    """Take the work on weights alone, and the products of the inputs, out of the loop."""
    given_each_step = [t for t in (trace.inputs, trace.keep, *trace.state) if t is not None]
    varying = downstream(trace.calls, given_each_step)
    projections = [
        call
        for call in trace.calls
        if call.is_product and call.args[0] is trace.inputs and id(call.args[1]) not in varying
    ]
    inside = [call for call in trace.calls if call.reads(varying) and call not in projections]
    fixed = dict(zip(map(id, trace.weights), given.weights, strict=True))
    fixed[id(trace.noise)] = given.noise
    replay((call for call in trace.calls if not call.reads(varying)), fixed, evaluate)

    inputs = by_time(inputs)
    sequences = {id(c.outputs[0]): ops.matmul(inputs, fixed[id(c.args[1])]) for c in projections}
    results = [trace.output, *trace.new_state]
    read = {id(argument) for call in inside for argument in call.arguments} | {*map(id, results)}
    if id(trace.inputs) in read or not sequences:
        sequences[id(trace.inputs)] = inputs
    if trace.keep is not None:
        sequences[id(trace.keep)] = by_time(given.keep)

    def step(now: Sequence[Any], state: list[Any]) -> tuple[Any, list[Any]]:
        values = fixed | dict(zip([*sequences, *map(id, trace.state)], [*now, *state], strict=True))
        replay(inside, values, evaluate)
        output, *new_state = (values[id(result)] for result in results)
        return output, new_state

    return step, list(sequences.values())
