"""Classifies texts."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data import TextClassification, Tokenizer
from seqkit.data.batching import Buckets, run_in_batches
from seqkit.data.metrics import classification_metrics, cross_entropy
from seqkit.data.splits import hold_out
from seqkit.data.text_classification import Examples
from seqkit.data.texts import TextReader
from seqkit.data.tokenizer import words
from seqkit.errors import InputError
from seqkit.templates.base import Sample, Template
from seqkit.templates.config import Config, option
from seqkit.templates.sentiment.sample import synthetic_reviews

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True, kw_only=True)
class SentimentConfig(Config):
    """The options of `Sentiment`."""

    text_column: str | None = option(None, "The column of texts, if its name is unusual.")
    label_column: str | None = option(None, "The column of labels, if its name is unusual.")
    vocabulary_size: int = option(16_000, "The most subwords to learn.", at_least=300, below=2**18)
    embedding_size: int = option(32, "Features for each subword.", at_least=1)
    units: int = option(64, "Units of the encoder in each direction.", at_least=1)
    dropout: float = option(0.3, "The share of features dropped.", at_least=0, below=1)
    batch_size: int | None = option(None, "Texts in a batch; by default 16 to 256.", at_least=1)
    buckets: int = option(4, "The most batch shapes, each compiled once.", at_least=1, below=65)


class Sentiment(Template):
    """Classifies texts of any language and length into two or more classes.

    >>> task = Sentiment().fit("train.csv")
    >>> task.predict(["Better than I feared."])
    """

    task = "sentiment"
    Config = SentimentConfig
    config: SentimentConfig

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_reviews()

    def probabilities(self, inputs: Any) -> np.ndarray:
        """An array `(inputs, classes)`, with the columns in the order of `labels`."""
        return self.preprocessor.probabilities(self.run, inputs)

    @property
    def labels(self) -> list[Any]:
        """The classes, sorted."""
        return self.preprocessor.labels

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[TextClassification, Examples, Examples]:
        config = self.config
        reader = TextReader(config.text_column, config.label_column)
        texts, labels = reader.labelled(*data)
        classes = sorted({str(label): label for label in labels}.values(), key=str)
        if preprocessor is None and len(classes) < 2:
            raise InputError(f"Every text has the label {classes[0]!r}. Give at least two classes.")
        if validation:
            held_out = reader.labelled(*validation)
        else:
            copies = [b" ".join(words(text)) for text in texts]
            held = hold_out(list(map(str, labels)), copies, config.validation_share, config.seed)
            held_out = list(compress(texts, held)), list(compress(labels, held))
            texts, labels = list(compress(texts, ~held)), list(compress(labels, ~held))
        if preprocessor is None:
            tokenizer = Tokenizer.learn(texts, config.vocabulary_size)
            preprocessor = TextClassification(tokenizer, classes, reader)
        return preprocessor, preprocessor.examples(texts, labels), preprocessor.examples(*held_out)

    def build_encoder(self) -> keras.Layer:
        """Maps `(batch, steps, features)` and a mask to a sequence, or to one vector a text."""
        from keras import layers

        return layers.Bidirectional(layers.LSTM(self.config.units, return_sequences=True))

    def build_model(self, train: Examples) -> keras.Model:
        import keras

        from seqkit.layers.pooling import MaxPooling

        tokens = keras.Input((None,), dtype="int32", name="tokens")
        x = keras.layers.Embedding(len(self.preprocessor.tokenizer), self.config.embedding_size)(
            tokens
        )
        mask = keras.ops.not_equal(tokens, 0)
        x = self.build_encoder()(x, mask=mask)
        if len(x.shape) == 3:
            x = MaxPooling()(x, mask=mask)
        return keras.Model(tokens, keras.layers.Dense(len(self.labels), activation="softmax")(x))

    def train(
        self, train: Examples, validation: Examples, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        import keras

        from seqkit.training.dataset import BucketDataset
        from seqkit.training.keep_best import KeepBest

        def validate() -> dict[str, float]:
            probabilities = run_in_batches(self.run, validation.sequences)
            scores = classification_metrics(validation.targets, probabilities.argmax(axis=1))
            return {"loss": cross_entropy(validation.targets, probabilities), **scores}

        config = self.config
        batch_size = config.batch_size or min(256, max(16, len(train) // 256))
        buckets = Buckets(train.sequences, train.targets, batch_size, config.buckets, config.seed)
        loss = keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
        self.model.compile(self.build_optimizer(), loss)
        return self.model.fit(
            BucketDataset(buckets),
            epochs=config.epochs,
            shuffle=False,
            verbose=0,
            callbacks=[KeepBest(validate, config.patience, config.averaging), *callbacks],
        ).history
