"""Writes a file in a scratch folder, and then moves it into place in one step."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

SCRATCH, _LOCK = ".seqkit-saving", ".seqkit-lock"


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Makes `folder`, and has it alone. The system frees the lock of a process that is killed.

    Afterwards the folder is removed if it is empty, and so are the parents that were made for it.

    Raises:
        TimeoutError: Another process has it, and `wait` is false.
    """
    made = [parent for parent in folder.parents if not parent.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK)
    lock.acquire(blocking=wait)
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            for empty in (folder, *made):
                empty.rmdir()


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty place for drafts of files in `folder`, cleared of what a killed save left."""
    # Within the folder, since that may be a mount, and a rename cannot cross file systems.
    drafts = folder / SCRATCH / "drafts"
    with locked(drafts.parent, wait=True):
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir(parents=True)
        try:
            yield drafts
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    """Replaces `path`, so that even after a power cut it is the old file or the whole draft."""
    with open(draft, "rb+") as file:
        os.fsync(file.fileno())
    os.replace(draft, path)
    with suppress(OSError):  # Windows and some network drives cannot sync a folder.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def contents(folder: Path) -> set[str]:
    """The names in a folder, but for the scratch folder, the lock, and what a new volume holds."""
    return set(os.listdir(folder)) - {SCRATCH, _LOCK, "lost+found"} if folder.is_dir() else set()
