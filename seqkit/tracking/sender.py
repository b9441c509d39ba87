"""The process that talks to MLflow: it reads a run's records on standard input and sends them."""

import itertools
import json
import math
import os
import queue
import sys
import textwrap
import threading
import time
from pathlib import Path
from typing import Any

from seqkit.tracking.run import RESULT

# Once training is over: the seconds that a record may have taken before the rest are given up.
PATIENCE, MODEL_PATIENCE = 20, 300
ATTEMPTS = 3


class Sender:
    """Sends records in order. While training goes on, it waits out a store that is down."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.training_over = threading.Event()
        self.deadline = math.inf
        self.failure: str | None = "MLflow could not be imported."
        self.result: dict[str, Any] = {"problems": []}

    def send_all(self) -> None:
        from mlflow.exceptions import MlflowException

        from seqkit.tracking.store import Store

        store = Store(self.folder, self.result)
        kind = None
        while kind != "end":
            record = self.records.get()
            kind = record.pop("kind")
            self.deadline = time.monotonic() + (MODEL_PATIENCE if kind == "model" else PATIENCE)
            self.failure = "The store did not answer in time."
            for attempt in itertools.count(1):
                try:
                    getattr(store, kind)(**record)
                    break
                except Exception as error:  # Each store and artifact service has its own errors.
                    self.failure = f"{type(error).__name__}: {textwrap.shorten(str(error), 500)}"
                    # Such as a parameter that a joined run already has: the rest can still go.
                    refused = isinstance(error, MlflowException) and (
                        error.error_code == "INVALID_PARAMETER_VALUE"
                    )
                    if refused and kind != "start":
                        self.result["problems"].append(self.failure)
                        break
                if self.training_over.is_set() and attempt >= ATTEMPTS:
                    return
                time.sleep(0.2)
                self.training_over.wait(min(attempt, 30))
            self.deadline = math.inf
        self.failure = None


def main(folder: Path) -> None:
    sender = Sender(folder)
    thread = threading.Thread(target=sender.send_all, daemon=True)
    thread.start()
    # This thread only reads, so the pipe never fills and holds up the training.
    for record in map(json.loads, sys.stdin):
        last = record["kind"] == "end"
        sender.records.put(record)
        if last:
            break
    else:
        sender.records.put({"kind": "end", "status": "FAILED"})  # The training process died.
    sender.training_over.set()
    while thread.is_alive() and time.monotonic() < sender.deadline:
        thread.join(0.1)
    problems = [*filter(None, [sender.failure]), *sender.result["problems"]]
    (folder / RESULT).write_text(json.dumps({**sender.result, "problems": problems}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # MLflow's exit hook would end a joined run, or block on a dead server.
