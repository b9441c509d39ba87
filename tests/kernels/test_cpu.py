"""The CPU kernel by itself, against torch.nn in float64, however it is compiled and shared out."""

import multiprocessing
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batches import normal, randomize
from support.gradients import assert_close

from seqkit.cells import LSTMCell
from seqkit.errors import InputError
from seqkit.kernels.cpu import compiler, division, kernel, operation, products
from seqkit.kernels.cpu.operation import NO_TICKET, Operation, Workspace
from seqkit.kernels.lowering import lower
from seqkit.kernels.sweep import Options, Tensors
from seqkit.kernels.trace import Variant, trace

pytestmark = pytest.mark.once


@cache
def lstm(features, units):
    cell = LSTMCell(units)
    cell.build((None, features))
    return lower(trace(cell, features, Variant())), randomize(cell).get_weights()


def problem(features, units, mask, reverse=False):
    step, weights = lstm(features, units)
    state = [normal(len(mask), units, seed=seed) for seed in (1, 2)]
    tensors = Tensors(normal(*mask.shape, features), state, weights, mask=mask)
    return Operation(step, Options(reverse, zero_padding=True), Workspace()), tensors


def solve(op, tensors, keep_tape=True):
    results, ticket = op.forward(tensors, taped=keep_tape)
    gradients = tensors.differentiable().map(lambda array: np.full(array.shape, np.nan, "float32"))
    op.backward(tensors, ticket, [normal(*result.shape, seed=3) for result in results], gradients)
    return [*results, *gradients.flat()]


def solve_with_torch(op, tensors):
    """The same results and gradients, from a loop over torch.nn.LSTMCell."""
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(a).double().requires_grad_() for a in tensors.differentiable().flat()]
    x, h, c, kernel, recurrent_kernel, bias = leaves
    module = torch.nn.LSTMCell(*(len(matrix) for matrix in (kernel, recurrent_kernel)))
    weights = {"weight_ih": kernel.T, "weight_hh": recurrent_kernel.T}
    weights |= {"bias_ih": bias, "bias_hh": 0 * bias}
    outputs = {}
    for time in range(x.shape[1])[:: -1 if op.options.reverse else 1]:
        real = torch.tensor(tensors.mask[:, [time]])
        new_h, new_c = torch.func.functional_call(module, weights, (x[:, time], (h, c)))
        h, c, outputs[time] = new_h.where(real, h), new_c.where(real, c), new_h * real
    results = [torch.stack([outputs[time] for time in sorted(outputs)], 1), h, c]
    incoming = [torch.tensor(normal(*result.shape, seed=3)).double() for result in results]
    return [t.detach().numpy() for t in (*results, *torch.autograd.grad(results, leaves, incoming))]


def random_mask(batch, steps, fill, seed=0):
    return np.random.default_rng(seed).random((batch, steps)) < fill


def threads(count):
    return mock.patch.dict(os.environ, SEQKIT_NUM_THREADS=str(count))


@settings(max_examples=60)
@given(
    size=st.sampled_from([(1, 1), (17, 16), (40, 77), (9, 270)]),
    batch=st.integers(1, 9) | st.integers(120, 300),
    steps=st.integers(1, 30),
    fill=st.sampled_from([0, 0.1, 0.6, 1]),
    reverse=st.booleans(),
    count=st.sampled_from([1, 2, 3, 7]),
)
def test_any_batch_on_any_number_of_threads(size, batch, steps, fill, reverse, count):
    op, tensors = problem(*size, random_mask(batch, steps if batch < 10 else 4, fill), reverse)
    with threads(count):
        assert_close(solve(op, tensors), solve_with_torch(op, tensors), 1e-5)


@pytest.mark.parametrize(("batch", "leaders", "team"), [(1, 1, 4), (8, 2, 2), (600, 4, 1)])
def test_neighbours_and_threads_change_no_bit_of_a_row(batch, leaders, team):
    op, tensors = problem(9, 270, random_mask(batch, 40, 0.7))
    first = tensors._replace(inputs=tensors.inputs[:1], mask=tensors.mask[:1])
    with threads(1):
        alone, _ = op.forward(first._replace(state=[s[:1] for s in tensors.state]), taped=False)
    with threads(4):
        together, ticket = op.forward(tensors, taped=True)
        again, _ = op.forward(tensors, taped=False)
    assert op.workspace.claim(ticket).division[1:] == (leaders, team)
    assert_close([result[:1] for result in again], alone, 0)
    assert_close(together, again, 1e-6)


@pytest.mark.parametrize(
    "target",
    [compiler.Target("haswell", "", 8, 16), compiler.Target("x86-64", "", 4, 16)],
    ids=["AVX2", "SSE2"],
)
def test_older_processors(target, monkeypatch):
    if not target.is_x86 or compiler.host().lanes <= target.lanes:
        pytest.skip("this processor is not a later one of that family")
    monkeypatch.setattr(compiler, "host", lambda: target)
    op, tensors = problem(40, 77, random_mask(11, 30, 0.8))
    assert_close(solve(op, tensors), solve_with_torch(op, tensors), 1e-5)


def test_padding_is_never_stored_or_computed():
    sizes = []
    for padding in (0, 5000):
        op, tensors = problem(17, 16, np.pad(np.ones((4, 9), bool), [(0, 0), (padding, 0)]))
        tape = op.workspace.claim(op.forward(tensors, taped=True)[1])
        sizes.append(tape.buffer.floats.size)
    assert sizes[0] == sizes[1]


def test_a_lost_tape_is_made_again_and_waiting_tapes_are_bounded():
    op, tensors = problem(17, 16, random_mask(5, 9, 0.7))
    assert_close(solve(op, tensors, keep_tape=False), solve(op, tensors), 0)
    tickets = [op.forward(tensors, taped=True)[1] for _ in range(30)]
    kept = [op.workspace.claim(ticket) is not None for ticket in [NO_TICKET, *tickets]]
    assert kept == sorted(kept) and sum(kept) == operation._MOST_TAPES


def test_callers_on_several_threads_do_not_disturb_each_other():
    op, _ = problem(40, 77, np.ones((1, 1), bool))
    batches = [problem(40, 77, random_mask(16, 20 + seed, 0.8))[1] for seed in range(4)] * 10
    with threads(2), ThreadPoolExecutor(4) as pool:
        for found, tensors in zip(list(pool.map(solve, [op] * 40, batches)), batches, strict=True):
            assert_close(found, solve(op, tensors), 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_go_on():
    op, tensors = problem(40, 77, random_mask(16, 30, 0.8))
    with threads(2), warnings.catch_warnings(action="ignore"):
        expected = solve(op, tensors)
        check = lambda: assert_close(solve(op, tensors), expected, 0)  # noqa: E731
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


def test_shapes_are_checked_before_any_address_is_trusted():
    op, tensors = problem(17, 16, np.ones((4, 9), bool))
    with pytest.raises(InputError, match=r"mask must have shape \(4, 9\)"):
        op.forward(tensors._replace(mask=tensors.mask[:, :8]), taped=False)
    with threads("many"), pytest.raises(InputError, match="SEQKIT_NUM_THREADS"):
        division.divide(np.array([1000]), 10**6, 0)


def test_machine_code_is_cached_and_a_damaged_file_is_replaced(tmp_path, monkeypatch):
    op, tensors = problem(17, 16, random_mask(3, 4, 0.8))
    expected = solve(op, tensors)
    products.library(compiler.host())
    monkeypatch.setenv("SEQKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "_compile", spy := mock.Mock(wraps=compiler._compile))

    def compilations():
        spy.reset_mock()
        kernel.forward.cache_clear()
        kernel.backward.cache_clear()
        assert_close(solve(op, tensors), expected, 0)
        return spy.call_count

    assert (compilations(), compilations()) == (2, 0)
    damaged = next(compiler.cache_directory().iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-100])
    assert (compilations(), compilations()) == (1, 0)
    monkeypatch.setenv("SEQKIT_CACHE_DIR", str(damaged / "not a directory"))
    assert compilations() == 2
