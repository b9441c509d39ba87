"""One table of vectors for reading tokens and for predicting them."""

from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.cells.base import Tensor, positive_integer
from seqkit.kernels import backends

# Rare tokens are drawn more often than they occur, which lowers the estimate's variance.
_FLATTENING = 0.75


class SampledTable(keras.Layer):
    """A vector and a bias for each token, and a way to draw `samples` tokens to score."""

    def __init__(
        self, tokens: int, size: int, samples: int | None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tokens, self.size = positive_integer("tokens", tokens), positive_integer("size", size)
        self.samples, self.seed = samples, seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        small = keras.initializers.RandomUniform(-0.03, 0.03, seed=seed)
        self.embeddings = self.add_weight(
            name="embeddings", shape=(tokens, size), initializer=small
        )
        self.bias = self.add_weight(name="bias", shape=(tokens,), initializer="zeros")
        self.chances = self.add_weight(
            name="chances",
            shape=(tokens,),
            initializer=keras.initializers.Constant(min(1.0, (samples or tokens) / tokens)),
            trainable=False,
            autocast=False,
        )
        self.built = True

    def adapt(self, counts: np.ndarray) -> None:
        """Begins by predicting each token's frequency, and draws frequent tokens more often."""
        counts = counts + 0.5
        self.bias.assign(np.log(counts / counts.sum()))
        if self._samples_few:
            self.chances.assign(_chances(counts**_FLATTENING, self.samples or 0))

    @property
    def _samples_few(self) -> bool:
        return self.samples is not None and 2 * self.samples <= self.tokens

    def draw(self) -> Tensor:
        """`samples` ids in ascending order. Each is among them with its own chance."""
        # Systematic sampling: evenly spaced points along the chances, laid end to end.
        start = keras.random.uniform((), dtype="float32", seed=self.seed_generator)
        points = ops.arange(self.samples, dtype="float32") + start
        drawn = ops.searchsorted(ops.cumsum(self.chances), points, side="right")
        return ops.minimum(ops.cast(drawn, "int32"), self.tokens - 1)

    def get_config(self) -> dict[str, Any]:
        names = ("tokens", "size", "samples", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("seqkit")
class TiedEmbedding(SampledTable):
    """An embedding that is also the softmax's matrix (Press and Wolf 2017).

        vectors = layer(ids)
        logits = layer(features, reverse=True)
        losses = layer(features, targets=ids)      # cross-entropy, with a last axis of 1

    In training, the cross-entropy of a large vocabulary scores only the targets and `samples`
    tokens that they share. Each counts by the inverse of its chance to be drawn, so the softmax's
    denominator has no bias. Out of training it is exact.

    Args:
        tokens, size: The shape of the table.
        samples: None for the whole softmax in training too.
        scale: Multiplies the vectors that are read, and not the logits.
        smoothing: The share of each target that training spreads over all tokens.
    """

    def __init__(
        self,
        tokens: int,
        size: int,
        samples: int | None = None,
        scale: float = 1.0,
        seed: int | None = None,
        smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(tokens, size, samples, seed, **kwargs)
        self.scale, self.smoothing = scale, smoothing

    def call(
        self, inputs: Tensor, targets: Tensor = None, reverse: bool = False, training: bool = False
    ) -> Tensor:
        if targets is None and not reverse:
            return ops.take(self.embeddings, ops.cast(inputs, "int32"), axis=0) * self.scale
        if targets is None:
            return _logits(inputs, self.embeddings, self.bias)
        features = ops.reshape(inputs, (-1, self.size))
        wanted = ops.reshape(ops.cast(targets, "int32"), (-1,))
        if training and self._samples_few:
            losses, right = self._sampled(features, wanted)
        else:
            logits = _logits(features, self.embeddings, self.bias)
            losses = ops.sparse_categorical_crossentropy(wanted, logits, from_logits=True)
            right = ops.take_along_axis(logits, wanted[:, None], axis=1)[:, 0]
        if training and self.smoothing:
            # The mean of all logits is the logit of the mean vector, so no token need be scored.
            mean = ops.mean(self.embeddings, axis=0, keepdims=True)
            losses += self.smoothing * (right - _logits(features, mean, ops.mean(self.bias))[:, 0])
        return ops.reshape(losses, (*ops.shape(targets), 1))

    def _sampled(self, features: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The losses, and the targets' logits."""
        drawn = self.draw()
        # One lookup, since each costs a pass over the table's gradient.
        both = ops.concatenate([drawn, wanted])
        rows, bias = ops.take(self.embeddings, both, axis=0), ops.take(self.bias, both)
        bias, count = ops.cast(bias, "float32"), self.samples
        right = ops.cast(ops.sum(features * rows[count:], axis=1), "float32") + bias[count:]
        others = _logits(
            features, rows[:count], bias[:count] - ops.log(ops.take(self.chances, drawn))
        )
        others = ops.where(ops.equal(drawn, wanted[:, None]), -1e9, others)
        return ops.softplus(ops.logsumexp(others, axis=1) - right), right

    def compute_output_spec(
        self, inputs: Any, targets: Any = None, reverse: bool = False, training: bool = False
    ) -> keras.KerasTensor:
        if targets is None and not reverse:
            return keras.KerasTensor((*inputs.shape, self.size), self.compute_dtype)
        return keras.KerasTensor((*inputs.shape[:-1], self.tokens if targets is None else 1))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"scale": self.scale, "smoothing": self.smoothing}


def tied_embedding(model: keras.Model) -> TiedEmbedding:
    """The one among a model's own layers."""
    (embedding,) = (layer for layer in model.layers if isinstance(layer, TiedEmbedding))
    return embedding


@keras.saving.register_keras_serializable("seqkit")
def given_loss(targets: Tensor, losses: Tensor) -> Tensor:
    """The Keras loss for a model whose output is its loss."""
    return losses[..., 0]


def _logits(features: Tensor, rows: Tensor, bias: Tensor) -> Tensor:
    products = backends.current().product(features, ops.transpose(rows))
    return ops.cast(products, "float32") + ops.cast(bias, "float32")


def _chances(weights: np.ndarray, total: int) -> np.ndarray:
    """Chances that add up to `total`: in proportion to `weights`, but none above 1."""
    ranked = np.sort(weights)[::-1]
    # The factor for the rest, if the first so many are certain.
    factors = (total - np.arange(total)) / np.cumsum(ranked[::-1])[::-1][:total]
    return np.minimum(1, weights * factors[np.argmax(factors * ranked[:total] <= 1)])
