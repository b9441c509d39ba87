"""Records trainings in MLflow, from a child process. Nothing here imports Keras."""

from seqkit.tracking.run import Run, TrackingWarning, current, is_enabled, user_has_run

__all__ = ["Run", "TrackingWarning", "current", "is_enabled", "user_has_run"]
