"""Real data for an export: to calibrate on, and to score the model and the file with."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from seqkit.data import Run

# Below this many examples, a score moves by chance: one in fifty is two points of accuracy.
_ENOUGH = 1000
# Below this many, a score may not notice a file that is badly off.
_FEW = 100


@dataclass(frozen=True)
class Gauge:
    """Both functions take a `Run`: the Keras model's, or a file's.

    Attributes:
        exercise: Passes real inputs through each of a file's signatures, over long rollouts.
        score: The task's metrics.
        metrics: The names of those that a quantized file must keep.
        max_loss: How much of each it may lose, on a thousand examples or more.
        is_error: Whether lower is better. `max_loss` is then a share of the model's own error.
        count: The examples behind a score, if known. Fewer widen the limit by the square root.
    """

    exercise: Callable[[Run], Any]
    score: Callable[[Run], Mapping[str, float]] | None = None
    metrics: Sequence[str] = ()
    max_loss: float = 0.01
    is_error: bool = False
    count: int = _ENOUGH

    @property
    def tolerance(self) -> float:
        """How far outputs may move, of their spread, even where the `metrics` hold.

        Those are the better judge, but may pass through only some of a file's signatures.
        """
        return 0.25 if self.count < _FEW else 0.5

    def objection(
        self, before: Mapping[str, float], after: Mapping[str, float], max_loss: float | None
    ) -> str | None:
        """What the file loses beyond `max_loss`, or beyond this gauge's own limit."""
        if max_loss is None:
            max_loss = self.max_loss * math.sqrt(max(1, _ENOUGH / max(1, self.count)))
        for name in self.metrics:
            loss = after[name] - before[name] if self.is_error else before[name] - after[name]
            if not loss <= max_loss * (before[name] if self.is_error else 1):
                limit = f"rise by {max_loss:.1%}" if self.is_error else f"fall by {max_loss:.3g}"
                return f"{name} goes from {before[name]:.4g} to {after[name]:.4g}, and may {limit}"
        return None
