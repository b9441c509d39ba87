"""The process that talks to MLflow: when it sends what, and how long it keeps trying."""

import hashlib
import itertools
import json
import os
import sys
import textwrap
import time
from contextlib import nullcontext, suppress
from pathlib import Path

from seqkit.errors import InputError
from seqkit.tracking.destination import Store, without_secrets
from seqkit.tracking.outbox import Outbox, Part, lock, prune
from seqkit.tracking.upload import Upload, connect

_LAST_ATTEMPTS = 3
_LONGEST_PAUSE = 15  # seconds


class Sender:
    """Sends the outboxes under `root` that are addressed to `store`, which is MLflow's current."""

    def __init__(self, store: Store, root: Path) -> None:
        self.store, self.root = store, root

    def follow(self, outbox: Outbox, part: Part) -> bool:
        """Sends `part` as it grows, through any outage. Returns whether all of it arrived."""
        while part.is_open() and not part.records.stat().st_size:
            pass
        for attempt in itertools.count(1):
            if not part.is_open():
                break
            if self.send(outbox, part):
                return True
            pause = time.monotonic() + min(attempt, _LONGEST_PAUSE)
            while time.monotonic() < pause and part.is_open():
                pass
        for attempt in range(_LAST_ATTEMPTS):
            time.sleep(0.2 * attempt)
            if self.send(outbox):
                return True
        part.postponed.touch()
        return False

    def send_backlog(self) -> bool:
        """Sends the runs whose processes have ended. Returns whether all of them arrived."""
        waiting = filter(self._is_mine, Outbox.waiting(self.root))
        return all([self.send(outbox) for outbox in waiting if not outbox.is_open()])

    def linger(self, seconds: float) -> None:
        """Waits for the store to return. One process does so for all of its runs."""
        end = time.monotonic() + seconds
        with suppress(TimeoutError), lock(self._lock_path("lingering")).acquire(timeout=0):
            for attempt in itertools.count(1):
                if time.monotonic() >= end or self.send_backlog():
                    return
                time.sleep(min(attempt, _LONGEST_PAUSE))

    def send(self, outbox: Outbox, followed: Part | None = None) -> bool:
        """One attempt at the parts that are complete, and at `followed` until it is."""
        with outbox.sending:
            try:
                for part in outbox.parts() if self._is_mine(outbox) else ():
                    if (followed and part.folder == followed.folder) or not part.is_open():
                        self._send_part(outbox, part)
            except Exception as error:  # Each store and artifact service has its own errors.
                message = textwrap.shorten(without_secrets(str(error)), 500)
                with suppress(OSError):
                    outbox.note(failure=f"{type(error).__name__}: {message}")
                return False
        return True

    def _send_part(self, outbox: Outbox, part: Part) -> None:
        # Two trainings that create one SQLite store at once would both fail.
        with lock(self._lock_path("opening")) if self.store.directory else nullcontext():
            client = connect()
        upload, position, is_open = Upload(client, outbox, part.folder), 0, True
        while is_open:
            is_open = part.is_open()
            records, position = part.read(position)
            upload.send(records)
        upload.finish()
        part.remove()

    def _is_mine(self, outbox: Outbox) -> bool:
        with suppress(InputError):  # Another version's records are left to that version.
            return (destination := outbox.destination()) is not None and (
                destination.store == self.store
            )
        return False

    def _lock_path(self, purpose: str) -> Path:
        name = hashlib.sha256(os.fsencode(str(self.store))).hexdigest()[:16]
        return self.root / f".{purpose}-{name}.lock"


def main(job: str, address: str, folder: str, retry: str) -> None:
    # From here on MLflow may print addresses with their passwords, which no file may hold.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    for name in [name for name, value in os.environ.items() if "MLFLOW_" in name and not value]:
        del os.environ[name]
    store = Store(**json.loads(address))
    if job == "backlog":
        Sender(store, Path(folder)).send_backlog()
        return
    part, root = Part(Path(folder)), Path(folder).parents[1]
    with suppress(FileNotFoundError):  # Another sender may have been quicker.
        part.ready.touch()
    sender = Sender(store, root)
    if sender.follow(Outbox(root, part.folder.parent.name), part):
        sender.send_backlog()
        prune(root)
    elif not store.directory:  # A file that cannot be written does not mend itself.
        sender.linger(float(retry))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # MLflow's exit hooks may block on a dead server.
