"""The forecast model's own layers, and its loss."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable(package="seqkit")
class Queries(keras.layers.Layer):
    """What the decoder reads: a vector for each future segment, plus one for the variable."""

    def __init__(self, segments: int, variables: int, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.segments, self.count, self.units = segments, variables, units

    def build(self, input_shape: tuple) -> None:
        self.by_segment, self.by_variable = (
            self.add_weight(
                (rows, self.units), keras.initializers.RandomNormal(stddev=0.7), name=name
            )
            for name, rows in (("by_segment", self.segments), ("by_variable", self.count))
        )

    def call(self, variable: Any) -> Any:
        return ops.take(self.by_variable, variable, axis=0) + self.by_segment

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.segments, self.units

    def get_config(self) -> dict[str, Any]:
        sizes = {"segments": self.segments, "variables": self.count, "units": self.units}
        return super().get_config() | sizes


@keras.saving.register_keras_serializable(package="seqkit")
class Quantiles(keras.layers.Layer):
    """Makes `(batch, steps, levels)` into quantiles that cannot cross.

    The entry at `median` is kept. Each other one becomes a positive distance from its neighbour.
    """

    def __init__(self, median: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.median = median

    def call(self, inputs: Any) -> Any:
        parts, gaps = ops.unstack(inputs, axis=-1), ops.unstack(ops.softplus(inputs), axis=-1)
        for at in range(self.median + 1, len(parts)):
            parts[at] = parts[at - 1] + gaps[at]
        for at in reversed(range(self.median)):
            parts[at] = parts[at + 1] - gaps[at]
        return ops.stack(parts, axis=-1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"median": self.median}


@keras.saving.register_keras_serializable(package="seqkit")
class Calibration(keras.layers.Layer):
    """Moves the network's quantiles towards a linear forecast, and widens or narrows them.

    Its two weights are fitted on held-out data: the linear forecast's `share` of the median, and
    the `stretch` of each quantile's distance from it.
    """

    def __init__(self, median: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.median = median

    def build(self, quantiles_shape: tuple) -> None:
        self.share = self.add_weight((), "zeros", trainable=False, name="share")
        self.stretch = self.add_weight((), "ones", trainable=False, name="stretch")

    def call(self, quantiles: Any, linear: Any = None) -> Any:
        middle = quantiles[:, :, self.median : self.median + 1]
        distances = self.stretch * (quantiles - middle)
        if linear is not None:
            middle = middle + self.share * (ops.expand_dims(linear, -1) - middle)
        return middle + distances

    def compute_output_shape(self, quantiles_shape: tuple) -> tuple:
        return quantiles_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"median": self.median}


def pinball_loss(levels: Sequence[float]) -> Callable[[Any, Any], Any]:
    """Twice the mean quantile loss at each step, which for the median is the absolute error."""
    doubled = 2 * np.array(levels, "float32")

    def pinball(targets: Any, quantiles: Any) -> Any:
        misses = ops.expand_dims(targets, -1) - quantiles
        return ops.mean(
            ops.maximum(ops.multiply(misses, doubled), ops.multiply(misses, doubled - 2)), axis=-1
        )

    return pinball
