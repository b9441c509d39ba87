"""Fast recurrent layers for Keras 3, and task templates that end in a TFLite file.

Importing this package loads no backend. Each part is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqkit.backend import prefer_installed

if TYPE_CHECKING:
    from seqkit import (
        callbacks,
        cells,
        data,
        export,
        kernels,
        layers,
        runtime,
        templates,
        testing,
        training,
    )
    from seqkit.layers.acceleration import accelerate
    from seqkit.templates import load

__version__ = "0.1.0"
__all__ = [
    "accelerate",
    "callbacks",
    "cells",
    "data",
    "export",
    "kernels",
    "layers",
    "load",
    "runtime",
    "templates",
    "testing",
    "training",
]
_FUNCTIONS = {"accelerate": "seqkit.layers.acceleration", "load": "seqkit.templates"}

prefer_installed()


def __getattr__(name: str) -> Any:
    if name in _FUNCTIONS:
        return getattr(import_module(_FUNCTIONS[name]), name)
    if name in __all__:
        return import_module(f"seqkit.{name}")
    raise AttributeError(f"module 'seqkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
