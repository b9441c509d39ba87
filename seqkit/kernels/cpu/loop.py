"""Emits the time loop that takes a group of sequences through a pass.

The sequences come longest first, and their real steps are *packed*: first every sequence's first
real step, then every second one, and so on. The sequences still running are then always the
leading rows, and no product ever sees padding, wherever in a sequence the padding lies.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from seqkit.kernels.cpu import pointwise, products
from seqkit.kernels.cpu.assembly import BYTE, INT, Function, Pointer, Value, Variable
from seqkit.kernels.cpu.compiler import Target
from seqkit.kernels.graph import Block, Step
from seqkit.kernels.schedule import (
    AFTER,
    ALIGNMENT,
    BEFORE,
    DURING,
    Outer,
    Pass,
    Place,
    Pointwise,
    Product,
    Stage,
    aligned,
)


class Call(NamedTuple):
    """A loop's arguments come in four parts. These are the same for every group of sequences."""

    steps: int
    direction: int
    #: Whether padding repeats the last output, not zeros.
    holds: bool
    #: 0 if one row stands in for the outputs at every position.
    output_stride: int
    mask: int
    reset: int
    input: int
    scale: int
    noise: int
    keep: int
    output: int
    input_gradient: int


class Group(NamedTuple):
    size: int
    #: The most packed rows in a chunk.
    capacity: int
    rows: int
    lengths: int
    starts: int
    positions: int
    tape: int


class Scratch(NamedTuple):
    """What the thread that leads a group works with."""

    multiply: int
    packed: int
    mailboxes: int
    team: int
    clear_sums: bool
    cursors: int
    state: int
    step: int
    chunk: int
    sums: int


def arrays(step: Step) -> list[str]:
    """The state is read from `first`, left in `last`, and reset to `fresh`."""
    states = [f"{name}{i}" for name in ("first", "last", "fresh") for i in range(len(step.state))]
    return [*(f"weight{i}" for i in range(len(step.weight_shapes))), *states]


def parameters(step: Step) -> list[str]:
    return [*Call._fields, *Group._fields, *Scratch._fields, *arrays(step)]


def stride(plan: Pass, space: str) -> int:
    """An odd number of cache lines, so that a column does not crowd a few sets of the cache."""
    return plan.widths[space] | ALIGNMENT


def packing(plan: Pass, target: Target) -> tuple[dict[Block, int], int]:
    """Where in `packed` each block of weights lies, and the floats that they take in all."""
    offsets, size = {}, 0
    for stage in plan.stages:
        if isinstance(stage, Product) and stage.block not in offsets:
            offsets[stage.block] = size
            size += aligned(products.packed_size(target, *stage.block.shape))
    return offsets, size


class Loop:
    """What the two passes share. A *position* is an index into the flattened (batch, time)."""

    #: 1 to visit the packed steps in order, -1 for the reverse.
    order: int

    def __init__(self, f: Function, step: Step, plan: Pass, target: Target) -> None:
        self.f, self.step, self.plan, self.target = f, step, plan, target
        self.packed = packing(plan, target)[0]
        self.rows, self.lengths, self.starts, self.positions, self.cursors = (
            f.pointer(name, INT) for name in ("rows", "lengths", "starts", "positions", "cursors")
        )
        self.direction = f["direction"] * self.order

    def prepare(self) -> None:
        raise NotImplementedError

    def visit(self, slot: Value, position: Value) -> None:
        """Deal with any reset or padding at a position."""
        raise NotImplementedError

    def emit(self) -> None:
        f = self.f
        with self.flushing_denormals():
            self.prepare()
            for slot in f.range(0, f["size"]):
                self.cursors[slot] = self.beginning(slot, self.direction)
                for state, given, width in self.states(slot, "first", self.rows[slot]):
                    self.write(state, width, given)
            for low, high in self.chunks():
                self.run_chunk(low, high)
            for slot in f.range(0, f["size"]):
                self.walk(slot, self.beginning(slot, self.direction) + self.direction * f["steps"])
                for state, result, width in self.states(slot, "last", self.rows[slot]):
                    self.write(result, width, state)

    def chunks(self) -> Iterator[tuple[Value, Value]]:
        """Runs of packed steps that have at most `capacity` rows in all."""
        f, longest = self.f, self.lengths[0]
        done = Variable(f.integer(0))

        def edge(count: Value) -> Value:
            return count if self.order > 0 else longest - count

        def fits_more() -> Value:
            further = self.starts[edge((done.value + 1).at_most(longest))]
            return (done.value < longest) & ((further - base) * self.order <= f["capacity"])

        for _ in f.repeat(lambda: done.value < longest):
            begin = edge(done.value)
            base = self.starts[begin]
            for _ in f.repeat(fits_more):
                done.value += 1
            yield begin.at_most(edge(done.value)), begin.at_least(edge(done.value))

    def run_chunk(self, low: Value, high: Value) -> None:
        f, base = self.f, self.starts[low]
        for stage in self.plan.phases[BEFORE]:
            self.run(stage, base, base, self.starts[high] - base)
        for step in f.range(low, high) if self.order > 0 else f.range(high - 1, low - 1, -1):
            first = self.starts[step]
            count = self.starts[step + 1] - first
            for slot in f.range(0, count):
                # A reset comes before its step, so the backward pass meets it afterwards.
                position = self.positions[first + slot]
                self.walk(slot, position + self.direction if self.order > 0 else position)
            for stage in self.plan.phases[DURING]:
                self.run(stage, base, first, count, step)
        for stage in self.plan.phases[AFTER]:
            self.run(stage, base, base, self.starts[high] - base)

    def run(
        self, stage: Stage, base: Value, first: Value, count: Value, turn: Value | int = 0
    ) -> None:
        """Run a stage on `count` packed rows from `first`, in the chunk that starts at `base`."""
        f, panel = self.f, products.panel_width(self.target)

        def matrix(place: Place) -> tuple[Pointer, int]:
            return self.locate(base, first, f.integer(0), place), stride(self.plan, place.space)

        if isinstance(stage, Pointwise):
            for row in f.range(0, count):
                position = self.positions[first + row]
                locate = partial(self.locate, base, first + row, row, position=position)
                pointwise.emit(f, stage, locate, self.target.lanes)
        elif isinstance(stage, Outer):
            (m, n), (left, left_stride) = stage.block.shape, matrix(stage.left)
            result = (matrix(stage.result)[0], aligned(n))
            operands = (left, 1, left_stride, *matrix(stage.right), panel)
            self.multiply(m, n, count, *operands, *result, 1, 0)
        else:
            (k, n), weights = stage.block.shape, f.pointer("packed") + self.packed[stage.block]
            operands = (*matrix(stage.left), 1, weights, panel, k * panel)
            self.multiply(count, n, k, *operands, *matrix(stage.result), 0, turn)

    def multiply(self, *arguments: Value | Pointer | int) -> None:
        f = self.f
        f.call(f["multiply"], f.record([*arguments, f["mailboxes"], f["team"]]))

    def locate(
        self, base: Value, packed: Value, slot: Value, place: Place, position: Value | None = None
    ) -> Pointer:
        f, space = self.f, place.space
        start = f.pointer(space) + place.column
        rows = {"state": slot, "step": slot, "chunk": packed - base, "tape": packed}
        if space in rows:
            return start + rows[space] * stride(self.plan, space)
        features = self.step.inputs.width
        by_position: dict[str, Value | int] = {"input": features, "input_gradient": features}
        by_position |= {"keep": self.step.keep_width, "output": f["output_stride"]}
        by_sequence = {"scale": features, "noise": self.step.noise_width}
        if position is not None and space in by_position:
            return start + position * by_position[space]
        if position is not None and space in by_sequence:
            return start + position // f["steps"] * by_sequence[space]
        return start

    def beginning(self, slot: Value, direction: Value) -> Value:
        steps = self.f["steps"]
        return self.rows[slot] * steps + (direction < 0).select(steps - 1, 0)

    def walk(self, slot: Value, stop: Value) -> None:
        position = Variable(self.cursors[slot])
        for _ in self.f.repeat(lambda: position.value.differs(stop)):
            self.visit(slot, position.value)
            position.value += self.direction
        self.cursors[slot] = stop

    def flag(self, name: str, position: Value) -> Value:
        return self.f.pointer(name, BYTE)[position]

    def state(self, slot: Value, index: int) -> Pointer:
        return self.locate(slot, slot, slot, self.plan.state[index])

    def states(
        self, slot: Value, name: str, row: Value | int
    ) -> list[tuple[Pointer, Pointer, int]]:
        """Each state of a slot, the matching row of an argument, and their width."""
        return [
            (self.state(slot, i), self.f.pointer(f"{name}{i}") + row * state.width, state.width)
            for i, state in enumerate(self.step.state)
        ]

    def write(self, target: Pointer, width: int, *terms: Pointer) -> None:
        """Store the sum of some rows; zeros if there are none."""
        for column, lanes in pointwise.columns(self.f, width, self.target.lanes):
            values = [(term + column).load(lanes) for term in terms] or [self.f.floats(0, lanes)]
            target[column] = sum(values[1:], values[0])

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        # Vanishing gradients are denormal, and many x86 processors take 100 cycles over each.
        if not self.target.is_x86:
            yield
            return
        control = self.f.array(ir.IntType(32), 2)
        self.f.intrinsic("x86.sse.stmxcsr", control)
        control[1] = control[0] | 0x8040
        self.f.intrinsic("x86.sse.ldmxcsr", control + 1)
        yield
        self.f.intrinsic("x86.sse.ldmxcsr", control)


class Forward(Loop):
    order = 1

    def prepare(self) -> None:
        """Note where each packed step starts, and the position of each packed row."""
        f, running = self.f, Variable(self.f["size"])
        self.starts[0] = 0
        for step in f.range(0, self.lengths[0]):
            for _ in f.repeat(partial(lambda s: self.lengths[running.value - 1] <= s, step)):
                running.value -= 1
            self.starts[step + 1] = self.starts[step] + running.value
        for slot in f.range(0, f["size"]):
            taken, beginning = Variable(f.integer(0)), self.beginning(slot, self.direction)
            for time in f.range(0, f["steps"]):
                position = beginning + time * self.direction
                with f.when(self.flag("mask", position).differs(0)):
                    self.positions[self.starts[taken.value] + slot] = position
                    taken.value += 1

    def visit(self, slot: Value, position: Value) -> None:
        f, width = self.f, self.step.state[self.step.output].width
        with f.when(self.flag("reset", position).differs(0)):
            for state, fresh, state_width in self.states(slot, "fresh", 0):
                self.write(state, state_width, fresh)
        with f.when(self.flag("mask", position).equals(0) & (f["output_stride"] > 0)):
            output = f.pointer("output") + position * width
            with f.either(f["holds"] > 0) as (holding, zeroing):
                with holding:
                    self.write(output, width, self.state(slot, self.step.output))
                with zeroing:
                    self.write(output, width)


class Backward(Loop):
    """The mirror of `Forward`: the state, the output and `first` and `last` hold gradients."""

    order = -1

    def prepare(self) -> None:
        with self.f.when(self.f["clear_sums"] > 0):
            self.write(self.f.pointer("sums"), self.plan.widths["sums"])

    def visit(self, slot: Value, position: Value) -> None:
        f, features = self.f, self.step.inputs.width
        with f.when(self.flag("mask", position).equals(0)):
            with f.when(f["input_gradient"].differs(0)):
                self.write(f.pointer("input_gradient") + position * features, features)
            with f.when((f["holds"] > 0) & (f["output_stride"] > 0)):
                width = self.step.state[self.step.output].width
                state = self.state(slot, self.step.output)
                self.write(state, width, state, f.pointer("output") + position * width)
        with f.when(self.flag("reset", position).differs(0)):
            for index, place in enumerate(self.plan.fresh):
                state, fresh = self.state(slot, index), f.pointer("sums") + place.column
                self.write(fresh, self.step.state[index].width, fresh, state)
                self.write(state, self.step.state[index].width)


def build(loop: Callable[..., Loop], step: Step, plan: Pass, target: Target) -> ir.Module:
    module = ir.Module()
    with Function(module, "run", parameters(step)) as f:
        loop(f, step, plan, target).emit()
    return module
