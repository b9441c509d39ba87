"""Feeds length buckets to `keras.Model.fit`."""

import keras
import numpy as np

from seqkit.data.batching import Buckets


class BucketDataset(keras.utils.PyDataset):
    """`Buckets` as a Keras dataset. Pass `shuffle=False` to `fit`: it shuffles itself."""

    def __init__(self, buckets: Buckets) -> None:
        super().__init__()
        self.buckets = buckets
        self._epoch = 0

    def __len__(self) -> int:
        return len(self.buckets)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        return self.buckets[index]

    def on_epoch_end(self) -> None:
        self._epoch += 1
        self.buckets.shuffle(self._epoch)
