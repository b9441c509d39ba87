"""When a network's evidence amounts to a command. Python and an exported graph both run this."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

# Seconds. A word is over when the network has been quiet this long, or this long after its peak.
_QUIET, _LONGEST = 0.22, 0.8
# Evidence that counts as firing. Music and knocks often pass silence by less, and words seldom do.
_FIRING = 2.0

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    """The network fires near the end of each word. A firing's steps are pooled as a clip's are.

    Methods take `xp`, which is NumPy or `keras.ops`. The memory is a dict of float32 vectors. Its
    counters stop at their limits, so an endless stream cannot overflow them.
    """

    classes: int
    unknown: int
    step_seconds: float

    def start(self) -> dict[str, np.ndarray]:
        """The memory with which a stream begins."""
        sizes = {"pooled": self.classes, "since_firing": 1, "since_peak": 1, "spent": 1}
        return {name: np.zeros(size, np.float32) for name, size in sizes.items()}

    def follow(self, xp: Any, memory: Arrays, evidence: Any) -> tuple[Arrays, Arrays]:
        """Takes a step's evidence. Returns the `verdict` on a word that it ends, and the memory."""
        quiet, longest = self._limits
        top, best = (xp.max(x, axis=0, keepdims=True) for x in (evidence, memory["pooled"]))
        is_firing = top > _FIRING
        counts = is_firing & (memory["spent"] < 1)
        pooled = xp.where(best > 0, xp.maximum(memory["pooled"], evidence), evidence)
        pooled = xp.where(counts, pooled, memory["pooled"])
        since_firing = xp.where(is_firing, 0.0, xp.minimum(memory["since_firing"] + 1, quiet))
        since_peak = xp.minimum(memory["since_peak"] + 1, longest)
        since_peak = xp.where(counts & (top >= best), 0.0, since_peak)
        is_quiet, is_stuck = since_firing >= quiet, since_peak >= longest
        is_over = is_quiet | is_stuck
        return self.verdict(xp, xp.where(is_over, pooled, 0.0), since_peak), {
            "pooled": xp.where(is_over, 0.0, pooled),
            "since_firing": since_firing,
            "since_peak": since_peak,
            # A firing that goes on is still the same word.
            "spent": xp.where(is_quiet, 0.0, xp.where(is_stuck, 1.0, memory["spent"])),
        }

    def verdict(self, xp: Any, pooled: Any, since_peak: Any) -> Arrays:
        """A firing's class, probability and age; or -1, 0 and 0 for none, or an unknown word."""
        best = xp.max(pooled, axis=0, keepdims=True)
        # Keras's argmax, and even a minimum, need ops that some microcontrollers lack.
        from_end = xp.where(pooled >= best, np.arange(self.classes, 0, -1, dtype=np.float32), 0.0)
        index = self.classes - xp.max(from_end, axis=0, keepdims=True)
        is_command = (best > 0) & xp.not_equal(index, float(self.unknown))
        probability = xp.max(softmax(xp, pooled), axis=0, keepdims=True)
        return {
            "candidate": xp.where(is_command, index, -1.0),
            "probability": xp.where(is_command, probability, 0.0),
            "seconds_ago": xp.where(is_command, since_peak * self.step_seconds, 0.0),
        }

    def is_idle(self, memory: Arrays, evidence: np.ndarray) -> bool:
        """Whether Python may skip `follow`, as it can for most of a recording."""
        return memory["since_firing"][0] >= self._limits[0] and evidence.max() <= _FIRING

    @cached_property
    def _limits(self) -> list[float]:
        """The steps after which a firing is quiet, and stuck."""
        return [
            next(float(steps) for steps in count() if steps * self.step_seconds > seconds)
            for seconds in (_QUIET, _LONGEST)
        ]


def softmax(xp: Any, evidence: Any) -> Any:
    """Probabilities along the last axis. Running a file must not need SciPy."""
    powers = xp.exp(evidence - xp.max(evidence, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)
