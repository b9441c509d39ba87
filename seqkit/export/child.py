"""The converter's process."""

import pickle
import sys
from pathlib import Path
from typing import Any

from seqkit import processes
from seqkit.errors import ExportError, SeqkitError, plain

# Keras and TensorFlow import these when they are installed, which takes a third of the start-up.
_UNUSED = ("jax", "matplotlib", "pandas", "sklearn")


def main(packed: bytes) -> Any:
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    from seqkit.export.converter import convert
    from seqkit.kernels import use_path

    for name in _UNUSED:
        del sys.modules[name]
    try:
        with use_path("portable"):
            signatures, target = pickle.loads(packed)
            return convert(signatures, target, Path(sys.argv[1], "saved_model"))
    except SeqkitError:
        raise
    except Exception as error:  # The user's code may raise anything, and the parent reports it.
        cause: BaseException = error
        while cause.__context__ and "could not be deserialized" in str(cause):
            cause = cause.__context__
        text = plain(str(cause)).strip()
        raise ExportError(
            "The model cannot be converted on the TensorFlow backend. Its layers must "
            f"use only keras.ops and have a full config. {type(cause).__name__}: {text:.1500}"
        ) from error


if __name__ == "__main__":
    processes.serve(main)
