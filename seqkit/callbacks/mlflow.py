"""Records a `fit` in MLflow."""

import platform
import sys
import time
from numbers import Real
from typing import Any

import keras

from seqkit import __version__
from seqkit.tracking import Run
from seqkit.training.checkpoint import current_notes
from seqkit.training.loop import is_running

# A fit that raises tells no callback, and so leaves its run open and its sender alive. Each run is
# kept here with the `params` of its fit, for the next fit to close.
_unclosed: dict[Run, Any] = {}


class MLflow(keras.callbacks.Callback):
    """Logs the versions in use, each epoch's scores and their curves, and the best of them.

    Templates add it by themselves. Training never waits for the store.

    >>> model.fit(x, y, callbacks=[MLflow()])

    Args:
        run: A run to log to, which the caller closes. By default each `fit` has its own.
    """

    def __init__(self, run: Run | None = None) -> None:
        super().__init__()
        self._given = run

    def on_train_begin(self, logs: Any = None) -> None:
        notes = current_notes()
        for run, params in list(_unclosed.items()):
            if not is_running(params) and _unclosed.pop(run, None):
                run.close("KILLED")
        self.run = self._given or Run(self.model.name, self.params, resume=notes.get("run"))
        if self._given is None:
            notes["run"] = self.run.key
            _unclosed[self.run] = self.params
        backend = keras.config.backend()
        self.run.set_tags(
            {
                "backend": backend,
                f"version.{backend}": sys.modules[backend].__version__,
                "version.keras": keras.__version__,
                "version.python": platform.python_version(),
                "version.seqkit": __version__,
            }
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = {name: float(value) for name, value in logs.items() if isinstance(value, Real)}
        scores["seconds"] = time.perf_counter() - self._began
        self.run.log_metrics(scores, epoch + 1, is_epoch=True)

    def on_train_end(self, logs: Any = None) -> None:
        self.run.log_metrics({"parameters": self.model.count_params()})
        self.run.summarize()
        if self._given is None:
            _unclosed.pop(self.run, None)
            self.run.close()
