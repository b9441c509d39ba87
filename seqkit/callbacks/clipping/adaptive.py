"""Clipping each unit's gradient against the size of its weights."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from seqkit.callbacks.clipping.base import ClippingOptions, Limit, LimitedClipping
from seqkit.callbacks.clipping.screen import Gradient, Verdict
from seqkit.errors import InputError
from seqkit.kernels.backends.steps import Step, Tensor
from seqkit.options import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AdaptiveOptions(ClippingOptions):
    epsilon: float = option(1e-3, "The least norm that a unit's weights count as.", above=0)


class AdaptiveClip(LimitedClipping):
    """Bounds each unit's gradient by a share of its weights' norm (Brock et al. 2021).

        g_i <- g_i * min(1, limit * max(|w_i|, epsilon) / |g_i|)

    A unit is what feeds one output of a kernel, one row of an embedding table, or a whole vector
    such as a bias.

    >>> model.fit(x, y, callbacks=[AdaptiveClip(0.01, exclude=[model.layers[-1]])])

    Args:
        limit: A number, or a schedule over the optimizer's iterations.
        epsilon: The least norm that a unit's weights count as, so that zeros can still learn.
        exclude: Layers or variables to leave unclipped. The paper leaves out the last layer.
        patience: Skipped steps in a row after which to stop.
    """

    epsilon: float

    def __init__(
        self,
        limit: Limit = 0.01,
        *,
        epsilon: float = 1e-3,
        exclude: Iterable[keras.Layer | keras.Variable] = (),
        patience: int = 10,
    ) -> None:
        super().__init__(limit, _AdaptiveOptions(epsilon=epsilon, patience=patience))
        self._exclude = keras.tree.flatten(exclude)
        if not all(isinstance(item, keras.Layer | keras.Variable) for item in self._exclude):
            raise InputError(f"exclude must hold layers or variables; got {exclude!r}.")

    def _clip(self, step: Step, gradient: Gradient, limit: Any, memory: Tensor) -> Verdict:
        excluded = {id(v) for item in self._exclude for v in getattr(item, "weights", [item])}
        chosen = [i for i, v in enumerate(gradient.variables) if id(v) not in excluded]
        if not chosen:
            raise InputError("exclude leaves nothing to clip. To only log, use ClipByNorm(inf).")
        values, weights, axes = [], [], []
        for i in chosen:
            variable, rows = gradient.variables[i], gradient.rows[i]
            over, value, weight = _within_unit(variable), gradient.values[i], variable.value
            # The rows that a sparse gradient lacks matter only to units that span the rows.
            if rows is not None and 0 not in over:
                weight = ops.take(weight, rows, axis=0)
            values.append(value)
            weights.append(step.widen(weight))
            axes.append(over)
        allowed = limit * step.maths.maximum(step.unit_norms(weights, axes), self.epsilon)
        norms = step.unit_norms(values, axes)
        over_limit = norms > allowed
        factors = step.maths.where(over_limit, allowed / norms, 1.0)
        clipped = dict(zip(chosen, step.scale_units(values, axes, factors), strict=True))
        values = [clipped.get(i, value) for i, value in enumerate(gradient.values)]
        return Verdict(values, step.maths.any(over_limit), gradient.norm, memory)


def _within_unit(variable: keras.Variable) -> tuple[int, ...]:
    """The axes along which a variable's entries belong to one unit."""
    rank = len(variable.shape)
    if rank == 2 and variable.name == "embeddings":
        return (1,)
    # A bias is one unit even if it has two rows, as in a GRU.
    return tuple(range(rank if rank < 2 or variable.name == "bias" else rank - 1))
