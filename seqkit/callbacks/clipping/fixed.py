"""Clipping to a limit that the user chooses."""

from typing import Any

from seqkit.callbacks.clipping.base import ClippingOptions, Limit, LimitedClipping
from seqkit.callbacks.clipping.screen import Gradient, Verdict
from seqkit.kernels.backends.steps import Step, Tensor


class ClipByNorm(LimitedClipping):
    """Shortens the whole gradient to a norm of at most `limit` (Pascanu et al. 2013).

        g <- g * min(1, limit / |g|)

    >>> model.fit(x, y, callbacks=[ClipByNorm(1.0)])

    Args:
        limit: A number, or a schedule over the optimizer's iterations. With `math.inf` the
            callback only logs, and skips steps that are not finite.
        patience: Skipped steps in a row after which to stop.
    """

    def __init__(self, limit: Limit, *, patience: int = 10) -> None:
        super().__init__(limit, ClippingOptions(patience=patience))

    def _clip(self, step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
        return shortened(step, gradient, limit, memory)


class ClipByValue(LimitedClipping):
    """Keeps each entry of the gradient between `-limit` and `limit`.

    >>> model.fit(x, y, callbacks=[ClipByValue(0.5)])

    Args:
        limit: A number, or a schedule over the optimizer's iterations.
        patience: Skipped steps in a row after which to stop.
    """

    def __init__(self, limit: Limit, *, patience: int = 10) -> None:
        super().__init__(limit, ClippingOptions(patience=patience))

    def _clip(self, step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
        values, clipped = step.clamp(gradient.values, limit)
        return Verdict(values, clipped, step.maths.minimum(gradient.norm, limit), memory)


def shortened(step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
    """The gradient with a norm of at most `limit`."""
    clipped = gradient.norm > limit
    values = step.rescale(gradient.values, step.select(clipped, limit / gradient.norm, 1.0))
    return Verdict(values, clipped, step.select(clipped, limit, gradient.norm), memory)
