"""Records the Keras operations of a cell's step by calling it on symbolic tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras import KerasTensor, ops, tree

from seqkit.cells import Cell
from seqkit.errors import InputError
from seqkit.kernels.layouts import columns


class Unsupported(Exception):
    """A step cannot take a path. The message completes "because ..."."""


class Variant(NamedTuple):
    """What the layer adds to a cell's step."""

    #: A mask multiplies all that meets `recurrent_kernel`.
    noisy: bool = False
    #: Zoneout: each state keeps this share of its old value, or what a mask says if `sampled`.
    zoneout: tuple[float, ...] = ()
    sampled: bool = False


@dataclass(frozen=True, eq=False)
class Call:
    """One Keras operation, with the symbolic tensors that went in and came out."""

    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[KerasTensor]

    @property
    def name(self) -> str:
        return type(self.operation).__name__

    @property
    def arguments(self) -> list[Any]:
        return tree.flatten((self.args, self.kwargs))

    @property
    def is_product(self) -> bool:
        return self.name in ("Matmul", "Dot") and len(self.args) == 2

    def reads(self, tensors: set[int]) -> bool:
        return any(id(argument) in tensors for argument in self.arguments)


@dataclass(frozen=True, eq=False)
class Trace:
    inputs: KerasTensor
    state: list[KerasTensor]
    weights: list[KerasTensor]
    #: The masks for recurrent dropout and zoneout, if the step was traced with them.
    noise: KerasTensor | None
    keep: KerasTensor | None
    calls: list[Call]
    output: KerasTensor
    new_state: list[KerasTensor]

    @property
    def has_own_output(self) -> bool:
        """Whether the output is something other than the first state."""
        return self.output is not self.new_state[0]

    @property
    def is_pure(self) -> bool:
        """Whether the step reads nothing but its arguments and weights, and so can be reused."""
        plain = (KerasTensor, int, float, str, slice, type(None), type(...))
        return not any(
            hasattr(call.operation, "weights")
            or not all(isinstance(argument, plain) for argument in call.arguments)
            for call in self.calls
        )


class _Weight(KerasTensor):
    def __getitem__(self, key: Any) -> KerasTensor:
        # Keras takes a lone slice of a real tensor, but not of a symbolic one.
        return super().__getitem__((key,) if isinstance(key, slice) else key)


def trace(cell: Cell, features: int, variant: Variant) -> Trace:
    inputs = KerasTensor((None, features))
    state = [KerasTensor((None, width)) for width in cell.state_size]
    weights = {name: _Weight(weight.shape) for name, weight in cell.named_weights().items()}
    try:
        output, new_state = cell.bind(list(weights.values())).step(inputs, list(state))
    except Exception as error:
        # Each backend rejects a symbolic tensor in its own way. A real fault in the step is raised
        # again when the portable loop calls it on real tensors.
        summary = str(error).split(". ")[0].strip()
        raise Unsupported(f"its step does not run on symbolic tensors ({summary})") from error
    new_state = tree.flatten(new_state)
    if not all(isinstance(result, KerasTensor) for result in (output, *new_state)):
        raise Unsupported("its step returns a constant")
    widths = [result.shape[1:] for result in (output, *new_state)]
    expected = [(width,) for width in (cell.output_size, *cell.state_size)]
    if widths != expected:
        raise InputError(
            f"{type(cell).__name__}.step must return (output, new_state) with the widths in "
            f"output_size and state_size, {expected}, but returned {widths}."
        )
    keep = KerasTensor((None, sum(cell.state_size))) if variant.sampled else None
    if variant.zoneout:
        zoned = _zone_out(state, new_state, variant.zoneout, keep)
        output, new_state = zoned[0] if output is new_state[0] else output, zoned
    calls, noise = _calls([output, *new_state]), None
    for call in calls:
        if any(isinstance(setting, KerasTensor) for setting in vars(call.operation).values()):
            raise Unsupported(f"its step gives {call.name} a tensor where Keras expects a number")
    if variant.noisy:
        calls, noise = _add_noise(calls, weights.get("recurrent_kernel"))
    return Trace(inputs, state, list(weights.values()), noise, keep, calls, output, new_state)


def _zone_out(
    old: list[KerasTensor], new: list[KerasTensor], rates: Sequence[float], keep: KerasTensor | None
) -> list[KerasTensor]:
    shares = rates if keep is None else columns(keep, (state.shape[-1] for state in old))
    return [a * share + b * (1 - share) for a, b, share in zip(old, new, shares, strict=True)]


def _calls(results: Sequence[KerasTensor]) -> list[Call]:
    found: dict[Any, Call] = {}

    def visit(tensor: KerasTensor) -> None:
        operation, index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
        if operation is not None and (made := operation._inbound_nodes[index]) not in found:
            for argument in made.input_tensors:
                visit(argument)
            found[made] = Call(operation, made.arguments.args, made.arguments.kwargs, made.outputs)

    for result in results:
        visit(result)
    return list(found.values())


def downstream(calls: Iterable[Call], tensors: Iterable[Any]) -> set[int]:
    """The ids of `tensors` and of everything computed from them."""
    reached = {id(tensor) for tensor in tensors}
    for call in calls:
        if call.reads(reached):
            reached.update(id(output) for output in call.outputs)
    return reached


def _add_noise(calls: list[Call], kernel: KerasTensor | None) -> tuple[list[Call], KerasTensor]:
    # Only the product sees the mask. Dropping the carried state would let a GRU's output grow.
    matrices = downstream((call for call in calls if not call.is_product), [kernel])
    products = [call for call in calls if call.is_product and id(call.args[1]) in matrices]
    if kernel is None or not products:
        raise Unsupported("its step has no product with a weight named recurrent_kernel")
    noise = KerasTensor((None, products[0].args[0].shape[-1]))
    rewritten = []
    for call in calls:
        if call in products:
            dropped = ops.multiply(call.args[0], noise)
            rewritten.append(_calls([dropped])[-1])
            call = Call(call.operation, (dropped, call.args[1]), call.kwargs, call.outputs)
        rewritten.append(call)
    return rewritten, noise


def replay(calls: Iterable[Call], values: dict[int, Any], evaluate: Callable[..., Any]) -> None:
    """Add each call's results to `values`, which maps the ids of symbolic tensors to stand-ins.

    `evaluate(call, *args, **kwargs)` returns a stand-in for each of the outputs.
    """

    def look_up(argument: Any) -> Any:
        return values[id(argument)] if isinstance(argument, KerasTensor) else argument

    for call in calls:
        args, kwargs = tree.map_structure(look_up, (call.args, call.kwargs))
        results = evaluate(call, *args, **kwargs)
        values.update(zip(map(id, call.outputs), results, strict=True))
