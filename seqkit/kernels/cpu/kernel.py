"""One compiled pass of a step, and how to launch it on NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from seqkit.kernels import schedule
from seqkit.kernels.cpu import loop, products, threads
from seqkit.kernels.cpu.compiler import Library, Target
from seqkit.kernels.cpu.memory import Layout, Pool
from seqkit.kernels.graph import Step
from seqkit.kernels.schedule import Outer, Pass, aligned

# Enough rows for the products outside the time loop to run at full speed, and few enough to cache.
_CHUNK_ROWS = 192


@dataclass
class Tape:
    """What a forward pass leaves for the backward pass."""

    buffer: np.ndarray
    #: For each thread, the arguments that describe each of its groups.
    shares: list[list[dict[str, int]]]


class Kernel:
    def __init__(self, kind: type[loop.Loop], step: Step, plan: Pass, target: Target) -> None:
        self.step, self.plan = step, plan
        self._library = Library(loop.build(kind, step, plan, target), target)
        self._run, self._parameters = self._library.entry("run"), loop.parameters(step)
        self._multiply = products.library(target).address("multiply")
        self._pack = products.library(target).entry("pack")
        self._blocks, self._packed_size = loop.packing(plan, target)
        self._strides = {s: loop.stride(plan, s) for s in ("state", "step", "chunk", "tape")}

    def new_tape(self, lengths: np.ndarray, pool: Pool) -> Tape:
        """Divide a batch among threads, and make room for what this forward pass records."""
        layout, filled, shares = Layout(), [], []
        tape_stride = self._strides["tape"] if self.plan.widths["tape"] else 0
        # Elementwise work costs about as much as a product with this many more rows of weights.
        cost = self._packed_size + 100 * self._strides["state"]
        for groups in threads.divide(lengths, cost):
            share = []
            for rows in groups:
                own = lengths[rows]
                total = int(own.sum())
                # An integer takes two floats.
                sizes = {"rows": 2 * len(rows), "lengths": 2 * len(rows), "positions": 2 * total}
                sizes |= {"starts": 2 * int(own[0]) + 2, "tape": total * tape_stride}
                parts = {name: layout.add(size) for name, size in sizes.items()}
                filled += [(parts["rows"], rows), (parts["lengths"], own)]
                share.append((parts, len(rows), max(len(rows), min(total, _CHUNK_ROWS))))
            shares.append(share)
        buffer = pool.take(layout.size)
        for start, values in filled:
            buffer[start : start + 2 * len(values)].view(np.int64)[:] = values
        return Tape(
            buffer,
            [
                [_addresses(buffer, parts) | {"count": n, "capacity": c} for parts, n, c in share]
                for share in shares
            ],
        )

    def launch(
        self,
        arguments: dict[str, int],
        tape: Tape,
        pool: Pool,
        weight_gradients: Sequence[np.ndarray] = (),
        fresh_gradients: Sequence[np.ndarray] = (),
    ) -> None:
        layout, strides = Layout(), self._strides
        packed = layout.add(self._packed_size)
        private = []
        for share in tape.shares:
            rows, capacity = (max(group[key] for group in share) for key in ("count", "capacity"))
            sizes = {"cursors": 2 * rows, "sums": self.plan.widths["sums"]}
            sizes |= {"state": rows * strides["state"], "step": rows * strides["step"]}
            sizes |= {"chunk": capacity * strides["chunk"]}
            private.append({name: layout.add(size) for name, size in sizes.items()})
        buffer = pool.take(layout.size)
        arguments = (
            arguments | _addresses(buffer, {"packed": packed}) | {"multiply": self._multiply}
        )
        self._pack_weights(arguments)
        threads.run(
            [
                partial(self._run_share, arguments | _addresses(buffer, parts), share)
                for parts, share in zip(private, tape.shares, strict=True)
            ]
        )
        if weight_gradients or fresh_gradients:
            sums = [buffer[parts["sums"] :] for parts in private]
            self._add_up(sums, weight_gradients, fresh_gradients)
        pool.give(buffer)

    def _pack_weights(self, arguments: dict[str, int]) -> None:
        for block, offset in self._blocks.items():
            width = self.step.weight_shapes[block.weight][1]
            corner = block.rows.start * width + block.columns.start
            source = arguments[f"weight{block.weight}"] + 4 * corner
            strides = (1, width) if block.transposed else (width, 1)
            self._pack(_array([*block.shape, source, *strides, arguments["packed"] + 4 * offset]))

    def _run_share(self, arguments: dict[str, int], share: list[dict[str, int]]) -> None:
        for index, group in enumerate(share):
            given = arguments | group | {"clear_sums": int(index == 0)}
            self._run(_array([given.get(name, 0) for name in self._parameters]))

    def _add_up(
        self, sums: list[np.ndarray], weights: Sequence[np.ndarray], fresh: Sequence[np.ndarray]
    ) -> None:
        """Add each thread's share of the gradients, in a fixed order."""
        for gradient in (*weights, *fresh):
            gradient.fill(0)
        for own in sums:
            for gradient, place in zip(fresh, self.plan.fresh, strict=False):
                gradient += own[place.column : place.column + gradient.size]
            for weight, offset, width, place in self.plan.vectors:
                weights[weight].reshape(-1)[offset : offset + width] += own[place.column :][:width]
            for stage in self.plan.phases[schedule.AFTER]:
                if isinstance(stage, Outer):
                    (weight, rows, columns, _), (m, n) = stage.block, stage.block.shape
                    padded = own[stage.result.column :][: m * aligned(n)].reshape(m, -1)
                    part = weights[weight][rows.start : rows.stop, columns.start : columns.stop]
                    part += padded[:, :n]


def _addresses(buffer: np.ndarray, offsets: dict[str, int]) -> dict[str, int]:
    base = buffer.ctypes.data
    return {name: base + 4 * offset for name, offset in offsets.items()}


def _array(integers: list[int]) -> bytes:
    return np.array(integers, np.int64).tobytes()


@cache
def forward(step: Step, taped: bool, target: Target) -> Kernel:
    return Kernel(loop.Forward, step, schedule.forward(step, taped), target)


@cache
def backward(step: Step, input_gradient: bool, target: Target) -> Kernel:
    return Kernel(loop.Backward, step, schedule.backward(step, input_gradient), target)
