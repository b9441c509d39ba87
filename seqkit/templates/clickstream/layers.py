"""The layers around the encoder. Each takes a click as a row of the latest items, newest first."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Cell, Tensor
from seqkit.layers import full_precision
from seqkit.layers.tied import SampledTable

_NEVER = -1e9
# Added to a logit, this leaves no trace of it.
_BARRED = -1e30


@keras.saving.register_keras_serializable("seqkit")
class MeanCell(Cell):
    """A decaying sum, whose inputs are a term and then the share of the sum to keep."""

    def step(self, inputs: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        term, kept = ops.split(inputs, 2, axis=-1)
        total = kept * state[0] + term
        return total, [total]


@keras.saving.register_keras_serializable("seqkit")
class Revisits(keras.Layer):
    """Logits for the next click: one for a new item, then one for a return to each recent click.

    They depend on the visit so far, on how long ago and how often the item was clicked, and on a
    short vector. Items 1 to `items` each have their own, and all others share one.
    """

    def __init__(self, items: int, memory: int, size: int = 16, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.items, self.memory, self.size = items, memory, size
        self.keys = self.add_weight(name="keys", shape=(items + 1, size), initializer="zeros")
        self.dense = keras.layers.Dense(memory + 2 + size, dtype=self.dtype_policy)

    def build(self, summary_shape: Sequence[Any], recent_shape: Sequence[Any]) -> None:
        self.dense.build(summary_shape)

    def call(self, summary: Tensor, recent: Tensor) -> Tensor:
        edges = [1, 2, 2 + self.memory]
        new, by_count, by_age, query = ops.split(self.dense(summary), edges, axis=-1)
        counts = ops.sum(ops.cast(_alike(recent), self.compute_dtype), axis=-1)
        keys = ops.take(self.keys, ops.where(recent <= self.items, recent, 0), axis=0)
        own = ops.sum(keys * ops.expand_dims(query, -2), axis=-1)
        return ops.concatenate([new, by_age + by_count * ops.log(counts) + own], axis=-1)

    def compute_output_shape(self, summary_shape: Any, recent_shape: Any) -> tuple[Any, ...]:
        return (*summary_shape[:-1], self.memory + 1)

    def get_config(self) -> dict[str, Any]:
        names = ("items", "memory", "size")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("seqkit")
class Items(SampledTable):
    """Unit vectors that read items, and score them by their cosine with a query.

        vectors = layer(ids)
        probabilities = layer(features, recent)
        losses = layer(features, recent, targets)      # with a last axis of 1

    `features` is the query and then the logits of `Revisits`, whose softmax shares the probability
    out between the recent clicks and all other items (Ren et al. 2019, RepeatNet). The query shares
    out the second part. In training it meets only the target and `samples` shared negatives.

    Args:
        *args: The numbers of items, of their features and of `samples`, which is None for all.
        sharpness: Multiplies the cosines.
        bpr_max: None for a sampled softmax. Otherwise BPR-max, with this score regularization.

    Attributes:
        is_constant: Set for an export. The whole table is then normalized before either use, so
            that the converter works that out, and the file holds one table of unit vectors.
    """

    def __init__(
        self, *args: Any, sharpness: float, bpr_max: float | None = None, **kwargs: Any
    ) -> None:
        kwargs["dtype"] = "float32"  # Half precision holds neither the masks nor small chances.
        super().__init__(*args, **kwargs)
        self.sharpness, self.bpr_max, self.is_constant = sharpness, bpr_max, False
        if bpr_max is not None:
            self.calibration = self.add_weight(name="calibration", shape=(2,), initializer="zeros")

    def call(
        self, inputs: Tensor, recent: Tensor = None, targets: Tensor = None, training: bool = False
    ) -> Tensor:
        if recent is None and self.is_constant:
            return ops.take(unit(self.embeddings), inputs, axis=0)
        if recent is None:
            return unit(ops.take(self.embeddings, inputs, axis=0))
        features = ops.reshape(inputs, (-1, inputs.shape[-1]))
        rows = ops.reshape(recent, (-1, recent.shape[-1]))
        new, returns = features[:, self.size : self.size + 1], features[:, self.size + 1 :]
        choice = ops.log_softmax(ops.concatenate([new, ops.where(rows > 0, returns, _NEVER)], 1))
        if targets is None:
            values = self._probabilities(features, choice, rows)
        else:
            query, wanted = self.sharpness * features[:, : self.size], ops.reshape(targets, (-1, 1))
            values = self._target_losses(query, choice, rows, wanted, training)
        return ops.reshape(values, (*ops.shape(recent)[:-1], values.shape[-1]))

    def _probabilities(self, features: Tensor, choice: Tensor, recent: Tensor) -> Tensor:
        # Cut last, or the converter would fold the factors into a second copy of the table.
        table, query = self.embeddings, self._scaled(self.sharpness * features)[:, : self.size]
        if self.is_constant:
            scores = ops.matmul(query, ops.transpose(unit(table)))
        else:
            scores = ops.matmul(query, ops.transpose(table)) * _shrink(table)[:, 0]
        logits = scores + self._logits(self.bias, self.chances)
        with full_precision():
            # Each recent item is barred once. Padding comes behind even those, which may be all.
            firsts = ops.argmax(ops.cast(_alike(recent), "int32"), axis=2)
            once = ops.cast(
                ops.equal(firsts, ops.arange(recent.shape[1], dtype="int32")), "float32"
            )
            places = ops.pad(recent, [[0, 0], [1, 0]])
            bars = _BARRED * ops.pad(once, [[0, 0], [1, 0]], constant_values=2.0)
            others = ops.softmax(logits + _spread(places, bars, self.tokens))
            shares = ops.exp(choice)
            return others * shares[:, :1] + _spread(recent, shares[:, 1:], self.tokens)

    def _target_losses(
        self, query: Tensor, choice: Tensor, recent: Tensor, wanted: Tensor, training: bool
    ) -> Tensor:
        sampled = training and self._samples_few
        drawn = self.draw() if sampled else ops.arange(self.tokens, dtype="int32")
        count = self.samples if sampled else self.tokens
        # One lookup, since each costs a pass over the table's gradient.
        both = ops.concatenate([drawn, wanted[:, 0]])
        vectors, bias = unit(ops.take(self.embeddings, both, axis=0)), ops.take(self.bias, both)
        right = ops.sum(query * vectors[count:], axis=1) + bias[count:]
        others = ops.matmul(query, ops.transpose(vectors[:count])) + bias[:count]
        # The target, the recent items and padding are no negatives.
        barred = _among(drawn, ops.concatenate([wanted, recent, ops.zeros_like(wanted)], axis=1))

        ranking = 0.0
        if self.bpr_max is not None:
            ranking = bpr_max(right, others, barred, self.bpr_max) if training else 0.0
            right, others = ops.stop_gradient(right), ops.stop_gradient(others)
        chances = ops.take(self.chances, both)
        right, others = self._logits(right, chances[count:]), self._logits(others, chances[:count])
        others -= ops.log(chances[:count]) if sampled else 0.0
        ranking += ops.softplus(ops.logsumexp(others + barred, axis=1) - right)

        again = ops.equal(recent, wanted)
        returning = -ops.logsumexp(ops.where(again, choice[:, 1:], _NEVER), axis=1)
        return ops.where(ops.any(again, axis=1), returning, ranking - choice[:, 0])[:, None]

    def _logits(self, scores: Tensor, chances: Tensor) -> Tensor:
        """BPR-max only orders the items, so two more weights make logits of its scores."""
        if self.bpr_max is None:
            return scores
        return self._scaled(scores) + self.calibration[1] * ops.log(chances)

    def _scaled(self, scores: Tensor) -> Tensor:
        return scores if self.bpr_max is None else ops.exp(self.calibration[0]) * scores

    def compute_output_spec(
        self, inputs: Any, recent: Any = None, targets: Any = None, training: bool = False
    ) -> keras.KerasTensor:
        if recent is None:
            return keras.KerasTensor((*inputs.shape, self.size))
        return keras.KerasTensor((*inputs.shape[:-1], self.tokens if targets is None else 1))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sharpness": self.sharpness, "bpr_max": self.bpr_max}


def reading_half(model: keras.Model) -> keras.Model:
    """A clickstream's model up to the features, which its layer "items" scores."""
    return keras.Model(model.input, model.get_layer("features").output)


def bpr_max(right: Tensor, others: Tensor, barred: Tensor, regularization: float) -> Tensor:
    """BPR-max (Hidasi and Karatzoglou 2018), where s is the softmax of the negatives' scores r:

        -log sum_j s_j sigmoid(right - r_j) + regularization sum_j s_j r_j^2

    `barred` is far below zero at the scores that are no negatives, and zero elsewhere.
    """
    # In logarithms, since the sum underflows when the target is far behind.
    shares = ops.log_softmax(others + barred)
    ranking = -ops.logsumexp(shares - ops.softplus(others - right[:, None]), axis=1)
    return ranking + regularization * ops.sum(ops.exp(shares) * ops.square(others), axis=1)


def unit(vectors: Tensor) -> Tensor:
    return vectors * _shrink(vectors)


def _shrink(vectors: Tensor) -> Tensor:
    return ops.rsqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-8)


def _alike(recent: Tensor) -> Tensor:
    return ops.equal(ops.expand_dims(recent, -1), ops.expand_dims(recent, -2))


def _among(drawn: Tensor, ids: Tensor) -> Tensor:
    """For each row of `ids`, a value for each drawn id: far below zero if the row has it."""
    count = drawn.shape[0]
    places = ops.cast(ops.searchsorted(drawn, ops.reshape(ids, (-1,))), "int32")
    places = ops.reshape(ops.minimum(places, count - 1), ops.shape(ids))
    found = ops.cast(ops.equal(ops.take(drawn, places), ids), "float32")
    return _spread(places, _NEVER * found, count)


def _spread(places: Tensor, values: Tensor, width: int) -> Tensor:
    """Rows of `width` zeros, with each row's `values` added at its `places`."""
    count = ops.shape(places)[0]
    rows = ops.arange(count, dtype="int32")[:, None] + ops.zeros_like(places)
    indices = ops.reshape(ops.stack([rows, places], axis=-1), (-1, 2))
    return ops.scatter(indices, ops.reshape(values, (-1,)), (count, width))
