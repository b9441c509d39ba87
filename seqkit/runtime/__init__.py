"""Runs an exported file with NumPy and LiteRT alone. Nothing here imports Keras or TensorFlow."""

from seqkit.runtime.model import ExportedModel, load

__all__ = ["ExportedModel", "load"]
