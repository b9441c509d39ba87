"""Progress on standard error, which leaves standard output to results."""

from typing import Any

import keras
from rich import progress
from rich.console import Console


class Progress(keras.callbacks.Callback):
    """A bar while an epoch runs (on a terminal or in a notebook), and a line when it ends."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            auto_refresh=False,  # No thread to be left running when training is interrupted.
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._title = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self._task = self._bar.add_task(self._title, total=self.params["steps"])
        self._drawn = 0.0
        if self._console.is_terminal or self._console.is_jupyter:
            self._bar.start()
            self._console.show_cursor()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = self._bar.get_time()
        if now - self._drawn > 0.2:
            self._drawn = now
            self._bar.update(self._task, completed=batch + 1, refresh=self._bar.live.is_started)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.close()
        scores = "  ".join(f"{name} {float(value):.4f}" for name, value in logs.items())
        seconds = self._bar.tasks[0].elapsed
        self._console.print(f"{self._title}  {seconds:.1f} s  {scores}", soft_wrap=True)

    def close(self) -> None:
        """Takes the bar away, which an interrupted epoch does not."""
        if hasattr(self, "_bar") and self._bar.live.is_started:
            self._bar.stop()
