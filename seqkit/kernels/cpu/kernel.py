"""One compiled pass of a step, and how to launch it."""

import math
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from seqkit.kernels import schedule
from seqkit.kernels.cpu import loop, products, threads
from seqkit.kernels.cpu.compiler import Library, Target
from seqkit.kernels.cpu.division import Division, divide
from seqkit.kernels.cpu.loop import Call, Group, Scratch
from seqkit.kernels.cpu.memory import Buffer, Pool
from seqkit.kernels.graph import Step
from seqkit.kernels.schedule import Outer, Pass, Product, aligned

# Enough rows for the products outside the time loop to run at full speed, and few enough to cache.
_CHUNK_ROWS = 192
# A state's elementwise work costs about as much as this many multiplications for each unit.
_POINTWISE_COST = 200


class Tape(NamedTuple):
    """What a forward pass leaves for the backward pass."""

    buffer: Buffer
    division: Division
    groups: list[Group]


class Kernel:
    def __init__(self, kind: type[loop.Loop], step: Step, plan: Pass, target: Target) -> None:
        self.step, self.plan, self.target = step, plan, target
        self._run = Library(loop.build(kind, step, plan, target), target).address("run")
        self._job = struct.Struct(f"{len(loop.parameters(step))}q")
        self._multiply, self._pack = map(products.library(target).address, ("share", "pack"))
        self._blocks, self._packed_size = loop.packing(plan, target)
        self._strides = [loop.stride(plan, space) for space in ("state", "step", "chunk", "tape")]
        in_loop = [stage for stage in plan.phases[schedule.DURING] if isinstance(stage, Product)]
        self._costs = (
            self._packed_size + _POINTWISE_COST * plan.widths["state"],
            max((math.prod(stage.block.shape) for stage in in_loop), default=0),
        )

    def new_tape(self, lengths: np.ndarray, pool: Pool) -> Tape:
        """Divide a batch among threads, and make room for what this forward pass records."""
        division = divide(lengths, *self._costs)
        tape_stride = self._strides[-1] if self.plan.widths["tape"] else 0
        members = [(rows.tolist(), lengths[rows].tolist()) for rows in division.groups]
        sizes = []
        for rows, own in members:  # An integer takes two floats.
            sizes += [4 * len(rows), 2 * own[0] + 2, 2 * sum(own), sum(own) * tape_stride]
        buffer, addresses = pool.take(sizes)
        groups = []
        for index, (rows, own) in enumerate(members):
            lists, *parts = addresses[4 * index : 4 * index + 4]
            struct.pack_into(
                f"{2 * len(rows)}q", buffer.floats.data, lists - buffer.address, *rows, *own
            )
            capacity = max(len(rows), min(sum(own), _CHUNK_ROWS))
            groups.append(Group(len(rows), capacity, lists, lists + 8 * len(rows), *parts))
        return Tape(buffer, division, groups)

    def launch(
        self,
        call: Call,
        arrays: Sequence[int],
        tape: Tape,
        pool: Pool,
        gradients: tuple[Sequence[np.ndarray], Sequence[np.ndarray]] | None = None,
    ) -> None:
        """`arrays` are addresses, as in `loop.arrays`; `gradients` those of weights and `fresh`."""
        (_, leaders, team), (state, step, chunk, _) = tape.division, self._strides
        rows = max(group.size for group in tape.groups)
        capacity = max(group.capacity for group in tape.groups)
        sizes = [2 * rows, rows * state, rows * step, capacity * chunk, self.plan.widths["sums"]]
        buffer, (packed, *parts) = pool.take([self._packed_size, *sizes * leaders])
        with threads.hire(self.target, leaders * team) as crew:
            self._pack_weights(crew, arrays, packed, leaders * team)
            jobs = []
            for index, group in enumerate(tape.groups):
                leader = index % leaders
                shared = (self._multiply, packed, crew.mailbox(leader * team), team)
                scratch = Scratch(*shared, index < leaders, *parts[5 * leader : 5 * leader + 5])
                jobs.append(self._job.pack(*call, *group, *scratch, *arrays))
            crew.run(self._run, jobs, leaders, spacing=team)
        if gradients:
            self._add_up([buffer.view(sums) for sums in parts[4::5]], *gradients)
        pool.give(buffer)

    def _pack_weights(
        self, crew: threads.Crew, arrays: Sequence[int], packed: int, count: int
    ) -> None:
        jobs = []
        for block, offset in self._blocks.items():
            width = self.step.weight_shapes[block.weight][1]
            source = arrays[block.weight] + 4 * (block.rows.start * width + block.columns.start)
            strides = (1, width) if block.transposed else (width, 1)
            jobs.append(struct.pack("6q", *block.shape, source, *strides, packed + 4 * offset))
        if jobs:
            crew.run(self._pack, jobs, count)

    def _add_up(
        self, sums: list[np.ndarray], weights: Sequence[np.ndarray], fresh: Sequence[np.ndarray]
    ) -> None:
        """Add the threads' shares of the gradients, in a fixed order, and put each in its place."""
        total = sums[0][: self.plan.widths["sums"]]
        for share in sums[1:]:
            total += share[: total.size]
        for gradient, place in zip(fresh, self.plan.fresh, strict=False):
            gradient[:] = total[place.column :][: gradient.size]
        for gradient in weights:
            gradient.fill(0)
        for weight, offset, width, place in self.plan.vectors:
            weights[weight].reshape(-1)[offset : offset + width] += total[place.column :][:width]
        for stage in self.plan.phases[schedule.AFTER]:
            if isinstance(stage, Outer):
                (weight, rows, columns, _), (m, n) = stage.block, stage.block.shape
                padded = total[stage.result.column :][: m * aligned(n)].reshape(m, -1)
                part = weights[weight][rows.start : rows.stop, columns.start : columns.stop]
                part += padded[:, :n]


@cache
def forward(step: Step, taped: bool, sequences: bool, target: Target) -> Kernel:
    return Kernel(loop.Forward, step, schedule.forward(step, taped, sequences), target)


@cache
def backward(step: Step, input_gradient: bool, target: Target) -> Kernel:
    return Kernel(loop.Backward, step, schedule.backward(step, input_gradient), target)
