"""Writes TFLite files that have been run in LiteRT and compared with their model."""

from seqkit.export.tflite import Report, check_export, to_tflite

__all__ = ["Report", "check_export", "to_tflite"]
