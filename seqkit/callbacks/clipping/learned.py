"""Clipping to a limit that is learned from past norms."""

import dataclasses
import math
from typing import Any

import numpy as np

from seqkit.callbacks.clipping.base import Clipping, ClippingOptions
from seqkit.callbacks.clipping.fixed import shortened
from seqkit.callbacks.clipping.screen import Gradient, Verdict
from seqkit.kernels.backends.steps import Step, Tensor
from seqkit.options import option

# Marks a free place in the window. It sorts last, and unlike inf it can be written as JSON.
_FREE = float(np.finfo(np.float32).max)
_LEAST_SPREAD = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AutoClipOptions(ClippingOptions):
    percentile: float = option(10.0, "Of the past norms.", at_least=0, below=100)
    window: int = option(1000, "Norms to remember.", at_least=2, below=2**24)


class AutoClip(Clipping):
    """Clips the norm to a percentile of the norms so far (Seetharaman et al. 2020).

    As in the paper, these are the norms before clipping, this step's included. Only the last
    `window` of them are kept.

    >>> model.fit(x, y, callbacks=[AutoClip(10)])

    Args:
        percentile: From 0 to below 100, interpolated as by `numpy.percentile`.
        window: Norms to remember.
        patience: Skipped steps in a row after which to stop.
    """

    percentile: float
    window: int

    def __init__(self, percentile: float = 10.0, *, window: int = 1000, patience: int = 10) -> None:
        super().__init__(_AutoClipOptions(percentile=percentile, window=window, patience=patience))

    def _first_memory(self) -> np.ndarray:
        """How many norms are held; those norms by age; and the same by size."""
        return np.r_[0, np.full(2 * self.window, _FREE)]

    def _clip(self, step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
        maths, window, norm = step.maths, self.window, gradient.norm
        count = maths.minimum(memory[0] + 1, window)
        by_age, by_size = memory[1 : window + 1], memory[window + 1 :]
        # Dropping the oldest norm and inserting the newest are shifts, which cost less than a sort.
        kept = maths.where(by_size[:-1] < by_age[0], by_size[:-1], by_size[1:])
        kept = maths.concatenate([step.stack([0.0]), kept, step.stack([_FREE])])
        by_size = maths.minimum(kept[1:], maths.maximum(kept[:-1], norm))
        place = (count - 1) * (self.percentile / 100)
        low, high = step.pick(by_size, maths.floor(place)), step.pick(by_size, maths.ceil(place))
        limit = low + (high - low) * (place - maths.floor(place))
        memory = maths.concatenate([step.stack([count]), by_age[1:], step.stack([norm]), by_size])
        return shortened(step, gradient, limit, memory)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ZClipOptions(ClippingOptions):
    threshold: float = option(2.5, "The z-score above which a norm is a spike.", above=0)
    smoothing: float = option(0.97, "The share of the averages that is kept.", above=0, below=1)
    warmup: int = option(25, "Updates that are only measured.", at_least=2, below=2**24)


class ZClip(Clipping):
    """Clips only norms that stand out from the recent ones (Kumar et al. 2025).

        z = (|g| - mean) / std
        n = mean + std * threshold**2 / z   if z > threshold, else |g|
        g <- g * n / |g|
        mean <- smoothing * mean + (1 - smoothing) * n
        std**2 <- smoothing * std**2 + (1 - smoothing) * (n - mean)**2

    >>> model.fit(x, y, callbacks=[ZClip()])

    Args:
        threshold: The z-score above which a norm is a spike.
        smoothing: The share of the moving mean and variance that each update keeps.
        warmup: The first updates, which give the first mean and variance and are not clipped.
        patience: Skipped steps in a row after which to stop.
    """

    threshold: float
    smoothing: float
    warmup: int

    def __init__(
        self,
        threshold: float = 2.5,
        *,
        smoothing: float = 0.97,
        warmup: int = 25,
        patience: int = 10,
    ) -> None:
        super().__init__(
            _ZClipOptions(
                threshold=threshold, smoothing=smoothing, warmup=warmup, patience=patience
            )
        )

    def _first_memory(self) -> np.ndarray:
        """Updates of the warm-up so far, the mean and the variance."""
        return np.zeros(3)

    def _clip(self, step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
        select, norm = step.select, gradient.norm
        count, mean, variance = step.unstack(memory)
        warm = count >= self.warmup
        spread = step.maths.sqrt(variance)
        score = (norm - mean) / (spread + _LEAST_SPREAD)
        spike = warm & (score > self.threshold)
        limit = select(spike, mean + spread * self.threshold**2 / score, math.inf)
        seen = select(spike, limit, norm)
        count = select(warm, count, count + 1)
        # In the warm-up these are Welford's updates of the plain mean and variance.
        rate = select(warm, 1 - self.smoothing, 1 / count)
        new_mean = mean + rate * (seen - mean)
        variance += rate * ((seen - new_mean) * (seen - select(warm, new_mean, mean)) - variance)
        return shortened(step, gradient, limit, step.stack([count, new_mean, variance]))
