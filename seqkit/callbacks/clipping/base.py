"""What all clipping callbacks share: their place in `fit`, their state and their logs."""

import dataclasses
import math
import numbers
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np

from seqkit.callbacks.clipping.report import LOGS, Logged, Report
from seqkit.callbacks.clipping.screen import HEAD, Gradient, Tally, Verdict, screen
from seqkit.errors import InputError
from seqkit.kernels.backends.steps import Shadow, Step, Tensor, build_step
from seqkit.options import Options, option

Limit = float | Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClippingOptions(Options):
    """The options that are compiled into the step. They read as attributes of the callback."""

    patience: int = option(10, "Skipped steps in a row after which to stop.", at_least=1)


class Clipping(keras.callbacks.Callback, ABC):
    """The base of the clipping callbacks, which act within the compiled step of `fit`.

    They log `gradient_norm`, `clipped_share` and `skipped_steps`. A step whose gradient is not
    finite changes no weight and nothing in the optimizer, and `patience` such steps in a row stop
    training with a warning.

    Attributes:
        stopped: Why the last `fit` was stopped, or None.
    """

    patience: int

    def __init__(self, options: ClippingOptions) -> None:
        super().__init__()
        self._fixed = dataclasses.asdict(options)
        self.__dict__.update(self._fixed)
        self.stopped: str | None = None
        self._limit: Limit = math.inf
        self._step: Step | None = None
        self._installed: ExitStack | None = None
        self._report = Report([self._first_state()])

    def __setattr__(self, name: str, value: Any) -> None:
        # Either assignment would otherwise be ignored in silence.
        learned = name == "limit" and not hasattr(type(self), name)
        if learned or name in vars(self).get("_fixed", ()):
            raise InputError(f"{name} cannot be changed. Make a new {type(self).__name__}.")
        super().__setattr__(name, value)

    @abstractmethod
    def _clip(self, step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
        """The rule. It runs within the step, so it must not branch on a value."""

    def _first_memory(self) -> np.ndarray:
        return np.zeros(0)

    @property
    def norm(self) -> float:
        """The last step's gradient norm, before clipping."""
        return math.hypot(*(tally.norm for tally in self._report.tallies))

    def get_state(self) -> dict[str, Any]:
        """The limit, what the rule has learned and the epoch's counts, ready for JSON."""
        finite = not callable(self._limit) and self._limit < math.inf
        return {
            "rule": type(self).__name__,
            "limit": self._limit if finite else None,
            "counts": [np.nan_to_num(vector[1:HEAD]).tolist() for vector in self._report.state],
            "memory": [vector[HEAD:].tolist() for vector in self._report.state],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continues from the `get_state` of a callback with the same class and options."""
        name, size = type(self).__name__, len(self._first_memory())
        sizes = {len(memory) for memory in state.get("memory", ())}
        if state.get("rule") != name or sizes != {size}:
            raise InputError(
                f"The state must be that of a {name} that remembers {size} numbers; "
                f"got that of {state.get('rule')} with {sorted(sizes)}."
            )
        parts = zip(state["counts"], state["memory"], strict=True)
        self._report = Report([np.r_[math.inf, counts, memory] for counts, memory in parts])
        self._set_limit(state["limit"] or self._limit)

    def on_train_begin(self, logs: Any = None) -> None:
        other = getattr(self.model.train_function, "__self__", self)
        if isinstance(other, Clipping) and other is not self:
            other._uninstall()
            raise InputError(
                f"A fit takes one clipping callback; got {type(other).__name__} and "
                f"{type(self).__name__}. For a second bound, give the optimizer a "
                "global_clipnorm or a clipvalue, which acts after the callback."
            )
        self.stopped = None
        self._install()
        self._write(run=0)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._write(mean_norm=0, updates=0, clipped=0, skipped=0)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Another callback may have compiled the model again. `self.model` is avoided, since on
        # JAX it copies every variable back into the model.
        if self._model.train_function != self._train:
            self._install()

    def on_train_end(self, logs: Any = None) -> None:
        self._uninstall()

    def _install(self) -> None:
        self._uninstall()
        model = self.model
        model.make_train_function()
        if self._step is None or self._step.plain is not model.train_function:
            schedule = self._limit if callable(self._limit) else None
            self._step = build_step(model, partial(screen, self._clip, schedule, self.patience))
        self._write()
        make, summarize, plain = (
            model.make_train_function,
            model._get_metrics_result_or_logs,
            model.train_function,
        )

        def make_train_function(*args: Any, **kwargs: Any) -> Any:
            # Every fit begins with this call, so one that was interrupted leaves nothing behind.
            self._uninstall()
            return make(*args, **kwargs)

        def epoch_logs(logs: Any) -> Any:
            # Here and not in `on_epoch_end`, so that callbacks in any order see them.
            mine = {name: float(logs[name]) for name in LOGS if isinstance(logs.get(name), Logged)}
            return {**summarize({k: v for k, v in logs.items() if k not in mine}), **mine}

        def restore() -> None:
            if model.train_function == self._train:
                model.train_function = plain

        self._installed = stack = ExitStack()
        stack.enter_context(Shadow([model], "make_train_function", [make_train_function]))
        stack.enter_context(Shadow([model], "_get_metrics_result_or_logs", [epoch_logs]))
        stack.callback(restore)
        model.train_function = self._train

    def _uninstall(self) -> None:
        if self._installed is not None:
            self._installed.close()
            self._installed = None

    def _train(self, *arguments: Any) -> Any:
        """The model's `train_function` while a fit lasts."""
        step: Any = self._step
        before = self._report
        result, logs, state = step(*arguments)
        self._report = report = Report(state)
        for name in LOGS:
            logs[name] = Logged(report, name)
        # Waits for this step only if the one before leaves it a chance to end the run.
        near = before.run + step.model.steps_per_execution >= self.patience
        if near and report.run >= self.patience:
            self.stopped = (
                f"Training stopped: the gradient was not finite in {self.patience} steps in a row, "
                "and those steps were skipped. Look for NaN or huge values in the data, or lower "
                "the learning rate."
            )
            step.model.stop_training = True
            warnings.warn(self.stopped, RuntimeWarning, stacklevel=2)
        return result

    def _set_limit(self, limit: Limit) -> None:
        number = isinstance(limit, numbers.Real) and not isinstance(limit, bool) and limit > 0
        if not (number or callable(limit)):
            raise InputError(
                f"limit must be a number above 0, or a schedule such as "
                f"keras.optimizers.schedules.CosineDecay; got {limit!r}."
            )
        if limit is not self._limit and (callable(limit) or callable(self._limit)):
            self._step = None  # A schedule is compiled into it.
        self._limit = limit if callable(limit) else float(limit)
        if self._step is None and self._installed is not None:
            self._install()
        self._write()

    def _write(self, **fields: float) -> None:
        """Changes fields of every tally, and hands the state to the step."""
        fields["limit"] = math.inf if callable(self._limit) else self._limit
        if self._step is not None:
            fresh = [self._first_state()] * len(self._step.optimizers)
            self._report = Report([*self._report.state, *fresh][: len(fresh)])
        state = self._report.state
        for vector, tally in zip(state, self._report.tallies, strict=True):
            vector[:HEAD] = tally._replace(**fields)
        self._report = Report(state)
        if self._step is not None:
            self._step.load(state)

    def _first_state(self) -> np.ndarray:
        return np.r_[Tally(), self._first_memory()]


class LimitedClipping(Clipping):
    """A rule with a `limit` that the user chooses."""

    def __init__(self, limit: Limit, options: ClippingOptions) -> None:
        super().__init__(options)
        self.limit = limit

    @property
    def limit(self) -> Limit:
        """A number or a schedule. Set it at any time, and the next step obeys it."""
        return self._limit

    @limit.setter
    def limit(self, limit: Limit) -> None:
        self._set_limit(limit)
