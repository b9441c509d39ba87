"""Child Python processes, for libraries that are slow to import, noisy or able to crash."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any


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
