"""The losses and their gradients, against the formulas written out in float64."""

import numpy as np
import pytest
from keras import ops
from scipy.special import expit, logsumexp, softmax
from support.gradients import assert_close, numpy

from seqkit.kernels import backends
from seqkit.templates.clickstream.layers import Items, bpr_max

ITEMS, SIZE, SHARPNESS = 12, 3, 4.0
DRAWN = np.array([0, 1, 2, 5, 7], "int32")
# The targets: a new item, one that is also drawn, and a return to one that was clicked twice.
RECENT = np.array([[[2, 9, 0], [3, 0, 0], [4, 1, 4]]], "int32")
TARGETS = np.array([[6, 5, 4]], "int32")
RNG = np.random.default_rng(0)
FEATURES, TABLE, BIAS = (
    RNG.normal(0, 0.5, shape).astype("float32")
    for shape in ((1, 3, SIZE + 4), (ITEMS, SIZE), (ITEMS,))
)


def make(regularization=None):
    layer = Items(ITEMS, SIZE, len(DRAWN), sharpness=SHARPNESS, bpr_max=regularization)
    layer.adapt(100 // np.arange(1, ITEMS + 1))
    layer.embeddings.assign(TABLE)
    layer.bias.assign(BIAS)
    layer.draw = lambda: ops.array(DRAWN)
    return layer


def losses_and_gradients(layer):
    """The gradients are for the features, the table and the bias."""

    def loss(features):
        losses = layer(features, ops.array(RECENT), ops.array(TARGETS), training=True)
        return ops.sum(losses), [losses[0, :, 0]]

    variables = [layer.embeddings, layer.bias]
    return numpy(backends.current().differentiate(loss, [ops.array(FEATURES)], variables))


def outputs(layer, recent, targets=TARGETS):
    """The probabilities and the losses, out of training."""
    call = backends.current().observer(
        lambda *given: [layer(*given[:2])[0], layer(*given)[0, :, 0]], layer.variables
    )
    return numpy(call(*map(ops.array, (FEATURES, recent, targets))))


def by_hand(ranking, features, table, bias):
    losses = []
    for row, recent, target in zip(features[0], RECENT[0], TARGETS[0], strict=True):
        scores = SHARPNESS * table @ row[:SIZE] / np.linalg.norm(table, axis=1) + bias
        new, *returns = softmax(row[SIZE : SIZE + 1 + np.count_nonzero(recent)])
        if target in recent:
            losses.append(-np.log(sum(returns[at] for at in np.flatnonzero(recent == target))))
        else:
            negatives = [item for item in DRAWN if item and item != target and item not in recent]
            losses.append(ranking(scores, target, negatives) - np.log(new))
    return np.array(losses)


def slopes(ranking):
    arrays = [array.astype(float) for array in (FEATURES, TABLE, BIAS)]
    found = [np.zeros_like(array) for array in arrays]
    for array, slope in zip(arrays, found, strict=True):
        for index in np.ndindex(array.shape):
            for step in (1e-5, -1e-5):
                array[index] += step
                slope[index] += by_hand(ranking, *arrays).sum() / (2 * step)
                array[index] -= step
    return found


def corrected_softmax(layer):
    def ranking(scores, target, negatives):
        estimate = scores[negatives] - np.log(layer.chances.numpy()[negatives])
        return logsumexp([scores[target], *estimate]) - scores[target]

    return ranking


def test_the_sampled_softmax():
    ranking = corrected_softmax(layer := make())
    expected = [by_hand(ranking, FEATURES, TABLE, BIAS), *slopes(ranking)]
    assert_close(losses_and_gradients(layer), expected)


def test_bpr_max_trains_the_scores_and_the_softmax_only_calibrates_them():
    def ranking(scores, target, negatives):
        others, shares = scores[negatives], softmax(scores[negatives])
        return -np.log(shares @ expit(scores[target] - others)) + 0.3 * shares @ others**2

    def both(*arguments):
        return ranking(*arguments) + corrected_softmax(layer)(*arguments)

    layer = make(0.3)
    expected = [by_hand(both, FEATURES, TABLE, BIAS), *slopes(ranking)]
    assert_close(losses_and_gradients(layer), expected)


def test_bpr_max_is_finite_at_extreme_scores():
    right, others = ops.array([-1e4, 1e4]), ops.array([[1e4, -1e4], [-1e4, -1e4]])
    assert_close(numpy(bpr_max(right, others, 0.0, 0.0)), [np.array([2e4, 0])])


def test_training_scores_only_the_drawn_items_and_the_targets():
    """Any product with these rows, even one whose result is dropped, would spoil a gradient."""
    layer, table = make(), TABLE.copy()
    expected = losses_and_gradients(layer)
    table[[3, 8, 9, 10, 11]] = np.nan
    layer.embeddings.assign(table)
    assert_close(losses_and_gradients(layer), expected)


@pytest.mark.parametrize("regularization", [None, 0.3])
def test_out_of_training_the_loss_is_that_of_the_probabilities(regularization):
    layer = make(regularization)
    if regularization:
        layer.calibration.assign([0.4, 0.7])
    chances, losses = outputs(layer, RECENT)
    assert chances[:, 0].max() < 1e-20
    assert_close([chances.sum(1), -np.log(chances[range(3), TARGETS[0]])], [np.ones(3), losses])


@pytest.mark.once
def test_padding_gets_nothing_when_every_item_is_recent():
    recent = np.array([[[1, 2, 1]] * 3], "int32")
    chances, _ = outputs(Items(3, SIZE, None, sharpness=SHARPNESS), recent, recent[..., 0])
    assert not chances[:, 0].any() and chances.sum(1) == pytest.approx(1, rel=1e-5)
