"""A run's records on disk, until MLflow has them.

    KEY/run.json             the format's version and the destination
    KEY/status.json          what the sending last found
    KEY/PART/records.jsonl   what one process recorded, with its files beside it

A part is only appended to, and is deleted once it is sent. The two small files stay for 90 days,
so that a resumed training or a later export finds the run again.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from seqkit.errors import InputError
from seqkit.tracking.destination import Destination, Store

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1
Record = dict[str, Any]
_RECORDS, _KEYS = "records.jsonl", "[0-9a-f]" * 32
_KEPT_SECONDS = 90 * 24 * 3600


def default_root() -> Path:
    """The folder of all outboxes."""
    chosen = os.environ.get("SEQKIT_TRACKING_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_state_path("seqkit") / "runs"


def lock(path: Path) -> BaseFileLock:
    """A lock that the system releases when its holder is killed."""
    from filelock import FileLock

    return FileLock(path, thread_local=False)


class Part:
    """What one process recorded. That process holds `writing` for as long as it may add more."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.records = folder, folder / _RECORDS
        self.writing = lock(folder / "writing.lock")
        #: Its sender's signs: that MLflow is imported, and that the rest has to wait.
        self.ready, self.postponed = folder / "ready", folder / "postponed"

    @property
    def is_waiting(self) -> bool:
        return self.records.exists()

    def is_open(self) -> bool:
        """Whether its process is still recording. If so, this takes a tenth of a second."""
        if not self.is_waiting:
            return False
        try:
            with self.writing.acquire(timeout=0.1):
                return False
        except TimeoutError:
            return True

    def append(self, record: Record) -> None:
        with open(self.records, "ab", buffering=0) as file:
            line, end = json.dumps(record).encode() + b"\n", file.tell()
            if file.write(line) < len(line):
                file.truncate(end)
                raise OSError("The disk is full.")

    def read(self, start: int = 0) -> tuple[list[Record], int]:
        """The whole records from the byte `start` on, and where the next will begin."""
        with open(self.records, "rb") as file:
            file.seek(start)
            lines = [line for line in file if line.endswith(b"\n")]
        records = []
        for line in lines:
            with suppress(ValueError):  # A power cut may garble one.
                records.append(json.loads(line))
        return records, start + sum(map(len, lines))

    def remove(self) -> None:
        self.records.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)


class Outbox:
    """One run's folder. Whoever sends it holds `sending`."""

    def __init__(self, root: Path, key: str) -> None:
        # A key may come from a saved model, and goes into a path and a query.
        if not (isinstance(key, str) and re.fullmatch("[0-9a-f]{32}", key)):
            raise InputError(f"A run's key is 32 hexadecimal digits; got {key!r:.60}.")
        self.key, self.folder = key, root / key
        self.sending = lock(self.folder / "sending.lock")

    @classmethod
    def waiting(cls, root: Path) -> list[Outbox]:
        """Those with records that MLflow has yet to get, the oldest first."""
        files = root.glob(f"{_KEYS}/*/{_RECORDS}")
        keys = (file.parts[-3] for file in sorted(files, key=lambda file: file.parent.name))
        return [cls(root, key) for key in dict.fromkeys(keys)]

    def destination(self) -> Destination | None:
        """None if this machine has never seen the run."""
        path = self.folder / "run.json"
        if not path.exists():
            return None
        saved = _read(path)
        if (found := saved.pop("format", None)) != FORMAT:
            raise InputError(
                f"{path} has format {found}, and this seqkit reads format {FORMAT}. "
                "Upgrade seqkit, or delete the folder if it is damaged."
            )
        return Destination(Store(**saved.pop("store")), **saved)

    def address_to(self, destination: Destination) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        _write(self.folder / "run.json", {"format": FORMAT, **dataclasses.asdict(destination)})

    def status(self) -> dict[str, Any]:
        """`run_id`, `model_uri`, the latest `failure`, and under a part's name what was refused."""
        return _read(self.folder / "status.json")

    def note(self, **status: Any) -> None:
        _write(self.folder / "status.json", self.status() | status)

    def begin_part(self) -> Part:
        part = Part(self.folder / f"{time.time_ns():020}")
        part.folder.mkdir()
        part.writing.acquire()
        part.records.touch()
        return part

    def parts(self) -> list[Part]:
        return [Part(file.parent) for file in sorted(self.folder.glob(f"*/{_RECORDS}"))]

    def is_open(self) -> bool:
        return any(part.is_open() for part in self.parts())


def prune(root: Path) -> None:
    """Deletes what is left of runs that were sent long ago, and their stores' locks."""
    oldest = time.time() - _KEPT_SECONDS
    for folder in root.glob(_KEYS):
        with suppress(OSError, InputError):
            outbox = Outbox(root, folder.name)
            # MLflow names its own folders alike, so only one with our header is ours.
            if folder.stat().st_mtime < oldest and outbox.destination() and not outbox.parts():
                shutil.rmtree(folder)
    for file in root.glob(f".*-{'[0-9a-f]' * 16}.lock"):
        with suppress(OSError):
            if file.stat().st_mtime < oldest:
                file.unlink()


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


def _write(path: Path, content: dict[str, Any]) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}")
    with open(draft, "w", encoding="utf-8") as file:
        json.dump(content, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
