"""The layers and training steps that `Sentiment` is made of."""

import keras
import numpy as np
import pytest
from keras import ops
from sklearn.linear_model import LogisticRegression

from seqkit.errors import SeqkitError
from seqkit.layers import MaxPooling, NgramScores
from seqkit.templates.blank_weights import blank_weights
from seqkit.training import linear
from seqkit.training.embeddings import cooccurrence_vectors
from seqkit.training.keep_best import KeepBest


def test_pooling_ignores_junk_in_padding():
    values = -np.random.default_rng(0).random((3, 4, 5), np.float32)
    mask = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
    expected = [values[0, :2].max(0), values[1, 1::2].max(0), np.zeros(5)]
    for junk in (1e9, np.nan):
        inputs = np.where(mask[..., None], values, np.float32(junk))
        pooled = MaxPooling()(ops.array(inputs), mask=ops.array(mask))
        np.testing.assert_array_equal(ops.convert_to_numpy(pooled), expected)


def test_pooling_sends_the_gradient_to_the_largest_real_step():
    table = np.array([[9, 9], [1, 4], [3, 2], [0, 0]], np.float32)
    model = keras.Sequential([keras.layers.Embedding(4, 2, weights=[table], mask_zero=True)])
    model.add(MaxPooling())
    model.compile(keras.optimizers.SGD(1.0), lambda _, outputs: ops.sum(outputs, axis=1))
    model.train_on_batch(np.array([[1, 2, 3, 0]], np.int32), np.zeros((1, 2), np.float32))
    np.testing.assert_allclose(table - model.get_weights()[0], [[0, 0], [0, 1], [1, 0], [0, 0]])


def test_ngram_scores_match_unbounded_integers_wherever_the_padding_is():
    rng = np.random.default_rng(0)
    size, slots = 2**18, 2**20 - 1
    layer = NgramScores(size, slots, classes=3)
    layer.build(None)
    table, bias = (rng.standard_normal(weight.shape, np.float32) for weight in layer.weights)
    layer.set_weights([table, bias])
    tokens = rng.integers(size // 2, size, 9, np.int32)
    total = 0
    for a, b, c in zip(
        [0, 0, *tokens.tolist()], [0, *tokens.tolist()], tokens.tolist(), strict=False
    ):
        pair, triple = c * 1021 + b, c * 1021**2 + b * 1021 + a
        total += table[c] + table[size + pair % slots] + table[size + triple % slots]
    expected = [[0, *(total / 3 + bias)]] * 2 + [[0, *bias]]

    batch = np.stack([np.pad(tokens, (0, 4)), np.pad(tokens, (4, 0)), np.zeros(13, np.int32)])
    np.testing.assert_allclose(ops.convert_to_numpy(layer(batch)), expected, atol=1e-5)
    features = linear.ngram_features(layer, [tokens, tokens, tokens[:0]])
    np.testing.assert_allclose(linear.ngram_logits(layer, features), expected, atol=1e-5)


@pytest.mark.once
def test_ngrams_learn_word_order_for_many_classes():
    rng = np.random.default_rng(0)
    pairs = np.array([(a, b) for a in range(1, 8) for b in range(1, 8) if a != b], np.int32)
    targets = np.tile(np.arange(len(pairs)), 12)
    sequences = [np.r_[rng.integers(8, 50, 3, np.int32), pairs[target]] for target in targets]
    layer = NgramScores(50, linear.choose_slots(sequences, len(pairs)), len(pairs))
    layer.build(None)
    linear.fit_ngrams(layer, sequences[100:], targets[100:], [b"x"] * 50)
    logits = linear.ngram_logits(layer, linear.ngram_features(layer, sequences[:100]))
    # A model blind to order cannot pass one half.
    assert np.mean(logits.argmax(axis=1) == targets[:100]) > 0.75


@pytest.mark.once
def test_shares_match_logistic_regression_given_many_rows():
    rng = np.random.default_rng(0)
    margins = rng.standard_normal((2, 20_000))
    targets = (margins.T @ [1.5, 0.2] + rng.logistic(size=20_000) > 0).astype(int)
    shares = linear.fit_shares(np.stack([np.zeros_like(margins), margins], axis=-1), targets)
    [expected] = LogisticRegression(C=1e6, fit_intercept=False).fit(margins.T, targets).coef_
    np.testing.assert_allclose(shares, expected, atol=0.03)


@pytest.mark.once
def test_tokens_used_alike_start_alike():
    sequences = [np.array(s, np.int32) for s in ([3, 1, 4], [3, 2, 4], [6, 5, 7], [6, 8, 7])]
    vectors = cooccurrence_vectors(sequences * 5, vocabulary_size=10, size=12, seed=0)
    assert vectors[1] @ vectors[2] > 0.99 > 0.5 > vectors[1] @ vectors[5]
    assert not vectors[[0, 9]].any()


def count_steps(losses, **arguments):
    """Trains a weight that grows by 1 a step, 4 steps an epoch, against scripted losses."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.zeros((1, 1))])
    model.compile(keras.optimizers.SGD(1.0), lambda _, outputs: -outputs)
    validated = []

    def validate():
        validated.append(model.get_weights()[0].item())
        return {"loss": losses[len(validated) - 1]}

    ones, callbacks = np.ones((4, 1)), [KeepBest(validate, **arguments)]
    model.fit(ones, ones, batch_size=1, epochs=len(losses), verbose=0, callbacks=callbacks)
    return validated, model.get_weights()[0].item()


def test_early_stopping_keeps_the_best_weights():
    assert count_steps([3, 1, 2, 2, 0], patience=2) == ([4, 8, 12, 16], 8)
    assert count_steps([1, 2, 2, 0], patience=1, least_steps=16) == ([4, 8, 12, 16], 16)


def test_the_average_is_kept_and_training_goes_on_without_it():
    validated, kept = count_steps([3, 2, 1], patience=1, averaging=0.5)
    average, expected = 0, []
    for step in range(1, 13):
        average += max(1 / 2, 2 / (step + 1)) * (step - average)
        expected.append(average)
    assert [*validated, kept] == pytest.approx([*expected[3::4], average])


def test_divergence_is_an_error_unless_a_good_epoch_came_first():
    assert count_steps([1, np.nan, 0], patience=5) == ([4, 8], 4)
    with pytest.raises(SeqkitError, match="learning_rate"):
        count_steps([np.nan], patience=1)


def test_blank_weights_are_zeros_only_in_their_block():
    def kernel():
        layer = keras.layers.Dense(3, bias_initializer="ones")
        layer.build((None, 2))
        assert layer.bias.numpy().all()
        return layer.kernel.numpy()

    with blank_weights():
        # On TensorFlow nothing is compiled, and Keras initializes in its own way.
        assert not kernel().any() or keras.backend.backend() == "tensorflow"
    assert kernel().all()
