"""Writes TFLite files that have been run in LiteRT and compared with their model."""

from seqkit.export.gauge import Gauge
from seqkit.export.pipeline import check_export
from seqkit.export.report import Report
from seqkit.export.signature import Signature, Spec
from seqkit.export.tflite import to_tflite

__all__ = ["Gauge", "Report", "Signature", "Spec", "check_export", "to_tflite"]
