"""Keras callbacks, for templates and for any other model."""

from seqkit.callbacks.mlflow import MLflow

__all__ = ["MLflow"]
