"""The converter's process: reads a job from a folder, and leaves a draft and a result there."""

import faulthandler
import os
import pickle
import re
import sys
from pathlib import Path

from seqkit.errors import SeqkitError
from seqkit.export.tflite import DRAFT, JOB, RESULT

# Keras and TensorFlow import these when they are installed, which takes a third of the start-up.
_UNUSED = ("jax", "matplotlib", "pandas", "sklearn")


def main(folder: Path) -> None:
    faulthandler.enable()
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    from seqkit.export.converter import convert

    for name in _UNUSED:
        del sys.modules[name]
    try:
        result = convert(pickle.loads((folder / JOB).read_bytes()), folder / DRAFT)
    except SeqkitError as error:
        result = {"problem": str(error)}
    except Exception as error:  # The user's code may raise anything, and the parent reports it.
        cause: BaseException = error
        while cause.__context__ and "could not be deserialized" in str(cause):
            cause = cause.__context__
        text = re.sub(r"\x1b\[\d+m", "", str(cause)).strip()
        result = {
            "problem": "The model cannot be converted on the TensorFlow backend. Its layers must "
            f"use only keras.ops and have a full config. {type(cause).__name__}: {text:.1500}"
        }
    (folder / RESULT).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # TensorFlow takes a second to shut down.
