"""Orders a step's graph into stages, and gives every value that must be stored a place.

A pass has three phases. `BEFORE` holds the products that do not depend on the state and `AFTER`
those that the state does not depend on; both run on many steps at once. Only `DURING` is in the
time loop. Nothing here is particular to one kind of processor.

Places are columns in these spaces, each of which has a row for every:

    input, keep, input_gradient     position in the batch
    output                          position in the batch (backward, output holds its gradient)
    scale, noise                    sequence
    state, step                     sequence in flight (backward, state holds its gradient)
    chunk                           real step of the chunk of time in flight
    tape                            real step
    weight0, ..., sums              (one row only)
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from seqkit.kernels import graph
from seqkit.kernels.gradients import Gradients, carry, differentiate
from seqkit.kernels.graph import BARRIERS, GIVEN, Block, Node, Row, Step

BEFORE, DURING, AFTER = range(3)
#: Every stored value starts on a multiple of this many floats: a cache line.
ALIGNMENT = 16


def aligned(width: int) -> int:
    return -(-width // ALIGNMENT) * ALIGNMENT


class Place(NamedTuple):
    space: str
    column: int

    def shifted(self, columns: int) -> "Place":
        return Place(self.space, self.column + columns)


class Store(NamedTuple):
    value: Node
    place: Place
    mode: Literal["set", "add", "sum"] = "set"


class Pointwise(NamedTuple):
    """Elementwise work on each row. The nodes in `loads` are read, not computed."""

    stores: list[Store]
    loads: dict[Node, Place]


class Product(NamedTuple):
    """`result = left @ block`."""

    left: Place
    block: Block
    result: Place


class Outer(NamedTuple):
    """`result += left.T @ right`: the gradient of `block`, in rows of aligned width."""

    left: Place
    right: Place
    block: Block
    result: Place


Stage = Pointwise | Product | Outer


@dataclass
class Pass:
    phases: tuple[list[Stage], ...] = field(default_factory=lambda: ([], [], []))
    #: The columns in use in each space that the kernel's caller must allocate.
    widths: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    state: list[Place] = field(default_factory=list)
    #: Backward: where the gradient of the state that resets restore is summed.
    fresh: list[Place] = field(default_factory=list)
    #: Backward: a weight, a flat offset in it, a width, and where that gradient is summed.
    vectors: list[tuple[int, int, int, Place]] = field(default_factory=list)

    def allocate(self, space: str, width: int) -> Place:
        place = Place(space, self.widths[space])
        self.widths[space] += aligned(width)
        return place

    @property
    def stages(self) -> list[Stage]:
        return [stage for phase in self.phases for stage in phase]


def forward(step: Step, taped: bool, sequences: bool) -> Pass:
    """The forward pass. If `taped`, it keeps what `backward` needs."""

    def phase(barrier: Node) -> int:
        return DURING if graph.depends(barrier, ["state"]) else BEFORE

    plan = _Planner(step, phase)
    tape = plan.lay_tape(differentiate(step)) if taped else {}
    # The new state overwrites the old, so the stages read a copy.
    for state, home in zip(step.state, plan.result.state, strict=True):
        copy = tape.pop(state, None) or plan.result.allocate("step", state.width)
        plan.enter(state, state, {state: home}, copy)
    for row, home in zip(step.new_state, plan.result.state, strict=True):
        plan.store(row, home)
    if sequences:
        plan.store(step.new_state[step.output], Place("output", 0))
    for value, place in tape.items():
        plan.store((value,), place)
    return plan.finish()


def backward(step: Step, input_gradient: bool) -> Pass:
    gradients = differentiate(step)
    urgent = set(graph.ancestors(piece for row in gradients.state for piece in row))
    plan = _Planner(step, lambda barrier: DURING if barrier in urgent else AFTER)
    result = plan.result
    plan.places.update(plan.lay_tape(gradients))
    result.fresh = [result.allocate("sums", state.width) for state in step.state]

    for state, home in zip(step.state, result.state, strict=True):
        incoming, loads = carry(state), {carry(state): home}
        if state.detail == step.output:
            output = graph.node("output", (), state.width)
            incoming, loads[output] = incoming + output, Place("output", 0)
        plan.enter(carry(state), incoming, loads, result.allocate("chunk", state.width))
    for row, home in zip(gradients.state, result.state, strict=True):
        plan.store(row, home)
    if input_gradient:
        plan.store(gradients.inputs, Place("input_gradient", 0))
    for weight, offset, share in gradients.vectors:
        place = result.allocate("sums", share.width)
        plan.store((share,), place, "add")
        result.vectors.append((weight, offset, share.width, place))
    outers = [
        Outer(
            plan.operand(left, DURING),
            plan.operand(right, DURING),
            block,
            result.allocate("sums", len(block.rows) * aligned(len(block.columns))),
        )
        for block, left, right in gradients.matrices
    ]
    plan.finish().phases[AFTER].extend(outers)
    return result


def _worth_keeping(gradients: Gradients) -> list[Node]:
    """The values that the backward pass reads and could not recompute without a product."""
    rows = [gradients.inputs, *gradients.state, *((share,) for *_, share in gradients.vectors)]
    rows += [row for _, *operands in gradients.matrices for row in operands]
    roots = [piece for row in rows for piece in row]
    backward_nodes = {value for value in graph.ancestors(roots) if graph.depends(value, ["carry"])}
    read = {*roots, *(arg for value in backward_nodes for arg in value.args)} - backward_nodes
    read |= {value.args[0] for value in read if value.op == "spread"}
    kept: list[Node] = []
    for value in graph.ancestors(roots):
        if value in read and value not in kept:
            sources = graph.ancestors([value], stop=kept.__contains__)
            if any(source.op in BARRIERS and source not in kept for source in sources):
                kept.append(value)
    return kept


class _Planner:
    """Puts each store at the earliest moment, a (phase, level), when its arguments are ready."""

    def __init__(self, step: Step, phase: Callable[[Node], int]) -> None:
        self.step, self.phase, self.result = step, phase, Pass()
        self.result.state = [self.result.allocate("state", state.width) for state in step.state]
        self.places: dict[Node, Place] = {}
        self.ready: dict[Node, tuple[int, int]] = {}
        self.operands: dict[Row, Place] = {}
        self.entry = Pointwise([], {})
        self.stores: dict[tuple[int, int], list[Store]] = defaultdict(list)
        self.products: dict[tuple[int, int], list[Product]] = defaultdict(list)

    def lay_tape(self, gradients: Gradients) -> dict[Node, Place]:
        kept = [*self.step.state, *_worth_keeping(gradients)]
        return {value: self.result.allocate("tape", value.width) for value in kept}

    def enter(self, name: Node, value: Node, loads: dict[Node, Place], place: Place) -> None:
        """Begin each step by computing `value` into `place`, where `name` is read from then on."""
        self.entry.stores.append(Store(value, place))
        self.entry.loads.update(loads)
        self.places[name], self.ready[name] = place, (DURING, 0)

    def store(
        self, row: Row, place: Place, mode: Literal["set", "add"] = "set", phase: int = DURING
    ) -> None:
        for at, piece in graph.offsets(row):
            self.stores[self.moment([piece], phase)].append(Store(piece, place.shifted(at), mode))

    def operand(self, row: Row, phase: int) -> Place:
        """Where a product can read `row`, in evenly spaced rows."""
        self.moment(row, phase)
        place = self.places.get(row[0])
        if len(row) == 1 and place and place.space in ("step", "chunk", "tape"):
            return place
        if row not in self.operands:
            self.operands[row] = self.result.allocate("chunk", graph.row_width(row))
            self.store(row, self.operands[row], phase=min(phase, DURING))
        return self.operands[row]

    def moment(self, values: Iterable[Node], phase: int) -> tuple[int, int]:
        sources = graph.ancestors(values, stop=lambda v: v in self.places or v.op in BARRIERS)
        for source in sources:
            if source not in self.places:
                if source.op in BARRIERS:
                    self.place_barrier(source)
                elif source.op in GIVEN:
                    suffix = source.detail if source.op == "weight" else ""
                    self.places[source] = Place(f"{source.op}{suffix}", 0)
        return max([(phase, 0), *(self.ready.get(source, (BEFORE, 0)) for source in sources)])

    def place_barrier(self, value: Node) -> None:
        phase = self.phase(value)
        # Only the forward pass is sure to have no later phase that reads the result.
        local = phase == DURING and not graph.depends(value, ["carry"])
        place = self.result.allocate("step" if local else "chunk", value.width)
        phase, level = self.moment(value.args, phase)
        if value.op == "sum":
            self.stores[phase, level].append(Store(value.args[0], place, "sum"))
        else:
            left = self.operand(value.args, phase)
            self.products[phase, level + 1].append(Product(left, value.detail, place))
        self.places[value], self.ready[value] = place, (phase, level + 1)

    def finish(self) -> Pass:
        self.result.phases[DURING].append(self.entry)
        loads = dict(self.places)
        for moment in sorted({*self.stores, *self.products}):
            stages = self.result.phases[moment[0]]
            stages += self.products[moment]
            if stores := self.stores[moment]:
                stages.append(Pointwise(stores, dict(loads)))
                # Later stages read these back in place of computing them again.
                for value, place, mode in stores:
                    if mode == "set" and place.space in ("chunk", "tape"):
                        loads.setdefault(value, place)
        return self.result
