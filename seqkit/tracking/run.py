"""The training's side of an MLflow run.

MLflow takes seconds to import, and blocks for minutes on a dead server. So this process only
writes records, to a local file and to a pipe, and a child process sends them.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from seqkit import processes

RECORDS, RESULT, LOG = "records.jsonl", "result.json", "log.txt"

# The user's own settings win over these. The sender does its own retrying.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


class TrackingWarning(UserWarning):
    """Part of a run did not reach MLflow. The training itself is unharmed."""


def is_enabled() -> bool:
    """Whether templates may track: `SEQKIT_TRACKING=off` forbids it."""
    return os.environ.get("SEQKIT_TRACKING", "").lower() not in ("off", "0", "false", "no")


_open: list["Run"] = []


def current(fit: Any = None) -> "Run | None":
    """The newest open run that a callback may add to, given its `params`."""
    return next((run for run in reversed(_open) if run.fit is None or run.fit is fit), None)


def user_has_run() -> bool:
    """Whether this process has started an MLflow run of its own, which a `Run` would join."""
    return "MLFLOW_RUN_ID" in _opened_by_user()


class Run:
    """An MLflow run: the one that the user has open, or else a new one.

    No method but `close` waits for MLflow, and none fails because of it.

    >>> with Run("baseline") as run:
    ...     run.log_metrics({"loss": 0.4}, step=1)

    Args:
        name: The name of a new run.
        fit: The `params` of the callback that opens it. A `fit` that raises never closes its run,
            and `current` must not offer that to the next one.
        resume: The `key` of an earlier run, which this one continues.

    Attributes:
        key: Names the run from the start, without waiting for MLflow.
        run_id, model_uri, tracking_uri: Set by `close`, as far as MLflow was reached.
    """

    def __init__(self, name: str | None = None, fit: Any = None, resume: str | None = None) -> None:
        self.key = resume or uuid.uuid4().hex
        self.fit = fit
        self.run_id: str | None = None
        self.model_uri: str | None = None
        self.tracking_uri: str | None = None
        self._non_finite = 0
        self._problems: list[str] = []
        self._closing: list[Callable[[], None]] = []
        self._folder = Path(tempfile.mkdtemp(prefix="seqkit-run-"))
        settings = {key: os.environ.get(key, value) for key, value in _DEFAULTS.items()}
        with open(self._folder / LOG, "wb") as log:
            self._sender: subprocess.Popen[bytes] | None = processes.start(
                "seqkit.tracking.sender",
                [str(self._folder)],
                settings | _opened_by_user(),
                log,
                stdin=subprocess.PIPE,
                start_new_session=True,  # It outlives a Ctrl-C, to mark the run as killed.
            )
        self._record("start", name=name, source=sys.argv[0])
        _open.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        self.close("KILLED" if kind is KeyboardInterrupt else "FAILED" if kind else "FINISHED")

    def log_params(self, params: Mapping[str, Any]) -> None:
        self._record("params", params={key: str(value) for key, value in params.items()})

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._record("tags", tags=dict(tags))

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """A value that is not finite is logged as NaN, and counted in the metric `non_finite`."""
        values = {key: float(value) for key, value in metrics.items()}
        if broken := [key for key, value in values.items() if not math.isfinite(value)]:
            self._non_finite += len(broken)
            # A SQL store would turn an infinity into 1.8e308.
            values |= dict.fromkeys(broken, math.nan) | {"non_finite": self._non_finite}
        self._record("metrics", metrics=values, step=step, timestamp=int(time.time() * 1000))

    def log_figure(self, figure: Any, name: str) -> None:
        """Logs a Matplotlib figure as the artifact `name`, such as "forecast.png"."""
        try:
            file = Path(tempfile.mkdtemp(dir=self._folder), name)
            figure.savefig(file)
        except OSError as error:
            self._problems.append(f"The plot {name} could not be saved: {error}")
        else:
            self._record("artifact", file=str(file))

    def log_model(
        self, save: Callable[[Path], None], loader: str, requirements: Sequence[str]
    ) -> None:
        """Logs a `mlflow.pyfunc` model, without an input example or an inferred signature.

        Args:
            save: Writes the model to the path that it is given.
            loader: The module whose `_load_pyfunc` reads that path.
            requirements: Lines for pip. MLflow would take seconds to guess them.
        """
        try:
            save(self._folder / "model")
        except Exception as error:  # Whatever a user's layer raises must not cost the training.
            self._problems.append(f"The model could not be saved: {error}")
        else:
            self._record("model", loader=loader, requirements=list(requirements))

    def before_close(self, function: Callable[[], None]) -> None:
        """Has `close` call `function` while records can still be added."""
        self._closing.append(function)

    def close(self, status: str = "FINISHED") -> None:
        """Waits for the last records while the store answers; warns once if any were lost."""
        if self._sender is None:
            return
        if self in _open:
            _open.remove(self)
        while self._closing:
            self._closing.pop()()
        self._record("end", status=status)
        sender, self._sender = self._sender, None
        sender.communicate()
        if (self._folder / RESULT).exists():
            result = json.loads((self._folder / RESULT).read_bytes())
        else:
            result = {"problems": [f"The sending {processes.ending(sender, self._folder / LOG)}"]}
        self.run_id, self.model_uri = result.get("run_id"), result.get("model_uri")
        self.tracking_uri = result.get("tracking_uri")
        if problems := self._problems + result["problems"]:
            warnings.warn(
                f"MLflow did not get all of this run. {problems[0]}\n"
                f"Training was not affected, and its records are in {self._folder / RECORDS}.",
                TrackingWarning,
                stacklevel=2,
            )
        else:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _record(self, kind: str, **fields: Any) -> None:
        if self._sender is None or self._sender.stdin is None:
            raise ValueError("The run is closed. Open another Run.")
        line = json.dumps({"kind": kind, **fields}).encode() + b"\n"
        # A full disk or a dead sender must not end a training. `close` reports what was lost.
        with suppress(OSError), open(self._folder / RECORDS, "ab") as records:
            records.write(line)
        with suppress(OSError):
            os.write(self._sender.stdin.fileno(), line)


def _opened_by_user() -> dict[str, str]:
    """The store and run that this process has chosen through MLflow, as its variables."""
    mlflow = sys.modules.get("mlflow")
    if mlflow is None:
        return {}
    settings = {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri()}
    if run := mlflow.active_run():
        settings["MLFLOW_RUN_ID"] = run.info.run_id
        settings["MLFLOW_EXPERIMENT_ID"] = run.info.experiment_id
        settings["MLFLOW_EXPERIMENT_NAME"] = ""
    return settings
