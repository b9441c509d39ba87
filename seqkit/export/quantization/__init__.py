"""Quantizes a float32 file. TensorFlow's own quantizer crashes on a graph with a loop."""

from collections.abc import Callable
from typing import Any

from seqkit.data import Run
from seqkit.export.flatbuffer import File
from seqkit.export.quantization import calibration, integers
from seqkit.export.quantization.weights import Weights


def quantized(
    content: bytes, metadata: dict[str, Any], exercise: Callable[[Run], Any] | None
) -> bytes:
    """With 8-bit weights, and with integer activations too if there is an `exercise` to watch."""
    file, weights = File.read(content), Weights()
    throughout = metadata["target"] == "micro"
    if exercise:
        watched = [list(integers.needing_ranges(graph, throughout)) for graph in file.graphs]
        ranges = calibration.ranges(file, watched, metadata, exercise)
    for graph in file.graphs:
        weights.shrink_tables(graph)
        if exercise:
            integers.rewrite(graph, ranges, weights, throughout)
        else:
            weights.shrink_products(graph)
    return file.write()
