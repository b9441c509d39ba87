"""One `fit` of a template, from reading the data to saving the model, whether or not it is stopped.

A resumed `fit` does again all that is not a training step, which its seed makes come out the same.
The checkpoints then restore each Keras `fit` within the template's `train`.
"""

from __future__ import annotations

import dataclasses
import math
import sys
import warnings
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from seqkit.data.fingerprint import fingerprint
from seqkit.errors import CheckpointWarning, InputError, SeqkitError
from seqkit.keras_imports import spare_tensorflow
from seqkit.templates import storage, tracked
from seqkit.templates.config import REPORTING
from seqkit.templates.run_folder import RunFolder
from seqkit.templates.source import Source

if TYPE_CHECKING:
    from keras.callbacks import Callback

    from seqkit.templates.base import Template
    from seqkit.training.interruptible import Interruptible, Spare

_STOPS = KeyboardInterrupt, SystemExit


class Start:
    """A template as it was before a `fit`, to which it returns if it is to resume that one."""

    def __init__(self, task: Template) -> None:
        self._attributes: dict[str, Any] = vars(task) | {"_unfinished": None}
        self._values, self._weights = [], None
        if task._model is not None:
            from seqkit.training.state import read

            self._values = read(task.model.variables)
            self._weights = fingerprint(task.model.get_weights())

    @property
    def settings(self) -> dict[str, Any]:
        options = dataclasses.asdict(self._attributes["config"])
        options = {name: value for name, value in options.items() if name not in REPORTING}
        return options | {"the model that it starts from": self._weights}

    def restore(self, task: Template) -> None:
        vars(task).clear()
        vars(task).update(self._attributes)
        if self._values:
            from seqkit.training.state import write

            write(task.model.variables, self._values)


class Fitting:
    """Takes the arguments of `Template.fit`."""

    def __init__(
        self,
        task: Template,
        data: tuple[Any, ...],
        validation: tuple[Any, ...],
        callbacks: Sequence[Callback],
        folder: RunFolder | None,
    ) -> None:
        self.task, self.data, self.validation = task, data, validation
        self.callbacks, self.folder = callbacks, folder
        self._settings: dict[str, Any] = {}
        self._is_usable = False

    def run(self) -> None:
        task, folder = self.task, self.folder
        with folder.held([*self.data, *self.validation]) if folder else nullcontext():
            start = self._earlier_start() or Start(task)
            if folder:
                self._settings = {"template": type(task).__qualname__, **start.settings}
                self._settings["the data"] = self._fingerprint
            if folder and folder.resume:
                folder.require_same(self._settings)
                if folder.is_finished:
                    storage.restore(task, folder.path)
                    print(f"The run in {folder.path} has already finished.", file=sys.stderr)
                    return
                start.restore(task)
            try:
                self._prepare_and_train()
                if folder:
                    folder.finish(task)
            except BaseException as error:
                if not self._is_usable:
                    start.restore(task)
                elif isinstance(error, _STOPS):
                    held = "The template holds the best model so far."
                    error.add_note(folder.interrupt(task) if folder else held)
                task._unfinished = folder and (folder.path, task.config, start)
                raise
            task._unfinished = None

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.data, self.validation)

    def _earlier_start(self) -> Start | None:
        """Where the same object began, if it is to resume its own `fit`, as in a notebook."""
        if not (self.folder and self.folder.resume and self.task._unfinished):
            return None
        path, config, start = self.task._unfinished
        return start if (path, config) == (self.folder.path, self.task.config) else None

    def _prepare_and_train(self) -> None:
        task = self.task
        task._preprocessor, train, held_out = task.prepare(
            self.data, self.validation, task._preprocessor
        )
        task._source, task._run = Source.of(self.data, self.validation), None
        from seqkit.training.interruptible import Spare
        from seqkit.training.progress import Progress
        from seqkit.training.state import seeded

        spare_tensorflow()
        guard = self._guard()
        notes = getattr(guard, "notes", {})
        earlier = notes.get("run")
        with (
            tracked.training(task, held_out, lambda: self._fingerprint, earlier) as trackers,
            seeded(task.config.seed),
            closing(guard),
            closing(Progress()) as progress,
        ):
            if task.tracked:
                notes["run"] = task.tracked.key
            if task._model is None:
                task._model = task.assemble(task.build_network(train), train)
            spare = Spare(task.model)
            shown = [progress] if task.config.progress else []
            callbacks = [*self._callbacks(trackers), *shown, spare, guard]
            try:
                task.history = task.train(train, held_out, callbacks)
            except BaseException as error:
                self._keep_best(guard, spare, error)
                raise
            if all(map(math.isnan, task.history.get("gradient_norm", [0.0]))):
                # Skipping every step leaves clean weights, which would pass for trained ones.
                raise SeqkitError(
                    "Nothing was learned: no step had a finite gradient. "
                    "Look for NaN or huge values in the data and the network."
                )
            self._mark_usable(finished=True)
            if self.folder and not guard.has_trained:
                warnings.warn(
                    f"{type(task).__name__}.train did not pass its callbacks to a Keras fit, so "
                    "this run had no checkpoints.",
                    CheckpointWarning,
                    stacklevel=4,
                )

    def _guard(self) -> Interruptible:
        from seqkit.training.checkpoint import Checkpoint
        from seqkit.training.interruptible import Interruptible

        if not (folder := self.folder):
            return Interruptible()
        learned = {"the vocabulary": fingerprint([self.task.preprocessor.to_dict()])}
        return Checkpoint(
            folder.unfinished,
            resume=folder.resume,
            seconds=folder.seconds,
            settings=self._settings | learned,
            verbose=self.task.config.progress,
        )

    def _callbacks(self, trackers: list[Callback]) -> list[Callback]:
        from seqkit.callbacks import Checkpoint, Clipping

        callbacks = [*self.task.build_callbacks(), *self.callbacks, *trackers]
        if any(isinstance(callback, Checkpoint) for callback in callbacks):
            raise InputError('A template makes its own Checkpoint: use fit(..., out="folder").')
        clips = any(isinstance(callback, Clipping) for callback in callbacks)
        if not clips and (clipping := self.task.build_clipping()) is not None:
            callbacks.append(clipping)
        return callbacks

    def _keep_best(self, guard: Interruptible, spare: Spare, error: BaseException) -> None:
        """Without a validated epoch it keeps the latest weights, unless they are lost or ruined."""
        if not guard.has_trained:
            return
        is_sound = spare.mend() and not isinstance(error, SeqkitError)
        if guard.restore_best() or is_sound:
            self.task.history = guard.history
            self._mark_usable(finished=False)

    def _mark_usable(self, finished: bool) -> None:
        self._is_usable = True
        if self.folder:
            self.task._run = {"settings": self._settings, "finished": finished}
