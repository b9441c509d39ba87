"""The kernel runs inside each backend's own machinery, or steps aside where it cannot."""

import multiprocessing
import warnings
from functools import partial
from unittest import mock

import keras
import numpy as np
import pytest
from keras import ops
from support.batches import normal, randomize
from support.gradients import assert_close, numpy, results_and_gradients

import seqkit
from seqkit.kernels.cpu import threads
from seqkit.kernels.cpu.operation import Operation

X, Y = normal(4, 5, 3), normal(4, 2)


def only(*backends):
    return pytest.mark.skipif(keras.backend.backend() not in backends, reason=f"for {backends}")


@pytest.fixture
def model():
    model = keras.Sequential([keras.Input((None, 3)), seqkit.layers.GRU(2)])
    if model.layers[0].path().name != "cpu" and "GPU" in model.layers[0].path().reason:
        pytest.skip("the backend is running on a GPU")
    return randomize(model)


@pytest.fixture
def passes():
    """Counts the kernel's forward passes."""
    real = Operation._forward
    with mock.patch.object(Operation, "_forward", autospec=True, side_effect=real) as spy:
        yield spy


def portable(model):
    with seqkit.kernels.use_path("portable"):
        return numpy(model(X))


def test_fit_and_predict_use_the_kernel_once_for_each_batch(model, passes):
    model.compile("sgd", "mse")
    model.fit(X, Y, batch_size=2, verbose=0)
    assert passes.call_count == 2
    model.predict(X, verbose=0)
    assert passes.call_count == 3


def test_gradients_are_right_without_the_training_flag(model):
    with seqkit.kernels.use_path("portable"):
        expected = results_and_gradients(model, model, [X])
    assert_close(results_and_gradients(model, model, [X]), expected)


@only("tensorflow", "torch")
def test_jit_compile(model):
    if keras.backend.backend() == "torch":
        import torch

        found = torch.compile(model, backend="eager")(ops.array(X))
    else:
        model.compile("sgd", "mse", jit_compile=True)
        model.fit(X, Y, verbose=0)
        found = model.predict(X, verbose=0)
    assert_close(numpy(found), portable(model))


@only("tensorflow", "jax")
def test_a_saved_model_from_keras_does_not_call_back_into_python(model, passes):
    tf = pytest.importorskip("tensorflow")
    model.predict(X, verbose=0)
    passes.reset_mock()
    model.export("saved", input_signature=[tf.TensorSpec(X.shape)], verbose=False)
    loaded = tf.saved_model.load("saved")
    assert_close([loaded.serve(X).numpy()], portable(model))
    assert passes.call_count == 0


@only("torch")
def test_torch_trace_records_the_steps(model):
    import torch

    traced = torch.jit.trace(model, ops.zeros(X.shape), check_trace=False)
    assert_close(numpy(traced(ops.array(X))), portable(model))


@only("jax")
def test_vmap_and_repeated_backward_passes(model):
    import jax

    with seqkit.kernels.use_path("portable"):
        expected = jax.jacrev(model)(ops.array(X))
    assert_close(numpy(jax.jacrev(model)(ops.array(X))), numpy(expected))
    assert_close(numpy(jax.vmap(model)(ops.array(X[:, None]))[:, 0]), portable(model))


def second_derivative(model):
    x = ops.array(X)
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(lambda x: (jax.grad(lambda x: model(x).sum())(x) ** 2).sum())(x)
    if keras.backend.backend() == "torch":
        import torch

        (first,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        (first.square().sum() + x.sum()).backward()
        return x.grad - 1
    import tensorflow as tf

    with tf.GradientTape() as outer, tf.GradientTape() as inner:
        outer.watch(x)
        inner.watch(x)
        penalty = ops.sum(inner.gradient(model(x), x) ** 2)
    return outer.gradient(penalty, x)


def test_a_second_derivative_is_an_error_on_the_kernel_and_works_on_the_portable_path(model):
    with pytest.raises(NotImplementedError, match="no second derivative"):
        second_derivative(model)
    with seqkit.kernels.use_path("portable"):
        assert np.abs(numpy(second_derivative(model))[0]).max() > 1e-3


@only("torch")
@pytest.mark.parametrize("batch", [1, 16])
def test_torch_s_own_threads_give_the_same_bits_and_a_forked_child_goes_on(
    batch, monkeypatch, request
):
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    layer, x = seqkit.layers.LSTM(200), ops.array(normal(batch, 30, 8))
    monkeypatch.setenv("SEQKIT_NUM_THREADS", "1")
    expected = numpy(layer(x))
    if not threads.pools:
        pytest.skip("torch has no OpenMP team here")
    monkeypatch.setenv("SEQKIT_NUM_THREADS", "2")

    def check():
        assert_close(numpy(layer(x)), expected, 0)

    (pool,) = threads.pools
    spy = mock.Mock(side_effect=pool.parallel)
    threads.pools[0] = pool._replace(parallel=spy)
    try:
        check()
    finally:
        threads.pools[0] = pool
    assert spy.called
    with warnings.catch_warnings(action="ignore"):
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(30)
    assert child.exitcode == 0
