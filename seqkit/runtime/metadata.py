"""seqkit's entry in a TFLite file's own metadata table: one JSON object."""

import json
from typing import Any

import numpy as np

from seqkit import __version__
from seqkit.errors import InputError

FORMAT = 1
NAME = b"seqkit"


def read(content: bytes, source: str) -> dict[str, Any]:
    """The entry of a well-formed TFLite file. `source` names the file in errors."""
    from ai_edge_litert.schema_py_generated import Model

    model = Model.GetRootAs(content)
    entries = map(model.Metadata, range(model.MetadataLength()))
    entry = next((entry for entry in entries if entry.Name() == NAME), None)
    if entry is None:
        raise InputError(f"{source} was not exported by seqkit. Run it with LiteRT's Interpreter.")
    try:
        metadata = json.loads(model.Buffers(entry.Buffer()).DataAsNumpy().tobytes())
    except ValueError as error:
        raise InputError(f"{source} is damaged ({error}). Export it again.") from error
    if metadata["format"] != FORMAT:
        raise InputError(
            f"{source} has format {metadata['format']}, from seqkit {metadata['seqkit']}, "
            f"and seqkit {__version__} reads format {FORMAT}. Upgrade seqkit."
        )
    return metadata


def attach(model: Any, metadata: dict[str, Any]) -> None:
    """Adds the entry to an unpacked flatbuffer (a `ModelT`)."""
    from ai_edge_litert.schema_py_generated import BufferT, MetadataT

    text = json.dumps({"format": FORMAT, "seqkit": __version__, **metadata}, separators=(",", ":"))
    entry, buffer = MetadataT(), BufferT()
    entry.name, entry.buffer = NAME, len(model.buffers)
    buffer.data = np.frombuffer(text.encode(), np.uint8)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
