"""Chooses Keras's backend without loading one."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

#: In order of preference. Each is also the name of its package and of seqkit's extra.
BACKENDS = ("jax", "torch", "tensorflow")


def configured() -> str:
    """The backend that Keras will try to load."""
    if name := os.environ.get("KERAS_BACKEND"):
        return name
    settings = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "keras.json"
    try:
        return json.loads(settings.read_bytes()).get("backend", "tensorflow")
    except (OSError, ValueError):  # Keras, too, takes these to mean its default.
        return "tensorflow"


def prefer_installed() -> None:
    """If nobody has set KERAS_BACKEND and Keras's own choice is missing, set one that is there."""
    if os.environ.get("KERAS_BACKEND") or "keras" in sys.modules:
        return
    if (name := configured()) in BACKENDS and not find_spec(name):
        os.environ["KERAS_BACKEND"] = next(filter(find_spec, BACKENDS), "")
