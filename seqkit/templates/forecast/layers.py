"""The forecast model's own layers, and its loss."""

from collections.abc import Sequence
from typing import Any

import keras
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
        parts = list(ops.unstack(inputs, axis=-1))
        for at in range(self.median + 1, len(parts)):
            parts[at] = parts[at - 1] + ops.softplus(parts[at])
        for at in reversed(range(self.median)):
            parts[at] = parts[at + 1] - ops.softplus(parts[at])
        return ops.stack(parts, axis=-1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"median": self.median}


@keras.saving.register_keras_serializable(package="seqkit")
class Calibration(keras.layers.Layer):
    """Moves the network's quantiles towards a linear forecast, and widens or narrows them.

    Its weights are fitted on held-out data: the linear forecast's `share` of the median, and the
    `stretch` of each quantile's distance from it. Each has an entry for a full history, and one
    for a history that is shorter than each of `SPANS` of the lookback.
    """

    SPANS = (0.9, 0.5, 0.25, 0.1, 0.03)

    def __init__(self, median: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.median = median

    def build(self, quantiles_shape: tuple) -> None:
        shape = (len(self.SPANS) + 1,)
        self.share = self.add_weight(shape, "zeros", trainable=False, name="share")
        self.stretch = self.add_weight(shape, "ones", trainable=False, name="stretch")

    def call(self, quantiles: Any, observed: Any, linear: Any = None) -> Any:
        lookback = observed.shape[1]
        spans = (lookback - ops.arange(lookback, dtype="float32")) / lookback
        span = ops.max(observed * spans, axis=1, keepdims=True)
        entry = ops.sum(ops.cast(span < ops.convert_to_tensor(self.SPANS), "int32"), axis=1)
        share, stretch = (ops.take(w, entry, axis=0)[:, None, None] for w in self.weights)
        middle = quantiles[:, :, self.median : self.median + 1]
        distances = stretch * (quantiles - middle)
        if linear is not None:
            middle = middle + share * (ops.expand_dims(linear, -1) - middle)
        return middle + distances

    def compute_output_shape(self, quantiles_shape: tuple) -> tuple:
        return quantiles_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"median": self.median}


@keras.saving.register_keras_serializable(package="seqkit")
class Pinball(keras.losses.Loss):
    """Twice the mean quantile loss at each step, which for the median is the absolute error."""

    def __init__(self, levels: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.levels = list(levels)

    def call(self, targets: Any, quantiles: Any) -> Any:
        misses = ops.expand_dims(targets, -1) - quantiles
        weighted = misses * ops.convert_to_tensor(self.levels, self.dtype)
        return 2 * ops.mean(weighted + ops.relu(-misses), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"levels": self.levels}
