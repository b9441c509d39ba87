"""A step run over time on the CPU, as a differentiable operation on NumPy arrays.

The backends wrap this, and know only that arrays go in and out. The tape stays here, under a
ticket, so that no backend copies it or allocates it for the padded length. A backward pass that
finds no tape runs the forward pass again: a ticket only ever saves time.
"""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from seqkit.errors import InputError
from seqkit.kernels.cpu import compiler, kernel
from seqkit.kernels.cpu.kernel import Tape
from seqkit.kernels.cpu.loop import Call
from seqkit.kernels.cpu.memory import Pool, empty
from seqkit.kernels.graph import Step
from seqkit.kernels.sweep import Options, Tensors

NO_TICKET = -1
# Bounds the memory held for forward passes whose gradient is never asked for.
_MOST_TAPES = 8


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        'The CPU kernel has no second derivative. Use seqkit.kernels.use_path("portable").'
    )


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
        if tape and taped:
            return results, self.workspace.deposit(tape)
        if tape:
            self.workspace.tapes.give(tape.buffer)
        return results, NO_TICKET

    def backward(
        self, given: Tensors, ticket: int, incoming: Sequence[np.ndarray], gradients: Tensors
    ) -> None:
        """Fill `gradients` from those of the results. Its `inputs` may be None."""
        given, incoming = self._checked(given), [np.ascontiguousarray(g) for g in incoming]
        tape = self.workspace.claim(ticket)
        tape = tape or self._forward(given, True, [empty(g.shape) for g in incoming])
        if not tape:
            for gradient in gradients.flat():
                gradient.fill(0)
            return
        outputs, state = self._separate(incoming)
        kernel.backward(self.step, gradients.inputs is not None, compiler.host()).launch(
            self._call(given, outputs, gradients.inputs),
            self._arrays(given, state, gradients.state),
            tape,
            self.workspace.scratch,
            (gradients.weights, gradients.fresh),
        )
        self.workspace.tapes.give(tape.buffer)

    def _forward(self, given: Tensors, taped: bool, results: Sequence[np.ndarray]) -> Tape | None:
        if not len(given.inputs):
            return None
        compiled = kernel.forward(self.step, taped, self.options.sequences, compiler.host())
        tape = compiled.new_tape(given.mask.sum(axis=1), self.workspace.tapes)
        outputs, state = self._separate(results)
        arguments = self._call(given, outputs), self._arrays(given, given.state, state)
        compiled.launch(*arguments, tape, self.workspace.scratch)
        return tape

    def _separate(self, results: Sequence[np.ndarray]) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        if self.options.sequences:
            return results[0], results[1:]
        # Going back, one row of zeros stands in for the gradient at every position.
        return np.zeros(self.step.state[self.step.output].width, np.float32), results

    def _checked(self, given: Tensors) -> Tensors:
        """The kernel trusts its addresses, and some shapes are known only now."""
        inputs, state, weights, fresh, mask, reset, scale, noise, keep = given
        flags = batch, _ = inputs.shape[:2]
        widths = [state.width for state in self.step.state]
        return Tensors(
            _dense("inputs", inputs, (*flags, self.step.inputs.width)),
            [_dense("state", a, (batch, n)) for a, n in zip(state, widths, strict=True)],
            [
                _dense("weight", *pair)
                for pair in zip(weights, self.step.weight_shapes, strict=True)
            ],
            [_dense("initial state", a, (1, n)) for a, n in zip(fresh, widths, strict=False)],
            np.ones(flags, bool) if mask is None else _dense("mask", mask, flags),
            np.zeros(flags, bool) if reset is None else _dense("reset", reset, flags),
            None if scale is None else _dense("scale", scale, (batch, self.step.inputs.width)),
            None if noise is None else _dense("noise", noise, (batch, self.step.noise_width)),
            None if keep is None else _dense("keep", keep, (*flags, self.step.keep_width)),
        )

    def _call(self, given: Tensors, outputs: np.ndarray, input_gradient: Any = None) -> Call:
        arrays = (given.mask, given.reset, given.inputs, given.scale, given.noise, given.keep)
        return Call(
            given.inputs.shape[1],
            -1 if self.options.reverse else 1,
            not self.options.zero_padding,
            outputs.shape[-1] if self.options.sequences else 0,
            *[
                0 if array is None else array.ctypes.data
                for array in (*arrays, outputs, input_gradient)
            ],
        )

    def _arrays(self, given: Tensors, first: Sequence[Any], last: Sequence[Any]) -> list[int]:
        addresses = [array.ctypes.data for array in (*given.weights, *first, *last, *given.fresh)]
        return addresses + [0] * (len(first) - len(given.fresh))


def _dense(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise InputError(f"The {name} must have shape {shape}, but has shape {array.shape}.")
    return np.asarray(array, order="C")  # TensorFlow hands a scalar weight over as a number.
