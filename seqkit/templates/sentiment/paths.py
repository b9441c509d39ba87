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

# Data whose rows repeat each other needs the tighter prior.
_PRIOR_VARIANCES = (1.5, 10.0)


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
        """Fits the linear path, if there is one, with the prior that validates best."""
        for layer in self._ngrams:
            features = linear.ngram_features(layer, self._validation.sequences)
            start, fits = layer.get_weights(), []
            for variance in _PRIOR_VARIANCES:
                layer.set_weights(start)
                linear.fit_ngrams(
                    layer, train.sequences, train.targets, tokenizer.vocabulary, variance
                )
                logits = linear.ngram_logits(layer, features)
                fits.append((self._score([logits])[1]["loss"], layer.get_weights(), logits))
            _, weights, logits = min(fits, key=lambda fit: fit[0])
            layer.set_weights(weights)
            self._fixed_logits.append(logits)

    def validate(self) -> dict[str, float]:
        """Sets the blend that suits the network as it stands, and scores the whole model."""
        sequences = self._validation.sequences
        recurrent = run_in_batches(self.network.predict_on_batch, sequences).astype(np.float32)
        if not np.isfinite(recurrent).all():
            return {"loss": np.nan}
        shares, scores = self._score([recurrent, *self._fixed_logits])
        self.blend.set_weights([shares])
        return scores

    def _score(self, paths: list[np.ndarray]) -> tuple[np.ndarray, dict[str, float]]:
        logits, targets = np.stack(paths), self._validation.targets
        shares = linear.fit_shares(logits, targets)
        probabilities = softmax(np.tensordot(shares, logits, 1), axis=1)
        scores = classification_metrics(targets, probabilities.argmax(axis=1))
        return shares, {"loss": cross_entropy(targets, probabilities), **scores}
