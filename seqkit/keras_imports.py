"""Keeps Keras from importing TensorFlow on the other backends, at seconds and half a gigabyte."""

import sys
from typing import Any

# To ask whether a shape or a config value is one of TensorFlow's, these import it if installed.
_ASKING = ("keras.src.backend.common.standardization", "keras.src.saving.serialization_lib")


class _IfImported:
    """Keras's lazy TensorFlow, but unavailable until imported: no such value can exist before."""

    def __init__(self, lazy: Any) -> None:
        self._lazy = lazy

    @property
    def available(self) -> bool:
        return sys.modules.get("tensorflow") is not None and self._lazy.available

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lazy, name)


def spare_tensorflow() -> None:
    """Changes no result, and leaves alone the parts of Keras that really use TensorFlow."""
    from keras.src.utils.module_utils import tensorflow

    for module in map(sys.modules.get, _ASKING):
        if getattr(module, "tf", None) is tensorflow:
            vars(module)["tf"] = _IfImported(tensorflow)
