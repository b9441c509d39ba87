"""Emits the elementwise work on one row as vector loops."""

from collections.abc import Callable, Iterator

from seqkit.kernels.cpu.assembly import Function, Pointer, Value, Variable
from seqkit.kernels.cpu.maths import OPERATIONS
from seqkit.kernels.graph import Node
from seqkit.kernels.schedule import Place, Pointwise, Store


def columns(f: Function, width: int, lanes: int) -> Iterator[tuple[Value | int, int]]:
    """Cover a row: a loop over whole vectors, then a narrower one. Gives (column, lanes)."""
    whole = width - width % lanes
    if whole:
        for column in f.range(0, whole, lanes):
            yield column, lanes
    if whole < width:
        yield whole, width - whole


def emit(f: Function, stage: Pointwise, locate: Callable[[Place], Pointer], lanes: int) -> None:
    # Stores of one width share a loop, and so their common subexpressions.
    loops: dict[int, list[Store]] = {}
    for store in stage.stores:
        loops.setdefault(store.value.width, []).append(store)
    for width, stores in loops.items():
        sums = {store: Variable(f.floats(0, lanes)) for store in stores if store.mode == "sum"}
        for column, count in columns(f, width, lanes):
            evaluate = _evaluator(f, stage.loads, locate, column, count)
            for store, value in [(store, evaluate(store.value)) for store in stores]:
                if store.mode == "sum":
                    padding = [count] * (lanes - count)
                    sums[store].value += value.shuffle(value.like(0), [*range(count), *padding])
                else:
                    place = locate(store.place) + column
                    place[0] = value + place.load(count) if store.mode == "add" else value
        for store, partial in sums.items():
            locate(store.place)[0] = partial.value.sum()


def _evaluator(
    f: Function,
    loads: dict[Node, Place],
    locate: Callable[[Place], Pointer],
    column: Value | int,
    lanes: int,
) -> Callable[[Node], Value]:
    known: dict[Node, Value] = {}

    def compute(value: Node) -> Value:
        if value in loads:
            return (locate(loads[value]) + column).load(lanes)
        if value.op == "slice":
            return (locate(loads[value.args[0]].shifted(value.detail)) + column).load(lanes)
        if value.op == "constant":
            return f.floats(value.detail, lanes)
        if value.op == "spread":
            return _evaluator(f, loads, locate, 0, 1)(value.args[0]).spread(lanes)
        return OPERATIONS[value.op](*map(evaluate, value.args))

    def evaluate(value: Node) -> Value:
        if value not in known:
            known[value] = compute(value)
        return known[value]

    return evaluate
