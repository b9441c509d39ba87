"""seqkit's entry in a TFLite file's own metadata table: one JSON object."""

import json
from typing import Any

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


def encode(metadata: dict[str, Any]) -> bytes:
    """The entry for a new file."""
    entry = {"format": FORMAT, "seqkit": __version__, **metadata}
    return json.dumps(entry, separators=(",", ":")).encode()
