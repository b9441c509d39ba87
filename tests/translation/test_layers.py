"""The layers that translation adds, against NumPy and Keras."""

import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import log_softmax, softmax

from seqkit.layers import Attention, StepDropout, TiedEmbedding
from seqkit.layers.dense import Dense
from seqkit.testing.cells import results_and_gradients


def test_attention_by_hand_and_for_beams():
    rng = np.random.default_rng(0)
    queries, keys, values = (rng.normal(size=(2, n, 6)).astype("float32") for n in (3, 5, 5))
    allowed = rng.random((2, 3, 5)) < 0.6
    allowed[..., 0] = True
    heads = [
        softmax(np.where(allowed, queries[..., h] @ keys[..., h].mT / 3**0.5, -np.inf), axis=-1)
        for h in (slice(3), slice(3, 6))
    ]
    expected = np.concatenate([heads[0] @ values[..., :3], heads[1] @ values[..., 3:]], axis=-1)
    for shape in (2, 3, 6), (6, 1, 6):
        context, weights = Attention(2)(queries.reshape(shape), keys, values, allowed)
        np.testing.assert_allclose(
            ops.convert_to_numpy(context), expected.reshape(shape), atol=1e-5
        )
        np.testing.assert_allclose(ops.convert_to_numpy(weights), np.mean(heads, 0), atol=1e-5)


@pytest.mark.parametrize("shape", [(7, 5), (2, 3, 5), (1, 5)])
def test_dense_has_the_results_and_gradients_of_keras_s(shape):
    inputs, found = np.random.default_rng(0).normal(size=shape).astype("float32"), []
    for kind in Dense, keras.layers.Dense:
        layer = kind(4, "tanh", kernel_initializer=keras.initializers.HeNormal(seed=0))
        layer.build(shape)
        # The sum hands back a broadcast gradient.
        found.append(
            results_and_gradients(layer, lambda x, f=layer: [f(x), ops.sum(f(x))], [inputs])
        )
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_step_dropout_drops_its_share_and_neighbours_independently():
    layer, ones = StepDropout(0.3, seed=0), np.ones((40, 40, 200), "float32")
    first, second = (ops.convert_to_numpy(layer(ones, training=True)) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.7], rtol=1e-6)
    dropped = first == 0
    assert dropped.mean() == pytest.approx(0.3, abs=0.01)
    for other in (second == 0, *(np.roll(dropped, 1, axis) for axis in range(3))):
        assert (dropped & other).mean() == pytest.approx(0.09, abs=0.01)
    assert (ops.convert_to_numpy(layer(ones)) == 1).all()


def test_label_smoothing_is_keras_s_and_only_in_training():
    rng = np.random.default_rng(0)
    layer = TiedEmbedding(9, 4, smoothing=0.2)
    layer.embeddings.assign(table := rng.normal(size=(9, 4)))
    layer.bias.assign(bias := rng.normal(size=9))
    features, targets = rng.normal(size=(5, 4)).astype("float32"), np.arange(5)
    logits = (features @ table.T + bias).astype("float32")
    smoothed = keras.losses.categorical_crossentropy(np.eye(9)[targets], logits, True, 0.2)
    plain = -log_softmax(logits, axis=1)[range(5), targets]
    for training, expected in (True, ops.convert_to_numpy(smoothed)), (False, plain):
        found = layer(features, targets=targets, training=training)
        np.testing.assert_allclose(ops.convert_to_numpy(found)[:, 0], expected, atol=1e-5)
