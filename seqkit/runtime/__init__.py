"""Runs an exported file with NumPy and LiteRT alone. Nothing here imports Keras or TensorFlow."""

from seqkit.data import Stream
from seqkit.runtime.model import ExportedModel, load

__all__ = ["ExportedModel", "Stream", "load"]
