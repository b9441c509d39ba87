"""Chooses the path that a cell takes, and runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

import keras
from keras import ops

from seqkit.cells import Cell
from seqkit.errors import InputError
from seqkit.kernels import backends, portable
from seqkit.kernels.cpu import threads
from seqkit.kernels.cpu.operation import Operation, Workspace
from seqkit.kernels.graph import Step
from seqkit.kernels.lowering import lower
from seqkit.kernels.sweep import Options, Tensors
from seqkit.kernels.trace import Trace, Unsupported, Variant, trace

PathName = Literal["auto", "cpu", "portable"]
# Not thread-local: the backends trace and differentiate on threads of their own.
_requests: list[PathName] = ["auto"]


class Path(NamedTuple):
    """The path that a layer takes, "cpu" or "portable", and why."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}, because {self.reason}"


@contextmanager
def use_path(name: PathName) -> Iterator[None]:
    """Make layers that are called or traced in this block take one path.

    With "cpu", a layer that cannot take the kernel raises an error. A model that has already been
    traced keeps its path until it is compiled again.
    """
    if name not in get_args(PathName):
        raise InputError(f"The path must be one of {get_args(PathName)}, not {name!r}.")
    _requests.append(name)
    try:
        yield
    finally:
        _requests.pop()


@dataclass
class _Analysis:
    """What is known of a cell. It holds nothing that belongs to one call."""

    trace: Trace | None = None
    step: Step | None = None
    #: Why there is no `step`.
    obstacle: str = ""
    #: Whether the output is something other than the first state.
    has_own_output: bool = True
    noise_width: int = 0
    workspace: Workspace = field(default_factory=Workspace)

    @cached_property
    def scaled_step(self) -> Step:
        """The step with input dropout."""
        assert self.trace
        return lower(self.trace, scaled=True)


_analyses: WeakKeyDictionary[Cell, dict[Variant, _Analysis]] = WeakKeyDictionary()


def _analyse(cell: Cell, features: int, variant: Variant) -> _Analysis:
    known = _analyses.setdefault(cell, {})
    if variant in known:
        return known[variant]
    threads.available()  # A bad setting is refused here, and not from inside a compiled graph.
    found, traced = _Analysis(), None
    try:
        traced = trace(cell, features, variant)
        found.has_own_output = traced.has_own_output
        found.noise_width = 0 if traced.noise is None else traced.noise.shape[-1]
        if not traced.is_pure:
            raise Unsupported("its step uses a layer or a tensor that is not one of its weights")
        found.trace = traced
        found.step = lower(traced)
    except Unsupported as error:
        if traced is None and variant != Variant():
            name, option = type(cell).__name__, "recurrent_dropout" if variant.noisy else "zoneout"
            raise InputError(f"{name} cannot take {option}, because {error}.") from error
        found.obstacle = str(error)
    return known.setdefault(variant, found)


def noise_width(cell: Cell, features: int) -> int:
    """The width of a built cell's recurrent dropout mask."""
    return _analyse(cell, features, Variant(noisy=True)).noise_width


def has_own_output(cell: Cell, features: int) -> bool:
    """Whether the latest output is something other than the first state."""
    return _analyse(cell, features, Variant()).has_own_output


def choose(cell: Cell, inputs: Any, variant: Variant) -> Path:
    """The path that a built cell takes on these inputs, here and now."""
    return _path(cell, inputs, _analyse(cell, inputs.shape[-1], variant))


def _path(cell: Cell, inputs: Any, analysis: _Analysis) -> Path:
    if _requests[-1] == "portable":
        return Path("portable", 'use_path("portable") is in force')
    if _requests[-1] == "auto" and inputs.shape[1] == 1 and backends.current().is_compiling(inputs):
        return Path("portable", "in a compiled graph, one step is quicker than packing the weights")
    dtype = keras.backend.standardize_dtype(inputs.dtype)
    obstacle = (
        analysis.obstacle
        or backends.current().obstacle(inputs)
        or (dtype == "float64" and "the kernel computes in float32, and the layer in float64")
    )
    if not obstacle:
        return Path("cpu", "its step is made of products with weights and elementwise arithmetic")
    if _requests[-1] == "cpu":
        raise InputError(f"{type(cell).__name__} cannot take the CPU kernel, because {obstacle}.")
    return Path("portable", obstacle)


def run(cell: Cell, given: Tensors, options: Options) -> tuple[Any, Any, list[Any]]:
    """The outputs at every position (or None), the last output, and the last state.

    If the cell `has_own_output`, the given state may end with the latest output.
    """
    variant = Variant(given.noise is not None, options.zoneout, given.keep is not None)
    count = len(cell.state_size)
    features, dtype = given.inputs.shape[-1], given.inputs.dtype
    analysis = _analyse(cell, features, variant)
    if analysis.has_own_output:

        def extended(state: Any) -> list[Any]:
            zeros = ops.zeros((ops.shape(state[0])[0], cell.output_size), dtype)
            return [*state, zeros][: count + 1]

        given = given._replace(
            state=extended(given.state), fresh=given.fresh and extended(given.fresh)
        )

    if given.inputs.shape[1] == 0:
        outputs = ops.zeros((ops.shape(given.inputs)[0], 0, cell.output_size), dtype)
        return outputs, given.state[-1 if analysis.has_own_output else 0], list(given.state[:count])

    if _path(cell, given.inputs, analysis).name == "portable":
        options = options._replace(unroll=options.unroll or given.inputs.shape[1] == 1)
        # An impure step holds this call's tensors, so it is traced again only if it must be.
        traced = analysis.trace or (
            trace(cell, features, variant) if variant != Variant() else None
        )
        outputs, last, state = portable.run(cell, traced, given, options)
        return outputs, last, state[:count]

    assert analysis.step
    step = analysis.step if given.scale is None else analysis.scaled_step
    operation = Operation(step, options, analysis.workspace)
    if keras.backend.standardize_dtype(dtype) == "float32":
        results = backends.current().call(operation, given)
    else:
        widened = given.map(lambda t: ops.cast(t, "float32") if t.dtype == dtype else t)
        results = [ops.cast(t, dtype) for t in backends.current().call(operation, widened)]
    outputs, state = (results[0], results[1:]) if options.sequences else (None, results)
    return outputs, state[operation.step.output], list(state[:count])
