"""A step run over time on the CPU, as a differentiable operation on NumPy arrays.

The backends wrap this, and know only that arrays go in and out. The tape stays here, under a
ticket, so that no backend copies it or allocates it for the padded length. A backward pass that
finds no tape runs the forward pass again: a ticket only ever saves time.
"""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqkit.errors import InputError
from seqkit.kernels.cpu import compiler, kernel
from seqkit.kernels.cpu.kernel import Tape
from seqkit.kernels.cpu.memory import Pool, empty
from seqkit.kernels.graph import Step
from seqkit.kernels.sweep import Options, Tensors

NO_TICKET = -1
# Bounds the memory held for forward passes whose gradient is never asked for.
_MOST_TAPES = 8


class Workspace:
    """A cell's memory, freed with the cell."""

    def __init__(self) -> None:
        self.scratch, self.tapes = Pool(), Pool()
        self._waiting: dict[int, Tape] = {}
        self._tickets = itertools.count()
        self._lock = threading.Lock()

    def deposit(self, tape: Tape) -> int:
        with self._lock:
            ticket = next(self._tickets) % 2**31
            self._waiting[ticket] = tape
            oldest = next(iter(self._waiting)) if len(self._waiting) > _MOST_TAPES else NO_TICKET
        self.discard(oldest)
        return ticket

    def claim(self, ticket: int) -> Tape | None:
        with self._lock:
            return self._waiting.pop(ticket, None)

    def discard(self, ticket: int) -> None:
        if tape := self.claim(ticket):
            self.tapes.give(tape.buffer)


@dataclass(frozen=True, eq=False)
class Operation:
    """Results are the outputs at every step, if they are wanted, and then the last state."""

    step: Step
    options: Options
    workspace: Workspace

    def result_shapes(self, batch: Any, steps: Any) -> list[tuple[Any, ...]]:
        widths = [state.width for state in self.step.state]
        outputs = [(batch, steps, widths[self.step.output])] if self.options.sequences else []
        return [*outputs, *((batch, width) for width in widths)]

    def forward(
        self, given: Tensors, taped: bool, results: Sequence[np.ndarray] | None = None
    ) -> tuple[Sequence[np.ndarray], int]:
        """The results, written to `results` if that is given, and a ticket for `backward`."""
        if results is None:
            results = [empty(shape) for shape in self.result_shapes(*given.inputs.shape[:2])]
        tape = self._forward(self._checked(given), taped, results)
        if taped:
            return results, self.workspace.deposit(tape)
        self.workspace.tapes.give(tape.buffer)
        return results, NO_TICKET

    def backward(
        self, given: Tensors, ticket: int, incoming: Sequence[np.ndarray], gradients: Tensors
    ) -> None:
        """Fill `gradients` from those of the results. Its `inputs` may be None."""
        given, incoming = self._checked(given), [np.ascontiguousarray(g) for g in incoming]
        tape = self.workspace.claim(ticket)
        if tape is None:
            tape = self._forward(given, True, [empty(g.shape) for g in incoming])
        outputs, state = self._separate(incoming)
        arguments = self._arguments(given, outputs, state, gradients.state)
        if gradients.inputs is not None:
            arguments["input_gradient"] = gradients.inputs.ctypes.data
        compiled = kernel.backward(self.step, gradients.inputs is not None, compiler.host())
        compiled.launch(arguments, tape, self.workspace.scratch, gradients.weights, gradients.fresh)
        self.workspace.tapes.give(tape.buffer)

    def _forward(self, given: Tensors, taped: bool, results: Sequence[np.ndarray]) -> Tape:
        compiled = kernel.forward(self.step, taped, compiler.host())
        tape = compiled.new_tape(np.count_nonzero(given.mask, axis=1), self.workspace.tapes)
        outputs, state = self._separate(results)
        arguments = self._arguments(given, outputs, given.state, state)
        compiled.launch(arguments, tape, self.workspace.scratch)
        return tape

    def _separate(self, results: Sequence[np.ndarray]) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        if self.options.sequences:
            return results[0], results[1:]
        # One row stands in for every step: overwritten going forward, zeros going back.
        return np.zeros(self.step.state[self.step.output].width, np.float32), results

    def _checked(self, given: Tensors) -> Tensors:
        """The kernel trusts its addresses, and some shapes are known only now."""
        batch, steps = given.inputs.shape[:2]
        widths = [state.width for state in self.step.state]
        mask = np.ones((batch, steps), bool) if given.mask is None else given.mask
        reset = np.zeros((batch, steps), bool) if given.reset is None else given.reset
        given = given._replace(mask=mask, reset=reset)
        expected = Tensors(
            inputs=(batch, steps, self.step.inputs.width),
            state=[(batch, width) for width in widths],
            weights=list(self.step.weight_shapes),
            fresh=[(1, width) for width in widths] if given.fresh else [],
            mask=(batch, steps),
            reset=(batch, steps),
            noise=None if given.noise is None else (batch, self.step.noise_width),
        )
        if (found := given.map(lambda array: array.shape)) != expected:
            name, shape, wanted = next(
                entry
                for entry in zip(Tensors._fields, found, expected, strict=True)
                if entry[1] != entry[2]
            )
            raise InputError(f"The {name} must have shape {wanted}, but has shape {shape}.")
        return given.map(lambda array: np.asarray(array, order="C"))

    def _arguments(
        self,
        given: Tensors,
        outputs: np.ndarray,
        first: Sequence[np.ndarray],
        last: Sequence[np.ndarray],
    ) -> dict[str, int]:
        arrays = {"input": given.inputs, "mask": given.mask, "reset": given.reset}
        arrays |= {"output": outputs} | ({} if given.noise is None else {"noise": given.noise})
        lists = {"first": first, "last": last, "fresh": given.fresh, "weight": given.weights}
        arrays |= {f"{name}{i}": a for name, group in lists.items() for i, a in enumerate(group)}
        return {name: array.ctypes.data for name, array in arrays.items()} | {
            "steps": given.inputs.shape[1],
            "direction": -1 if self.options.reverse else 1,
            "holds": int(not self.options.zero_padding),
            "output_stride": outputs.shape[-1] if self.options.sequences else 0,
        }
