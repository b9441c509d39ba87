"""Starts senders, and with them sends what earlier trainings left waiting."""

import json
import os
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from seqkit import processes
from seqkit.errors import InputError
from seqkit.tracking.destination import Store, chosen_uri
from seqkit.tracking.outbox import Outbox, Part, default_root

_LOG = "sender.log"


@dataclass(frozen=True)
class Delivery:
    """What became of one run's waiting records.

    Attributes:
        folder: Where they are, or were.
        store: Its address, without credentials.
        problem: Why they are still waiting, or None if MLflow has them.
        refused: What MLflow will never take, such as a changed parameter.
    """

    folder: Path
    store: str | None
    run_id: str | None
    problem: str | None
    refused: tuple[str, ...] = ()


def sync(folder: str | os.PathLike | None = None, *, to: str | None = None) -> list[Delivery]:
    """Sends the records that MLflow has yet to get, and waits for that. `seqkit sync` calls it.

    Args:
        folder: Where the records are, if not in the usual place.
        to: A tracking address that replaces each run's own.
    """
    root = default_root() if folder is None else Path(folder).absolute()
    if folder is not None and not root.is_dir():
        raise InputError(f"There is no folder {folder}. Check the path.")
    deliveries, due = [], dict[Store, list[tuple[Outbox, list[Part]]]]()
    for outbox in Outbox.waiting(root):
        try:
            destination = outbox.destination()
        except InputError as error:
            deliveries.append(Delivery(outbox.folder, None, None, str(error)))
            continue
        if destination is None or outbox.is_open():  # A training sends its own.
            continue
        if to:
            outbox.address_to(destination := destination.moved(Store.at(to)))
        due.setdefault(destination.store, []).append((outbox, outbox.parts()))
    for store, runs in due.items():
        failure = _send(store, to or chosen_uri(), runs[0][0])
        for outbox, parts in runs:
            status = outbox.status()
            problem = failure or status.get("failure") or "Another process is sending it."
            problem = problem if any(part.is_waiting for part in parts) else None
            refused = tuple(line for part in parts for line in status.get(part.folder.name, ()))
            deliveries.append(
                Delivery(outbox.folder, str(store), status.get("run_id"), problem, refused)
            )
    return deliveries


def start_sender(
    store: Store, given: str | None, outbox: Outbox, part: Part | None = None, retry: float = 0
) -> subprocess.Popen[bytes]:
    """A process that sends `part` as it grows, and then all else that waits for `store`.

    If a server has not taken `part` by its end, it is tried for `retry` more seconds.
    """
    arguments = [json.dumps(asdict(store)), str(part.folder if part else outbox.folder.parent)]
    with open(outbox.folder / _LOG, "wb") as log:
        return processes.start(
            "seqkit.tracking.sender",
            ["follow" if part else "backlog", *arguments, str(retry)],
            store.settings(given),
            log,
            stdin=subprocess.DEVNULL,
            cwd=store.directory if os.path.isdir(store.directory or "") else None,
            start_new_session=part is not None,  # It outlives a Ctrl-C, to mark the run as killed.
        )


def sender_failure(sender: subprocess.Popen[bytes], outbox: Outbox) -> str | None:
    """How a sender died, if it did."""
    return (
        f"The sending {processes.ending(sender, outbox.folder / _LOG)}" if sender.poll() else None
    )


def _send(store: Store, given: str | None, outbox: Outbox) -> str | None:
    if store.is_gone and not os.path.isdir(store.directory or ""):
        return f"The folder {store.directory} is gone. Name another store with --to."
    sender = start_sender(store, given, outbox)
    sender.wait()
    return sender_failure(sender, outbox)
