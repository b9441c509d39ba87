"""The two paths of a sentiment model: how they are joined, and how much each one counts."""

import keras
import numpy as np
from scipy.special import softmax

from seqkit.data import TextClassification, Tokenizer
from seqkit.data.batching import run_in_batches
from seqkit.data.metrics import classification_metrics, cross_entropy
from seqkit.data.text_classification import Examples
from seqkit.layers import Blend, NgramScores
from seqkit.training import linear


def join_paths(
    network: keras.Model, preprocessor: TextClassification, train: Examples, order: int
) -> keras.Model:
    """A model from ids to probabilities: `network` and, unless `order` is 0, the n-gram path."""
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    logits = [network(tokens)]
    if order:
        classes = len(preprocessor.labels)
        slots = linear.choose_slots(train.sequences, classes)
        layer = NgramScores(len(preprocessor.tokenizer), slots, classes, order, name="ngrams")
        logits.append(layer(tokens))
    blended = Blend(name="blend")(logits)
    probabilities = keras.layers.Activation("softmax", dtype="float32", name="probabilities")
    return keras.Model(tokens, probabilities(blended), name="sentiment")


class Paths:
    """The parts of a model from `join_paths`, during one training.

    The paths train apart because, trained together, the one that memorizes first would leave the
    other nothing to learn from.
    """

    def __init__(self, model: keras.Model, validation: Examples) -> None:
        self.network = next(layer for layer in model.layers if isinstance(layer, keras.Model))
        self.blend = model.get_layer("blend")
        self._ngrams = [layer for layer in model.layers if isinstance(layer, NgramScores)]
        self._validation = validation
        self._fixed_logits: list[np.ndarray] = []

    def fit_ngrams(self, train: Examples, tokenizer: Tokenizer) -> None:
        """Fits the linear path, if there is one, and notes its validation logits."""
        for layer in self._ngrams:
            linear.fit_ngrams(layer, train.sequences, train.targets, tokenizer.vocabulary)
            features = linear.ngram_features(layer, self._validation.sequences)
            self._fixed_logits.append(linear.ngram_logits(layer, features))

    def validate(self) -> dict[str, float]:
        """Sets the blend that suits the network as it stands, and scores the whole model."""
        sequences, targets = self._validation.sequences, self._validation.targets
        recurrent = run_in_batches(self.network.predict_on_batch, sequences).astype(np.float32)
        if not np.isfinite(recurrent).all():
            return {"loss": np.nan}
        logits = np.stack([recurrent, *self._fixed_logits])
        shares = linear.fit_shares(logits, targets)
        self.blend.set_weights([shares])
        probabilities = softmax(np.tensordot(shares, logits, 1), axis=1)
        scores = classification_metrics(targets, probabilities.argmax(axis=1))
        return {"loss": cross_entropy(targets, probabilities), **scores}
