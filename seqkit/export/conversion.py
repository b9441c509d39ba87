"""The caller's side of the converter, which runs in a process of its own."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from seqkit import processes
from seqkit.errors import ExportError
from seqkit.export import transfer
from seqkit.export.signature import Signature

Converted = tuple[bytes, dict[str, Any]]
"""A float32 file without metadata, and the description of each signature."""

# With a GPU in sight, Keras would trace cuDNN ops, which no phone has.
_SETTINGS = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}


class Job:
    """Signatures with their models, weights and code, packed for the converter."""

    #: Quantization starts from the float file, so trying each kind in turn converts once.
    _latest: ClassVar[dict[bytes, Converted]] = {}

    def __init__(self, signatures: Mapping[str, Signature], target: str) -> None:
        bare = {name: replace(signature, examples=()) for name, signature in signatures.items()}
        self._packed, layers = transfer.dumps((bare, target))
        self.has_half_precision = any(layer.compute_dtype.endswith("16") for layer in layers)
        for layer in layers:
            if getattr(layer, "stateful", False):
                raise ExportError(
                    f"The layer {layer.name!r} has stateful=True, and would hide its state in the "
                    "file. Turn that off: the signatures init and step then carry the state."
                )

    @contextmanager
    def running(self) -> Iterator[Callable[[], Converted]]:
        """Converts while the body runs. It is given a function that waits for the result."""
        key = hashlib.sha256(self._packed).digest()
        if known := Job._latest.get(key):
            yield lambda: known
            return
        with processes.calling("seqkit.export.child", self._packed, _SETTINGS) as reply:

            def converted() -> Converted:
                try:
                    Job._latest = {key: (result := reply())}
                except processes.Failure as failure:
                    lead = "The converter " * failure.died
                    end = "\nNo file was written, and the model is unchanged." * failure.died
                    raise ExportError(f"{lead}{failure}{end}") from None
                return result

            yield converted
