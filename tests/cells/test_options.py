"""Zoneout, weight dropout and chrono initialization."""

import keras
import numpy as np
import pytest
from support.batches import awkward_mask, normal, randomize
from support.cells import Nested, Normalized
from support.gradients import assert_close, numpy, results_and_gradients

import seqkit
from seqkit import cells
from seqkit.errors import InputError
from seqkit.layers import GRU, LSTM, Bidirectional, Recurrent, SimpleRNN


def test_zoneout_skips_each_state_at_its_own_rate_and_anew_at_each_step():
    layer = LSTM(50, return_sequences=True, return_state=True, zoneout=(0.1, 0.4), seed=0)
    x, first = normal(40, 3, 2), [normal(40, 50, seed=seed) for seed in (1, 2)]
    _, *last = numpy(layer(x[:, :1], initial_state=first, training=True))
    skipped = [(new == old).mean() for new, old in zip(last, first, strict=True)]
    assert skipped == pytest.approx([0.1, 0.4], abs=0.03)

    outputs, *_ = numpy(layer(x, training=True))
    repeats = outputs[:, 1:] == outputs[:, :-1]
    assert repeats.mean() == pytest.approx(0.1, abs=0.02) and repeats.all(axis=1).mean() < 0.03


@pytest.mark.parametrize("path", ["auto", "portable"])
def test_zoneout_keeps_its_expected_share_outside_training(path):
    layer, x = Bidirectional(GRU(4, zoneout=0.25)), normal(2, 3, 2)
    with seqkit.kernels.use_path(path):
        (found,) = numpy(layer(x))
    h = np.zeros((2, 4), "float32")
    for time in range(3):
        h = 0.25 * h + 0.75 * numpy(layer.forward_layer.cell(x[:, time], [h])[0])[0]
    assert_close([found[:, :4]], [h])


@pytest.mark.parametrize("kind", [cells.ProjectedLSTMCell, Normalized])
def test_gradients_with_every_option_agree_between_the_paths(kind):
    rates = dict.fromkeys(["dropout", "recurrent_dropout", "weight_dropout", "zoneout"], 0.3)

    def measure(path):
        layer = Recurrent(kind(18), True, go_backwards=True, seed=2, **rates)
        layer.build((None, None, 3))
        flags = {"mask": keras.ops.array(awkward_mask()), "training": True}
        with seqkit.kernels.use_path(path):
            arrays = [normal(5, 7, 3)]
            return results_and_gradients(randomize(layer), lambda x: layer(x, **flags), arrays)

    assert_close(measure("auto"), measure("portable"))


def test_zoneout_reaches_a_cell_that_has_no_kernel():
    layer, first = Recurrent(Nested(50), zoneout=0.5, seed=0), normal(40, 50)
    (last,) = numpy(layer(normal(40, 1, 2), initial_state=first, training=True))
    assert (last == first).mean() == pytest.approx(0.5, abs=0.04)


def test_weight_dropout_drops_the_recurrent_weights_for_a_whole_batch():
    layer = SimpleRNN(40, None, use_bias=False, weight_dropout=0.2, seed=0)
    x, first = np.zeros((80, 1, 1), "float32"), np.tile(np.eye(40, dtype="float32"), (2, 1))
    layer.build(x.shape)
    layer.set_weights([np.ones((1, 40)), np.ones((40, 40))])
    (seen,) = numpy(layer(x, initial_state=first, training=True))
    assert set(np.unique(seen)) == {0, 1.25} and (seen[:40] == seen[40:]).all()
    assert (seen == 0).mean() == pytest.approx(0.2, abs=0.03)
    assert (numpy(layer(x, initial_state=first))[0] == 1).all()


@pytest.mark.parametrize("kind", [cells.LSTMCell, cells.GRUCell, cells.MinGRUCell])
def test_chrono_spreads_the_time_scales_evenly(kind):
    cell = kind(2000, chrono=100, recurrent_initializer="zeros")
    cell.build((None, 1))
    state = [np.ones((1, width), "float32") for width in cell.state_size]
    kept = numpy(cell(np.zeros((1, 1), "float32"), state)[1])[-1]
    quantiles = np.quantile(1 / (1 - kept), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quantiles, np.linspace(2, 100, 5), atol=5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: SimpleRNN(2, chrono=9), "chrono needs memory_gates"),
        (lambda: LSTM(2, chrono=1), "at least 2 steps"),
        (lambda: LSTM(2, zoneout=[0.1] * 3), "one rate or 2"),
        (lambda: GRU(2, zoneout=1), "less than 1"),
        (lambda: Recurrent(cells.SLSTMCell(2), zoneout=0.1), "cannot take zoneout"),
        (lambda: Recurrent(cells.MinGRUCell(2), weight_dropout=0.1).build((1, 1, 1)), "has no rec"),
        (lambda: cells.ProjectedLSTMCell(4, 0), "projection must be a positive integer"),
    ],
)
def test_options_that_do_not_fit_are_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
