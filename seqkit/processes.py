"""Child Python processes, for libraries that are slow to import, noisy or able to crash."""

import faulthandler
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from seqkit.errors import SeqkitError

_REQUEST, _REPLY, _LOG = "request.pickle", "reply.pickle", "log.txt"


class Failure(Exception):
    """A child's `SeqkitError`, or else, if it `died`, its `ending`."""

    def __init__(self, message: str, died: bool) -> None:
        super().__init__(message)
        self.died = died


def start(
    module: str, arguments: list[str], settings: Mapping[str, str], log: IO[bytes], **options: Any
) -> subprocess.Popen[bytes]:
    """Runs `module` with this process's import path and further environment `settings`."""
    path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, "PYTHONPATH": path, "PYTHONIOENCODING": "utf-8", **settings},
        stdout=log,
        stderr=log,
        **options,
    )


def ending(child: subprocess.Popen[bytes], log: Path) -> str:
    """How a child ended and its last words, as the rest of a sentence about it."""
    code = child.returncode
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return f"process {how}." + "".join(f"\n  {line[:300]}" for line in lines[-3:])


@contextmanager
def calling(
    module: str, request: Any, settings: Mapping[str, str] | None = None
) -> Iterator[Callable[[], Any]]:
    """Has a module that calls `serve` work while the body runs. The function given waits for it."""
    with tempfile.TemporaryDirectory(prefix="seqkit-") as scratch:
        folder = Path(scratch)
        (folder / _REQUEST).write_bytes(pickle.dumps(request))

        def reply() -> Any:
            if child.wait() or not (folder / _REPLY).exists():
                raise Failure(ending(child, folder / _LOG), died=True)
            result, problem = pickle.loads((folder / _REPLY).read_bytes())
            if problem is not None:
                raise Failure(problem, died=False)
            return result

        with (
            open(folder / _LOG, "wb") as log,
            start(module, [scratch], settings or {}, log, stdin=subprocess.DEVNULL) as child,
        ):
            try:
                yield reply
            finally:
                child.kill()


def serve(function: Callable[[Any], Any]) -> None:
    """The child's side of `calling`. Its first argument is a scratch folder."""
    faulthandler.enable()
    folder = Path(sys.argv[1])
    reply: tuple[Any, str | None]
    try:
        reply = function(pickle.loads((folder / _REQUEST).read_bytes())), None
    except SeqkitError as error:
        reply = None, str(error)
    (folder / _REPLY).write_bytes(pickle.dumps(reply))
    os._exit(0)  # TensorFlow takes a second to shut down.
