"""Keras callbacks, for templates and for any other model."""

from seqkit.callbacks.clipping import (
    AdaptiveClip,
    AutoClip,
    ClipByNorm,
    ClipByValue,
    Clipping,
    ZClip,
)
from seqkit.callbacks.gradient_flow import GradientFlow
from seqkit.callbacks.mlflow import MLflow
from seqkit.training.checkpoint import Checkpoint

__all__ = [
    "AdaptiveClip",
    "AutoClip",
    "Checkpoint",
    "ClipByNorm",
    "ClipByValue",
    "Clipping",
    "GradientFlow",
    "MLflow",
    "ZClip",
]
