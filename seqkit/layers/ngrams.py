"""A linear classifier over hashed n-grams of token ids."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from seqkit.errors import InputError

MAX_SLOTS = 2**20
_MULTIPLIER = 1021  # A prime so small that no hash overflows int32, which TFLite computes in.


@keras.saving.register_keras_serializable(package="seqkit")
class NgramScores(keras.layers.Layer):
    """Class logits from the n-grams of each row: the sum of their weights over sqrt(length).

    Maps int32 ids `(batch, steps)`, padded with 0 at either end, to `(batch, classes)`. The first
    class's logit is always zero, which for two classes halves the table.

    Args:
        vocabulary_size: The number of ids. Each has a row of its own.
        slots: The number of rows that longer n-grams are hashed into.
        classes: The number of logits.
        order: The longest n-gram.

    >>> NgramScores(100, 1000, classes=2)(ops.array([[5, 7, 0]])).shape
    (1, 2)
    """

    def __init__(
        self, vocabulary_size: int, slots: int, classes: int, order: int = 3, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not (0 < slots <= MAX_SLOTS and 0 < vocabulary_size <= MAX_SLOTS):
            raise InputError(
                f"vocabulary_size and slots must be from 1 to {MAX_SLOTS}; "
                f"got {vocabulary_size} and {slots}."
            )
        self.vocabulary_size, self.slots = vocabulary_size, slots
        self.classes, self.order = classes, order

    def build(self, input_shape: tuple) -> None:
        rows = self.vocabulary_size + (self.slots if self.order > 1 else 0)
        self.table = self.add_weight(
            shape=(rows, self.classes - 1), initializer="zeros", name="table"
        )
        self.bias = self.add_weight(shape=(self.classes - 1,), initializer="zeros", name="bias")

    def rows(self, shifted: Sequence[Any]) -> Iterator[Any]:
        """The table row of the n-gram that ends at each step, for each n up to `order`.

        `shifted[k]` holds the id `k` steps earlier, as a tensor or as a NumPy array.
        """
        hashed = shifted[0]
        yield hashed
        for earlier in shifted[1:]:
            hashed = (hashed * _MULTIPLIER + earlier) % self.slots
            yield hashed + self.vocabulary_size

    def call(self, tokens: Any) -> Any:
        tokens = ops.cast(tokens, "int32")
        shifted = [tokens]
        for _ in range(self.order - 1):
            shifted.append(ops.pad(shifted[-1], [[0, 0], [1, 0]])[:, :-1])
        real = ops.expand_dims(ops.cast(ops.not_equal(tokens, 0), self.compute_dtype), -1)
        weights = sum(ops.take(self.table, rows, axis=0) for rows in self.rows(shifted))
        scale = ops.rsqrt(ops.maximum(ops.sum(real, axis=1), 1.0))
        return ops.pad(ops.sum(weights * real, axis=1) * scale + self.bias, [[0, 0], [1, 0]])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.classes)

    def get_config(self) -> dict[str, Any]:
        names = ("vocabulary_size", "slots", "classes", "order")
        return super().get_config() | {name: getattr(self, name) for name in names}
