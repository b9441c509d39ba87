"""The four ways in which a recurrent layer regularizes any cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from seqkit.cells.base import Cell, Tensor
from seqkit.errors import InputError
from seqkit.kernels import engine
from seqkit.kernels.sweep import Tensors


class Noise(NamedTuple):
    """Rates, as described in `Recurrent`."""

    dropout: float
    recurrent_dropout: float
    weight_dropout: float
    #: One for each state, or none at all.
    zoneout: tuple[float, ...]

    @classmethod
    def checked(cls, cell: Cell, *rates: float, zoneout: float | Sequence[float]) -> Self:
        count = len(cell.state_size)
        each = tuple(zoneout) if isinstance(zoneout, Sequence) else (zoneout,) * count
        named = [*zip(cls._fields, rates, strict=False), *(("zoneout", rate) for rate in each)]
        for name, rate in named:
            if not 0 <= rate < 1:
                raise InputError(f"{name} must be at least 0 and less than 1, not {rate!r}.")
        if any(each) and not cell.takes_zoneout:
            name = type(cell).__name__
            raise InputError(f"{name} cannot take zoneout, because its states change together.")
        if any(each) and len(each) != count:
            raise InputError(f"zoneout must be one rate or {count}, not {zoneout!r}.")
        return cls._make([*rates, tuple(map(float, each)) if any(each) else ()])

    def require_fit(self, cell: Cell, features: int) -> None:
        """Refuse a built cell that cannot take these, before any training."""
        if self.recurrent_dropout:
            engine.noise_width(cell, features)
        if self.weight_dropout and "recurrent_kernel" not in cell.named_weights():
            name = type(cell).__name__
            raise InputError(f"{name} cannot take weight_dropout: it has no recurrent_kernel.")

    def apply(self, cell: Cell, given: Tensors, seed: Any) -> Tensors:
        """Draw the masks for one training batch."""
        (batch, steps, features), dtype = ops.shape(given.inputs), given.inputs.dtype

        def mask(rate: float, shape: Sequence[Any]) -> Tensor:
            return keras.random.dropout(ops.ones(shape, dtype), rate, seed=seed)

        if self.dropout:
            given = given._replace(scale=mask(self.dropout, (batch, features)))
        if self.recurrent_dropout:
            width = engine.noise_width(cell, features)
            given = given._replace(noise=mask(self.recurrent_dropout, (batch, width)))
        if self.weight_dropout:
            weights = dict(zip(cell.named_weights(), given.weights, strict=True))
            kernel = weights["recurrent_kernel"]
            weights["recurrent_kernel"] = kernel * mask(self.weight_dropout, kernel.shape)
            given = given._replace(weights=list(weights.values()))
        if self.zoneout:
            rates = np.repeat(self.zoneout, cell.state_size)
            draws = keras.random.uniform((batch, steps, len(rates)), dtype="float32", seed=seed)
            given = given._replace(keep=ops.cast(draws < ops.array(rates, "float32"), dtype))
        return given
