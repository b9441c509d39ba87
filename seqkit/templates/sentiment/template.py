"""Classifies texts with a recurrent network and a linear n-gram model side by side."""

from __future__ import annotations

import random
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data import TextClassification, Tokenizer
from seqkit.data.labels import Label, find_classes, label_key
from seqkit.data.notices import warn
from seqkit.data.splits import hold_out
from seqkit.data.text_classification import Examples
from seqkit.data.texts import Labelled, LabelledTextOptions, TextReader
from seqkit.data.tokenizer import words
from seqkit.options import option
from seqkit.templates.base import Sample, Template, require_plain
from seqkit.templates.config import Config
from seqkit.templates.sentiment.sample import synthetic_reviews

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Signature

_MAX_HELD_OUT = 10_000
# The texts on which an export is scored, and the characters on which it is calibrated.
_SCORED, _CALIBRATED = 2_000, 50_000
# Long enough that the first, noisy updates do not wipe the starting vectors out.
_EMBEDDING_NORM = 3.0
# The network needs about this long before it adds anything to the n-gram path.
_LEAST_STEPS = 1_000


@dataclass(frozen=True, kw_only=True)
class SentimentConfig(LabelledTextOptions, Config):
    """The options of `Sentiment`."""

    vocabulary_size: int = option(6_000, "The most subwords to learn.", at_least=300, below=2**18)
    embedding_size: int = option(48, "Features for each subword.", at_least=1)
    units: int = option(64, "Units of the encoder in each direction.", at_least=1)
    dropout: float = option(0.3, "The share of features dropped in training.", at_least=0, below=1)
    token_dropout: float = option(
        0.2, "The share of tokens blanked in training.", at_least=0, below=1
    )
    ngrams: int = option(
        3, "The linear path's longest n-gram; 0 for no such path.", at_least=0, below=7
    )
    batch_size: int | None = option(
        None, "Texts in a batch. By default 16 to 256, by the data's size.", at_least=1
    )
    buckets: int = option(4, "The most batch shapes, each compiled once.", at_least=1, below=65)


class Sentiment(Template):
    """Classifies texts of any language and length into two or more classes.

    `model` maps subword ids `(batch, steps)`, padded with 0, to class probabilities. It blends
    the logits of a recurrent network and of a linear model over n-grams, which train apart.

    >>> task = Sentiment().fit("train.csv")
    >>> task.predict(["Better than I feared."])
    """

    task = "sentiment"
    Config = SentimentConfig
    config: SentimentConfig
    layer_modules = ("seqkit.templates.sentiment.padding",)
    not_streaming = "it reads a whole text, in both directions, and pools over it"

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_reviews()

    @property
    def labels(self) -> list[Label]:
        """The classes, sorted."""
        return self.preprocessor.labels

    def probabilities(self, inputs: Any) -> np.ndarray:
        """An array `(inputs, classes)`, with the columns in the order of `labels`."""
        return self.preprocessor.probabilities(self.run, inputs)

    def build_tokenizer(self, texts: list[str]) -> Tokenizer:
        """The tokenizer, given the training texts."""
        return Tokenizer.learn(texts, self.config.vocabulary_size)

    def build_embedding(self, train: Examples) -> keras.Layer:
        """Maps ids to `(batch, steps, features)` and masks id 0."""
        import keras

        from seqkit.training.embeddings import cooccurrence_vectors

        shape = len(self.preprocessor.tokenizer), self.config.embedding_size
        layer = keras.layers.Embedding(*shape, mask_zero=True)
        layer.build()
        # Tokens used alike start alike, so a rare one borrows from its frequent synonyms.
        vectors = cooccurrence_vectors(train.sequences, *shape, seed=self.config.seed)
        layer.set_weights([layer.get_weights()[0] + _EMBEDDING_NORM * vectors])
        return layer

    def build_encoder(self) -> keras.Layer:
        """Maps the masked embeddings to a sequence, which is then pooled, or to one vector."""
        from seqkit.layers import LSTM, Bidirectional

        config = self.config
        return Bidirectional(LSTM(config.units, dropout=config.dropout, return_sequences=True))

    def build_head(self) -> keras.Layer:
        """Maps one vector for each text to the logits of `labels`."""
        import keras

        return keras.layers.Dense(len(self.labels))

    def build_network(self, train: Examples) -> keras.Model:
        """Maps ids `(batch, steps)` to the logits of `labels`."""
        import keras

        from seqkit.layers import Bidirectional, MaxPooling, Recurrent
        from seqkit.templates.sentiment.padding import ZeroPadded

        tokens = keras.Input((None,), dtype="int32")
        x = self.build_embedding(train)(tokens)
        x = keras.layers.Dropout(self.config.token_dropout, noise_shape=(None, None, 1))(x)
        encoder = self.build_encoder()
        # Recurrent layers skip padded steps. Others, such as a convolution, may read them.
        if not isinstance(encoder, Recurrent | Bidirectional):
            x = ZeroPadded()(x)
        x = encoder(x)
        if len(x.shape) == 3:
            # From the ids, since the encoder may hold layers that lose the mask.
            x = MaxPooling()(x, mask=keras.ops.not_equal(tokens, 0))
        # Without a seed of its own, plain dropout on torch draws from the global generator.
        x = keras.layers.Dropout(self.config.dropout, seed=self.config.seed)(x)
        return keras.Model(tokens, self.build_head()(x), name="recurrent")

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[TextClassification, Examples, Examples]:
        reader = TextReader.of(self.config)
        train = reader.labelled(*data)
        classes = preprocessor.labels if preprocessor else find_classes(train[1])
        train, held_out = (
            (train, reader.labelled(*validation)) if validation else self._split(*train)
        )
        if preprocessor is None:
            tokenizer = require_plain("build_tokenizer", self.build_tokenizer(train[0]), Tokenizer)
            preprocessor = TextClassification(tokenizer, classes, reader.for_files())
        return preprocessor, preprocessor.examples(*train), preprocessor.examples(*held_out)

    def assemble(self, network: keras.Model, train: Examples) -> keras.Model:
        from seqkit.templates.sentiment.paths import join_paths

        return join_paths(network, self.preprocessor, train, self.config.ngrams)

    def train(
        self, train: Examples, validation: Examples, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        import keras

        from seqkit.data.batching import Buckets
        from seqkit.templates.sentiment.padding import warn_if_padding_counts
        from seqkit.templates.sentiment.paths import Paths
        from seqkit.training.dataset import fit_batches
        from seqkit.training.keep_best import KeepBest

        config = self.config
        paths = Paths(self.model, validation)
        paths.fit_ngrams(train, self.preprocessor.tokenizer)
        batch_size = config.batch_size or min(256, max(16, len(train) // 256))
        buckets = Buckets(train.sequences, train.targets, batch_size, config.buckets, config.seed)
        loss = keras.losses.SparseCategoricalCrossentropy(
            from_logits=True, reduction="mean_with_sample_weight"
        )
        paths.network.compile(self.build_optimizer(), loss)
        keep_best = KeepBest(
            paths.validate, config.patience, config.averaging, paths.blend.weights, _LEAST_STEPS
        )
        history = fit_batches(paths.network, buckets, config.epochs, [keep_best, *callbacks])
        warn_if_padding_counts(paths.network, train.sequences)
        return history

    def plots(self, validation: Examples) -> dict[str, Figure]:
        from seqkit.data.batching import run_in_batches
        from seqkit.data.confusion import draw
        from seqkit.data.metrics import confusion_matrix

        some = np.random.default_rng(0).permutation(len(validation))[:_SCORED]
        predicted = run_in_batches(self.run, [validation.sequences[at] for at in some])
        counts = confusion_matrix(validation.targets[some], predicted.argmax(1), len(self.labels))
        return {"confusion": draw(counts, self.labels)}

    def signatures(self) -> dict[str, Signature]:
        from seqkit.templates.sentiment.signatures import signatures

        return signatures(self.model, self.preprocessor.tokenizer)

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        from seqkit.export import Gauge

        task = self.preprocessor
        labelled = TextReader.of(self.config).labelled(*validation or data)
        pairs = list(zip(*(labelled if validation else self._split(*labelled)[1]), strict=True))
        pairs = random.Random(0).sample(pairs, min(len(pairs), _SCORED))
        texts = [text for text, _ in pairs]
        few = texts[: 1 + np.searchsorted(np.cumsum(list(map(len, texts))), _CALIBRATED)]
        return Gauge(
            lambda run: task.probabilities(run, few),
            lambda run: task.evaluate(run, pairs),
            ["accuracy"],
            count=len(pairs),
        )

    def _split(self, texts: list[str], labels: list[Label]) -> tuple[Labelled, Labelled]:
        copies = [b" ".join(words(text)) for text in texts]
        share = min(self.config.validation_share, _MAX_HELD_OUT / len(texts))
        held = hold_out(list(map(label_key, labels)), copies, share, self.config.seed)
        if not held.any():
            warn("Too few texts to hold any out: validating on all.")
            return (texts, labels), (texts, labels)
        return (
            (list(compress(texts, ~held)), list(compress(labels, ~held))),
            (list(compress(texts, held)), list(compress(labels, held))),
        )
