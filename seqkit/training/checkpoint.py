"""Saves a `fit` as it goes, and continues it exactly."""

import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import keras

from seqkit.data.fingerprint import fingerprint
from seqkit.disk import checkpoints
from seqkit.errors import CheckpointWarning, InputError
from seqkit.training import state
from seqkit.training.interruptible import Interruptible
from seqkit.training.loop import Step, fits

_SECONDS = 30.0
# Unless told otherwise, it trains for this many times as long as the last write took.
_TRAINING_PER_WRITING = 200


class Checkpoint(Interruptible):
    """Keeps a checkpoint from which an interrupted `fit` goes on, in the middle of an epoch too.

    It holds the weights, the optimizer, the metrics, carried and random state, the place in the
    data, and the state of the other callbacks. Ctrl-C and SIGTERM write one before they stop.

    >>> model.fit(x, y, epochs=50, callbacks=[Checkpoint("checkpoints", resume=True)])

    Give one object to all the fits of a run. Those that had finished are then only restored.

    Args:
        folder: Where the checkpoints go.
        resume: Whether to continue from them, if there are any. Otherwise they are an error.
        seconds: The time between checkpoints. By default 30, or longer if writing would
            take over 0.5% of the time. An epoch's end has one too, within that share.
        settings: Further JSON-ready values that must be the same when the run is resumed.
        verbose: Whether to say on standard error where a fit goes on.
    """

    _signals = (signal.SIGINT, signal.SIGTERM)

    def __init__(
        self,
        folder: str | os.PathLike,
        *,
        resume: bool = False,
        seconds: float | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        super().__init__()
        if not (seconds is None or (isinstance(seconds, Real) and seconds >= 0)):
            raise InputError(f"The seconds between checkpoints must be 0 or more; got {seconds!r}.")
        self.folder, self.settings = Path(folder).absolute(), dict(settings or {})
        self.resume, self.seconds, self.verbose = resume, seconds, verbose
        self._fit, self._writing, self._is_failing = 1, 0.0, False

    @cached_property
    def notes(self) -> dict[str, Any]:
        """JSON-ready values that one fit settles before it begins, such as a seed.

        They are saved with it. So when it is resumed, `setdefault` gives what it had.
        """
        resumes = self.resume and self._path.exists()
        return checkpoints.read_header(self._path)["notes"] if resumes else {}

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        if self._loop is None:
            return
        self._saved: Any = None
        self._start, self._is_new, self._since = 0, False, time.monotonic()
        try:
            self._settings = self._describe() | self.settings
            self._look_back()
        except BaseException:
            self.close()
            raise

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._loop.begin_at(None)
        self._now = epoch

    def on_train_end(self, logs: Any = None) -> None:
        self._loop.begin_at(None)
        if self._saved:  # The other callbacks have just ended it a second time.
            state.restore(self.model, self._loop.callbacks, self._saved)
        else:
            self._write(None, 0)
        if not self._held.pending:
            self._fit += 1
            self.__dict__.pop("notes", None)
        self._saved = None
        super().on_train_end(logs)

    @property
    def _path(self) -> Path:
        return checkpoints.path_of(self.folder, self._fit)

    def _describe(self) -> dict[str, Any]:
        loop, optimizer = self._loop, self.model.optimizer
        settings = {
            "backend": keras.backend.backend(),
            "epochs": loop.epochs,
            "initial_epoch": loop.first_epoch,
            "steps in an epoch": loop.steps,
            "optimizer": type(optimizer).__name__,
            **loop.batching,
        }
        if loop.arrays:
            settings["the batches"] = fingerprint([keras.tree.map_structure(_on_host, loop.arrays)])
        elif hasattr(loop.dataset, "fingerprint"):
            settings["the batches"] = loop.dataset.fingerprint()
        # Once it has taken steps, callbacks may have changed its rate.
        if isinstance(optimizer, keras.Optimizer) and not int(optimizer.iterations):
            for name, value in optimizer.get_config().items():
                if isinstance(value, int | float | None):
                    settings[f"optimizer.{name}"] = value
        return settings

    def _look_back(self) -> None:
        """Restores the checkpoint of this fit, if there is one, and has Keras begin there."""
        if not self.resume and self._fit == 1 and checkpoints.found_in(self.folder):
            raise InputError(
                f"{self.folder} holds the checkpoints of an earlier run. Continue it with "
                "resume=True, choose another folder, or delete this one to start again."
            )
        if not (self.resume and self._path.exists()):
            return
        header, loop = checkpoints.read_header(self._path), self._loop
        checkpoints.require_same(header["settings"], self._settings, self.folder)
        self._settings, self._saved = header["settings"], checkpoints.read_state(self._path)
        loop.build()
        state.restore(self.model, loop.callbacks, self._saved)
        epoch, self._start, self.has_trained = header["epoch"], header["step"], True
        loop.begin_at(loop.epochs if epoch is None else epoch)
        if self.verbose and epoch is not None:
            print(f"Resuming in epoch {epoch + 1}, after {self._start} steps.", file=sys.stderr)
        elif self.verbose:
            print(f"Restored the finished training in {self._path}.", file=sys.stderr)

    def _steps(self) -> Iterator[Step]:
        loop, saved, start = self._loop, self._saved, self._start
        self._saved, self._start = None, 0
        if saved:
            loop.pass_epochs(self._now - loop.first_epoch, start)
            state.set_random_state(saved["dealing"])
        # A source that shuffles with a global generator does so from this state.
        self._dealing = state.random_state()
        for step in loop.epoch(start):
            if saved:
                # Once more, because the epoch's beginning has reset metrics and run callbacks.
                state.restore(self.model, loop.callbacks, saved)
                saved, self._since = None, time.monotonic()
            yield step
            self._is_new = True

    def _between(self, step: int) -> None:
        if self._is_due(step):
            self._before_stop(step)
        super()._between(step)

    def _is_due(self, step: int) -> bool:
        affordable = _TRAINING_PER_WRITING * self._writing
        usual = max(_SECONDS, affordable) if self.seconds is None else self.seconds
        return time.monotonic() - self._since >= min(usual, math.inf if step else affordable)

    def _before_stop(self, step: int) -> None:
        # Without a length, this might be the end of the data, where no epoch can go on.
        if self._is_new and (self._loop.steps or not step):
            self._write(self._now, step)

    def _write(self, epoch: int | None, step: int) -> None:
        """The one place that writes. An `epoch` of None says that the fit has finished."""
        self._loop.settle()
        model = self.model
        keras.ops.convert_to_numpy(model.variables[0])  # On JAX this waits for queued steps.
        began = time.monotonic()
        header = {"epoch": epoch, "step": step, "settings": self._settings, "notes": self.notes}
        content = state.capture(model, self._loop.callbacks)
        content["dealing"] = None if epoch is None else self._dealing
        try:
            checkpoints.write(self._path, header, content)
        except (OSError, InputError) as error:
            if not self._is_failing:
                warnings.warn(
                    f"No checkpoint could be written in {self.folder}: {error}. Training goes on "
                    "and will try again, and any earlier checkpoint is intact.",
                    CheckpointWarning,
                    stacklevel=1,
                )
            self._is_failing = True
        else:
            self._is_failing = self._is_new = False
        self._since = time.monotonic()
        self._writing = self._since - began


def _on_host(value: Any) -> Any:
    """NumPy cannot read a torch tensor that is on a GPU."""
    return keras.ops.convert_to_numpy(value) if hasattr(value, "detach") else value


def current_notes() -> dict[str, Any]:
    """For another callback: the `notes` of the `Checkpoint` in its fit, if that has one."""
    fit = next(fits(sys._getframe()), None)
    callbacks = fit["callbacks"].callbacks if fit else ()
    return next((each.notes for each in callbacks if isinstance(each, Checkpoint)), {})
