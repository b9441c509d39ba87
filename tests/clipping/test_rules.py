"""Each rule against NumPy, through `fit` with SGD at rate 1."""

import json

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support.dictated import SIZE, dictated, fit, flat, lengths, unflatten, updates, with_norms

from seqkit.callbacks import AdaptiveClip, AutoClip, ClipByNorm, ClipByValue, ZClip
from seqkit.errors import InputError

NORMS = np.exp(np.random.default_rng(1).normal(0, 0.3, 24))
NORMS[[9, 17]] = 40, 7


@pytest.fixture(scope="module")
def model():
    return dictated()


@pytest.fixture(scope="module")
def by_norm():
    return ClipByNorm(1.0)


@settings(max_examples=6)
@given(st.lists(st.floats(-8, 36), min_size=12, max_size=12), st.floats(-1, 3))
def test_any_norm_is_cut_to_any_limit(model, by_norm, exponents, limit):
    # Beyond 1e19, the squared norm overflows.
    gradients = with_norms(1e30, *10.0 ** np.array(exponents))
    by_norm.limit = 10.0**limit
    expected = gradients * np.minimum(1, by_norm.limit / lengths(gradients))[:, None]
    assert_allclose(updates(model, gradients, by_norm), expected, rtol=1e-4)
    assert by_norm.norm == pytest.approx(lengths(gradients[-1]), rel=1e-4)


def test_a_limit_lowered_at_step_3_holds_at_step_4(model, by_norm):
    def lower(batch, logs):
        if batch == 2:
            by_norm.limit = 0.5

    by_norm.limit = 2.0
    lowering = keras.callbacks.LambdaCallback(on_train_batch_end=lower)
    seen = updates(model, with_norms(*[100] * 5), by_norm, lowering)
    assert not model.run_eagerly
    assert_allclose(lengths(seen), [2, 2, 2, 0.5, 0.5], rtol=1e-5)


def test_logs_reach_a_callback_that_comes_first(model, by_norm):
    by_norm.limit, batches, epochs = 2.0, [], []
    first = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: batches.append(logs["gradient_norm"]),
        on_epoch_end=lambda _, logs: epochs.append(dict(logs)),
    )
    history = fit(model, with_norms(1, 3, np.nan, 8, 0), first, by_norm, epochs=2)
    assert_allclose(batches, [1, 2, 2, 4, 3] * 2, rtol=1e-5)
    for name, value in {"gradient_norm": 3, "clipped_share": 0.5, "skipped_steps": 1}.items():
        assert history[name] == [logs[name] for logs in epochs] == pytest.approx([value] * 2)


def test_a_schedule_set_mid_run_is_followed_within_an_execution():
    model, clip = dictated(steps_per_execution=3), ClipByNorm(8.0)
    schedule = keras.optimizers.schedules.ExponentialDecay(8.0, 1, 0.5)
    change = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: batch == 3 and setattr(clip, "limit", schedule)
    )
    gradients = with_norms(10, 10, 10, 10, np.inf, 10)
    history = fit(model, gradients, clip, change)
    expected = np.array([8, 8, 8, 1, 0.5]) / 10 @ gradients[[0, 1, 2, 3, 5]]
    assert_allclose(-flat(model.weights), expected, atol=1e-5)
    assert history["skipped_steps"] == [1]


def test_by_value(model):
    gradients = with_norms(0.1, 5, 1e30, np.inf)
    expected = np.clip(gradients, -0.5, 0.5) * [[1], [1], [1], [0]]
    assert_allclose(updates(model, gradients, ClipByValue(0.5)), expected)
    assert model.history.history["clipped_share"] == pytest.approx([2 / 3])


def test_autoclip_continues_across_fits_and_from_its_saved_state(model):
    norms = np.r_[NORMS[:12], NORMS[11], NORMS[12:]]
    limits = [np.percentile(norms[max(0, i - 6) : i + 1], 30) for i in range(len(norms))]
    clip, resumed = AutoClip(30, window=7), AutoClip(30, window=7)
    # None of these may be remembered. With no past, nothing could shorten the first.
    assert not updates(model, with_norms(1e30, 0, np.nan), clip).any()
    seen = [updates(model, with_norms(*part), clip) for part in (norms[:5], norms[5:15])]
    resumed.set_state(json.loads(json.dumps(clip.get_state(), allow_nan=False)))
    seen.append(updates(model, with_norms(*norms[15:]), resumed))
    assert_allclose(lengths(np.concatenate(seen)), np.minimum(norms, limits), rtol=1e-5)
    assert np.shape(resumed.get_state()["memory"]) == np.shape(
        AutoClip(window=7).get_state()["memory"]
    )


def test_zclip(model):
    norms = np.r_[NORMS, 1e30, 1.0]
    expected, mean, variance = list(norms[:6]), norms[:6].mean(), norms[:6].var()
    for norm in norms[6:]:
        z = (norm - mean) / np.sqrt(variance)
        expected.append(mean + 2.5**2 / z * np.sqrt(variance) if z > 2.5 else norm)
        mean = 0.9 * mean + 0.1 * expected[-1]
        variance = 0.9 * variance + 0.1 * (expected[-1] - mean) ** 2
    clip = ZClip(smoothing=0.9, warmup=6)
    assert_allclose(lengths(updates(model, with_norms(*norms), clip)), expected, rtol=1e-4)
    assert_allclose(clip.get_state()["memory"], [[6, mean, variance]], rtol=1e-4)
    assert max(expected) < 3


@pytest.mark.parametrize("excluded", [[], [1]])
def test_adaptive_clip_by_columns_rows_and_whole_vectors(model, excluded):
    start = np.random.default_rng(2).standard_normal(SIZE)
    start[6:10] = 0  # The bias, and a row of the table.
    gradients, expected = with_norms(1e-5, 0.5, 30), []
    gradients[:, -2:] = 0
    for gradient in gradients:
        parts = unflatten(gradient.astype(np.float64))
        for i, (weights, axis) in enumerate(zip(unflatten(start), (0, 0, 1), strict=True)):
            allowed = 0.1 * np.maximum(np.linalg.norm(weights, axis=axis, keepdims=True), 0.01)
            norms = np.linalg.norm(parts[i], axis=axis, keepdims=True)
            parts[i] *= 1 if i in excluded else allowed / np.maximum(norms, allowed)
        expected.append(np.concatenate([part.ravel() for part in parts]))
    clip = AdaptiveClip(0.1, epsilon=0.01, exclude=[model.weights[i] for i in excluded])
    seen = updates(model, np.r_[gradients, with_norms(1e30)], clip, start=start)
    assert_allclose(seen, [*expected, np.zeros(SIZE)], rtol=1e-5, atol=3e-7)
    assert model.history.history["clipped_share"] == pytest.approx([2 / 3])


@pytest.mark.parametrize(
    ("clip", "jit", "factors"),
    [
        (ClipByNorm(1.0), False, [20**-0.5, 20**-0.5]),
        (ClipByValue(2.0), True, [1, 2 / 3]),
        (AdaptiveClip(0.5), False, [1, 2.5 / 3]),
    ],
)
def test_a_repeated_token_counts_as_the_sum_of_its_gradients(clip, jit, factors):
    # So large that TensorFlow's gradient stays sparse.
    table = np.ones((70_000, 2), np.float32)
    table[[1, 3]] = [[3], [5]]
    embedding = keras.layers.Embedding(*table.shape, weights=[table.copy()])
    model = keras.Sequential([keras.Input((4,), dtype="int32"), embedding])
    jit = jit if keras.backend.backend() == "tensorflow" else "auto"
    model.compile(keras.optimizers.SGD(1.0), lambda _, y: keras.ops.sum(y), jit_compile=jit)
    history = fit(model, np.array([[3, 1, 3, 3]]), clip)
    assert history["gradient_norm"] == pytest.approx([20**0.5])
    table[[1, 3]] -= [[factors[0]], [3 * factors[1]]]
    assert_allclose(model.get_weights()[0], table, rtol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ClipByNorm(0), "limit must be a number above 0"),
        (lambda: ClipByNorm(np.nan), "got nan"),
        (lambda: ClipByValue("1"), "got '1'"),
        (lambda: setattr(ClipByNorm(1), "limit", None), "got None"),
        (lambda: ClipByNorm(1, patience=0), "patience"),
        (lambda: AutoClip(101), "percentile"),
        (lambda: ZClip(smoothing=1), "smoothing"),
        (lambda: AdaptiveClip(exclude=["dense"]), "layers or variables"),
        (lambda: setattr(AutoClip(), "percentile", 5), "Make a new AutoClip"),
        (lambda: setattr(ZClip(), "limit", 5), "Make a new ZClip"),
        (lambda: ZClip().set_state(AutoClip().get_state()), "that of a ZClip"),
        (lambda: AutoClip(window=5).set_state(AutoClip().get_state()), "11 numbers"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
