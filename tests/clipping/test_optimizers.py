"""Clipping and skipping under each of the optimizers' features."""

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, AdamW, LossScaleOptimizer
from numpy.testing import assert_allclose
from support.dictated import dictated, fit, flat, lengths, updates, with_norms

from seqkit.callbacks import ClipByNorm
from seqkit.errors import InputError


def two_optimizers(**options):
    parts = keras.optimizers.OptimizerMap(SGD(1.0), {".*bias": SGD(1.0, **options)})
    return keras.optimizers.MultiOptimizer(parts)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SGD(1.0),
        lambda: SGD(1.0, loss_scale_factor=128.0),
        lambda: LossScaleOptimizer(SGD(1.0), dynamic_growth_steps=1),
        two_optimizers,
    ],
)
def test_a_norm_of_100_with_a_limit_of_1_is_an_update_of_norm_1(make):
    model, gradients = dictated(make()), with_norms(100, np.inf, 0.5, 100)
    expected = np.nan_to_num(gradients) * [[0.01], [0], [1], [0.01]]
    assert_allclose(updates(model, gradients, ClipByNorm(1.0)), expected, rtol=1e-5)
    assert model.history.history["gradient_norm"] == pytest.approx([200.5 / 3])
    assert int(model.optimizer.iterations.numpy()) == 3


@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, LossScaleOptimizer])
def test_the_accumulated_gradient_is_clipped_without_its_bad_batches(wrap):
    model = dictated(wrap(SGD(1.0, gradient_accumulation_steps=3)))
    gradients = with_norms(50, np.nan, 20, np.inf, 1, 0.5, 0.5, 0.5)
    first, second = gradients[[0, 2, 4]].mean(axis=0), gradients[5:].mean(axis=0)
    expected = np.zeros_like(gradients)
    expected[4], expected[7] = first / lengths(first), second
    assert_allclose(updates(model, gradients, ClipByNorm(1.0)), expected, atol=1e-6)
    history = model.history.history
    assert history["gradient_norm"] == pytest.approx([lengths([first, second]).mean()])
    assert (history["clipped_share"], history["skipped_steps"]) == ([0.5], [2])


def test_a_run_with_bad_steps_ends_where_keras_does_without_them():
    options = {"weight_decay": 0.1, "use_ema": True, "ema_momentum": 0.5}
    mine = dictated(AdamW(0.1, **options))
    stock = dictated(AdamW(0.1, global_clipnorm=1.0, **options))
    gradients = with_norms(np.nan, 5, 0.3, np.inf, -np.inf, 9, np.nan)
    fit(mine, gradients, ClipByNorm(1.0))
    fit(stock, gradients[[1, 2, 5]])
    found, expected = (flat(m.weights + m.optimizer.variables) for m in (mine, stock))
    assert_allclose(found, expected, rtol=1e-4, atol=1e-7)


def test_the_optimizers_own_clipping_acts_afterwards():
    gradients = with_norms(100)
    seen = updates(dictated(SGD(1.0, clipvalue=0.2)), gradients, ClipByNorm(1.0))
    assert_allclose(seen, np.clip(gradients / 100, -0.2, 0.2), rtol=1e-5)


def test_a_loss_scale_may_find_its_level_but_not_fall_for_ever():
    model = dictated(LossScaleOptimizer(SGD(1.0), initial_scale=2.0**20))
    clip = ClipByNorm(1.0, patience=2)
    # An entry of 2**115 fits in float32 once the scale is down to 2**12.
    gradients = np.eye(1, 16, dtype=np.float32).repeat(10, axis=0) * np.float32(2.0**115)
    assert fit(model, gradients, clip)["skipped_steps"] == [8]
    assert (clip.stopped, model.optimizer.dynamic_scale.numpy()) == (None, 2**12)
    assert lengths(flat(model.weights)) == pytest.approx(2)
    with pytest.warns(RuntimeWarning, match="not finite"):
        assert fit(model, with_norms(*[np.nan] * 40), clip)["skipped_steps"] == [27 + 2]


def test_optimizers_that_accumulate_differently_are_refused():
    with pytest.raises(InputError, match="same gradient_accumulation_steps"):
        fit(dictated(two_optimizers(gradient_accumulation_steps=2)), with_norms(1), ClipByNorm(1))
