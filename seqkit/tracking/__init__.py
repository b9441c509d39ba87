"""Records trainings on disk, and sends them to MLflow from a child process. No Keras."""

from seqkit.tracking.backlog import Delivery, sync
from seqkit.tracking.destination import user_has_run
from seqkit.tracking.run import Run, TrackingWarning, current, is_enabled

__all__ = ["Delivery", "Run", "TrackingWarning", "current", "is_enabled", "sync", "user_has_run"]
