"""The folder that `fit` is given as `out`: checkpoints while it trains, and then the model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqkit.disk import atomic, checkpoints
from seqkit.errors import InputError, SeqkitError
from seqkit.templates import storage

if TYPE_CHECKING:
    from seqkit.templates.base import Template


class RunFolder:
    """A model's folder, with the checkpoints in `unfinished` until the model has been saved."""

    def __init__(self, path: str | os.PathLike, resume: bool, seconds: float | None) -> None:
        self.path, self.resume, self.seconds = Path(path).absolute(), resume, seconds
        self.unfinished = self.path / storage.UNFINISHED

    @contextmanager
    def held(self, data: Sequence[Any]) -> Iterator[None]:
        """Keeps other trainings out, and refuses a folder in which this one would destroy work."""
        storage.check_destination(self.path)
        for part in data:
            is_folder = isinstance(part, str | os.PathLike) and os.path.isdir(part)
            if is_folder and self.path.resolve().is_relative_to(Path(part).resolve()):
                raise InputError(
                    f"{self.path} is within the data, {part}, so its files would be read as data. "
                    "Choose a folder outside it."
                )
        with ExitStack() as stack:
            try:
                stack.enter_context(atomic.locked(self.unfinished, wait=False))
            except TimeoutError:
                raise InputError(
                    f"Another training is writing to {self.path}. Stop it, or use another folder."
                ) from None
            if checkpoints.found_in(self.unfinished) and not self.resume:
                raise InputError(
                    f"{self.path} holds an unfinished run. Continue it with --resume (in Python, "
                    f"resume=True), choose another folder, or delete {self.unfinished} to start "
                    "again."
                )
            yield

    @property
    def is_finished(self) -> bool:
        return self._holds_final_model and not checkpoints.found_in(self.unfinished)

    def require_same(self, settings: Mapping[str, Any]) -> None:
        """Refuses to resume a run that had other data or options, even one that has finished."""
        for path in checkpoints.found_in(self.unfinished):
            saved = checkpoints.read_header(path)["settings"]
            checkpoints.require_same(saved, settings, self.unfinished)
        if self.is_finished:
            run = storage.read_manifest(self.path).get("run")
            changes = run and checkpoints.differences(run["settings"], settings)
            if changes or not run:
                raise InputError(
                    f"There is nothing to resume: {self.path} holds the finished model of another "
                    f"run{f' ({changes})' if changes else ''}. To replace it, leave out --resume "
                    "(in Python, resume=True)."
                )

    def finish(self, task: Template) -> None:
        """Saves the trained model, and only then removes the checkpoints."""
        try:
            task.save(self.path)
        except (OSError, InputError) as error:
            raise SeqkitError(f"Training finished. {self._save_elsewhere(task, error)}") from error
        with atomic.scratch(self.unfinished):  # It clears what a killed write left.
            storage.remove(self.unfinished / storage.BEST)
            for path in reversed(checkpoints.found_in(self.unfinished)):
                path.unlink()

    def interrupt(self, task: Template) -> str:
        """Saves the best model so far, but only over this run's own. Says where it is."""
        keeps = self._holds_final_model or self._holds_model_of_another(task._run)
        path = self.unfinished / storage.BEST if keeps else self.path
        try:
            task.save(path)
        except (OSError, InputError) as error:
            return self._save_elsewhere(task, error)
        kept = f" The earlier model in {self.path} is unchanged." if keeps else ""
        return f"The best model so far is in {path}.{kept} {self._how_to_resume}".rstrip()

    @property
    def _holds_final_model(self) -> bool:
        try:
            run = storage.read_manifest(self.path).get("run")
        except InputError:
            return (self.path / storage.MODEL).exists()
        return not run or run["finished"]

    def _holds_model_of_another(self, run: Any) -> bool:
        if not (self.path / storage.MODEL).exists():
            return False
        saved = storage.read_manifest(self.path)["run"]["settings"]
        return not self.resume or bool(checkpoints.differences(saved, run["settings"]))

    @property
    def _how_to_resume(self) -> str:
        if not checkpoints.found_in(self.unfinished):
            return ""
        return "To go on from the last checkpoint, add --resume (in Python, resume=True)."

    def _save_elsewhere(self, task: Template, error: Exception) -> str:
        """The temporary folder is often on another disk than the one that is full."""
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        problem = f"The model could not be saved in {self.path}: {cause}."
        try:
            task.save(spare := tempfile.mkdtemp(prefix="seqkit-model-"))
        except OSError:
            return f"{problem} Make room there. {self._how_to_resume}".rstrip()
        return f"{problem} It is in {spare} instead: copy it to a lasting place."
