"""The training's side of an MLflow run.

MLflow takes seconds to import, and blocks for minutes on a dead server. So this process only
appends records to a local file, and a child process sends them.
"""

import getpass
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from seqkit.errors import InputError
from seqkit.tracking.backlog import sender_failure, start_sender
from seqkit.tracking.destination import Destination, chosen_uri
from seqkit.tracking.outbox import Outbox, Part, default_root

# The seconds that `close` waits for a server, and for work on this machine.
_SERVER_WAIT, _LOCAL_WAIT = 4, 120
# Those for which the sender then keeps trying a server.
_RETRY = 3600
#: The name of each thread that waits for a closed run's sender, so that it leaves no zombie.
REAPER = "seqkit-sender"


class TrackingWarning(UserWarning):
    """Part of a run has not reached MLflow. The training itself is unharmed."""


def is_enabled() -> bool:
    """Whether templates may track: `SEQKIT_TRACKING=off` forbids it."""
    return os.environ.get("SEQKIT_TRACKING", "").lower() not in ("off", "0", "false", "no")


def _seconds(variable: str, default: float) -> float:
    """The duration in an environment variable."""
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise InputError(f"{variable} must be a number of seconds; got {text!r}.")


_open: list["Run"] = []


def current(fit: Any = None) -> "Run | None":
    """The newest open run that a callback may add to, given its `params`."""
    return next((run for run in reversed(_open) if run.fit is None or run.fit is fit), None)


class Run:
    """An MLflow run: the one that the user has open, or else a new one.

    Only `close` and `model_uri` wait for MLflow, and nothing fails because of it.

    >>> with Run("baseline") as run:
    ...     run.log_metrics({"loss": 0.4}, step=1)

    Args:
        name: The name of a new run.
        fit: The `params` of the callback that opens it. A `fit` that raises never closes its run,
            and `current` must not offer that to the next one.
        resume: The `key` of an earlier run, which this one continues. A step that it has logged
            keeps its value. If the user has since opened another run, that one is joined instead.
        amend: Whether only to add to that earlier run: none is made, and its status stays.

    Attributes:
        key: Names the run from the start, without waiting for MLflow.
        tracking_uri: The store's address, without credentials.
    """

    def __init__(
        self,
        name: str | None = None,
        fit: Any = None,
        resume: str | None = None,
        *,
        amend: bool = False,
    ) -> None:
        self.fit = fit
        self._problems: list[str] = []
        self._closing: list[Callable[[], None]] = []
        self._is_open = True
        self._part: Part | None = None
        self._outbox, destination = _addressed(resume, amend)
        self.key, self.tracking_uri = self._outbox.key, str(destination.store)
        usual = _LOCAL_WAIT if destination.store.directory else _SERVER_WAIT
        self._patience = _seconds("SEQKIT_TRACKING_WAIT", usual)
        retry = _seconds("SEQKIT_TRACKING_RETRY", _RETRY)
        self._sender: subprocess.Popen[bytes] | None = None
        try:
            self._outbox.address_to(destination)
            self._part = self._outbox.begin_part()
            self._sender = start_sender(
                destination.store, chosen_uri(), self._outbox, self._part, retry
            )
        except OSError as error:
            self._problems.append(
                f"Its records cannot be kept or sent: {error}. "
                "SEQKIT_TRACKING_DIR names the folder for them."
            )
        if not amend:
            tags = {"mlflow.source.name": sys.argv[0]}
            with suppress(KeyError, OSError):  # A container's user may have no name.
                tags["mlflow.user"] = getpass.getuser()
            self._record("start", name=name, tags=tags, resumed=self.key == resume)
            _open.append(self)

    @staticmethod
    def can_amend(key: str) -> bool:
        """Whether the run may be found: this machine recorded it, or the user has named a store."""
        known = Outbox(default_root(), key).destination()
        return not known.store.is_gone if known else chosen_uri() is not None

    @property
    def run_id(self) -> str | None:
        """MLflow's id of the run, once the store has been reached."""
        return self._outbox.status().get("run_id")

    @property
    def model_uri(self) -> str | None:
        """The logged model. It waits for an upload under way, and is None if that failed."""
        if not self._is_open:
            self._wait(math.inf)
        return self._outbox.status().get("model_uri")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        is_stopped = kind in (KeyboardInterrupt, SystemExit)  # A fit raises the second on SIGTERM.
        self.close("KILLED" if is_stopped else "FAILED" if kind else "FINISHED")

    def log_params(self, params: Mapping[str, Any]) -> None:
        self._record("params", params={key: str(value) for key, value in params.items()})

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._record("tags", tags={key: str(value) for key, value in tags.items()})

    def log_data(self, fingerprint: str) -> None:
        """Names the training data by a hash, as the run's dataset."""
        self._record("data", fingerprint=fingerprint)

    def log_metrics(
        self, metrics: Mapping[str, float], step: int = 0, *, is_epoch: bool = False
    ) -> None:
        """A value that is not finite is logged as NaN, and counted in the metric `non_finite`.

        An epoch's scores also go into `curves.png` and the metrics `best_*`.
        """
        values = {key: float(value) for key, value in metrics.items()}
        self._record("metrics", metrics=values, step=int(step), is_epoch=is_epoch)

    def summarize(self) -> None:
        """Has the epochs so far summed up now, rather than when the run ends."""
        self._record("summary")

    def log_figure(self, figure: Any, name: str) -> None:
        """Logs a Matplotlib figure as the artifact `name`, such as "forecast.png"."""
        # Matplotlib warns of each letter that its font lacks.
        with self.sparing(f"The plot {name}"), warnings.catch_warnings(action="ignore"):
            self._record_file("artifact", name, figure.savefig)

    def log_model(
        self,
        save: Callable[[Path], None],
        loader: str,
        requirements: Sequence[str],
        params: Sequence[tuple[str, str, Any]] = (),
    ) -> None:
        """Logs a `mlflow.pyfunc` model, without an input example.

        Args:
            save: Writes the model to the path that it is given.
            loader: The module whose `_load_pyfunc` reads that path.
            requirements: Lines for pip. MLflow would take seconds to guess them.
            params: The name, Python type's name and default of each option of its `predict`.
        """
        with self.sparing("The model"):
            fields = {"loader": loader, "requirements": requirements, "params": params}
            self._record_file("model", "model", save, **fields)

    @contextmanager
    def sparing(self, what: str) -> Iterator[None]:
        """Turns an error in making `what` into the warning of `close`."""
        try:
            yield
        except Exception as error:  # Whatever a user's code raises must not cost the training.
            self._problems.append(f"{what} could not be saved: {type(error).__name__}: {error}")

    def before_close(self, function: Callable[[], None]) -> None:
        """Has `close` call `function` while records can still be added."""
        self._closing.append(function)

    def close(self, status: str = "FINISHED") -> None:
        """Gives the last records a moment to arrive, and warns once if any have not."""
        if not self._is_open:
            return
        if self in _open:
            _open.remove(self)
        while self._closing:
            self._closing.pop()()
        part = self._part
        is_empty = not (part and part.is_waiting and part.records.stat().st_size)
        if not is_empty:
            self._record("end", status=status)
        self._is_open = False
        if part:
            part.writing.release()
        if self._sender:
            threading.Thread(target=self._sender.wait, name=REAPER, daemon=True).start()
        if part and not is_empty:
            self._wait(self._patience)
            self._problems += self._outbox.status().get(part.folder.name, [])
            if part.is_waiting:
                self._problems.append(self._why_waiting())
        if self._problems:
            lines = ["MLflow does not have all of this run. The training was not affected."]
            warnings.warn("\n".join([*lines, *dict.fromkeys(self._problems)]), TrackingWarning, 2)

    def _wait(self, seconds: float) -> None:
        part, sender = self._part, self._sender
        if not (part and sender):
            return
        # The time that MLflow takes to import is not the store's.
        for limit, sign in ((_LOCAL_WAIT, part.ready), (seconds, part.postponed)):
            end = time.monotonic() + limit
            while part.is_waiting and sender.poll() is None and time.monotonic() < end:
                if sign.exists():
                    break
                time.sleep(0.02)

    def _why_waiting(self) -> str:
        died = self._sender and sender_failure(self._sender, self._outbox)
        why = died or self._outbox.status().get("failure") or "The store is slow to answer."
        return (
            f"{why}\nThe records are kept in {self._outbox.folder}. They are sent when "
            f"{self.tracking_uri} answers, at the latest by the next training or by `seqkit sync`."
        )

    def _record_file(self, kind: str, name: str, save: Callable[[Path], Any], **more: Any) -> None:
        if self._part:
            path = Path(tempfile.mkdtemp(dir=self._part.folder), name)
            save(path)
            self._record(kind, file=path.relative_to(self._part.folder).as_posix(), **more)

    def _record(self, kind: str, **fields: Any) -> None:
        if not self._is_open:
            raise ValueError("The run is closed. Open another Run.")
        if self._part:
            try:
                self._part.append({"kind": kind, "time": time.time_ns() // 10**6, **fields})
            except OSError as error:  # A full disk must not end a training.
                self._problems.append(f"Some records could not be kept: {error}")


def _addressed(resume: str | None, amend: bool) -> tuple[Outbox, Destination]:
    """A new run's outbox and destination, or those of the one that is continued."""
    chosen = Destination.chosen()
    if resume is not None:
        outbox = Outbox(default_root(), resume)
        known = outbox.destination()
        if amend:
            return outbox, known or Destination(chosen.store)
        if known is None:
            return outbox, chosen
        if chosen.joined in (None, known.joined, outbox.status().get("run_id")):
            known = replace(known, joined=chosen.joined or known.joined)
            has_moved = chosen_uri() or known.store.is_gone
            return outbox, known.moved(chosen.store) if has_moved else known
    return Outbox(default_root(), uuid.uuid4().hex), chosen
