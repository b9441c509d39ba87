"""Outputs and gradients equal those of Keras's layers, on both paths."""

import keras
import numpy as np
import pytest
from support.batches import awkward_mask, normal, randomize
from support.gradients import assert_close, numpy, results_and_gradients

import seqkit

FEATURES, UNITS = 5, 19
KINDS = [
    ("SimpleRNN", {}),
    ("SimpleRNN", {"activation": "relu", "use_bias": False}),
    ("LSTM", {}),
    ("LSTM", {"activation": "softsign", "recurrent_activation": "hard_sigmoid"}),
    ("GRU", {}),
    ("GRU", {"reset_after": False}),
    ("GRU", {"use_bias": False}),
]


def twins(make):
    stock, ours = make(keras.layers), make(seqkit.layers)
    stock.build((None, None, FEATURES))
    ours.build((None, None, FEATURES))
    ours.set_weights(randomize(stock).get_weights())
    return stock, ours


def assert_same(layers, states=0, mask=None):
    def measure(layer):
        def call(x, *state):
            flags = None if mask is None else keras.ops.array(mask)
            return layer(x, initial_state=list(state) or None, mask=flags, training=True)

        return results_and_gradients(layer, call, arrays)

    arrays = [normal(5, 7, FEATURES), *(normal(5, UNITS, seed=i) for i in range(states))]
    assert_close(*map(measure, reversed(layers)))


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_every_cell_with_a_mask_and_a_given_state(name, options, path):
    flags = {"return_sequences": True, "return_state": True, "zero_output_for_mask": True}
    layers = twins(lambda module: getattr(module, name)(UNITS, **flags, **options))
    assert_same(layers, states=len(layers[1].cell.state_size), mask=awkward_mask())


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
def test_directions_and_outputs(sequences, backwards, masked, path):
    options = {"return_sequences": sequences, "go_backwards": backwards}
    layers = twins(lambda module: module.LSTM(UNITS, **options))
    assert_same(layers, mask=awkward_mask() if masked else None)


@pytest.mark.parametrize(
    ("merge_mode", "sequences"),
    [
        ("concat", True),
        ("concat", False),
        ("sum", True),
        ("mul", False),
        ("ave", True),
        (None, True),
    ],
)
def test_bidirectional(merge_mode, sequences, path):
    options = {"return_sequences": sequences, "return_state": True}
    layers = twins(lambda module: module.Bidirectional(module.GRU(UNITS, **options), merge_mode))
    # With a given state, Keras's backends disagree on the last output of an empty row.
    assert_same(layers, states=2 * sequences, mask=awkward_mask())


def test_unrolled(path):
    layers = twins(lambda module: module.GRU(UNITS, unroll=True, return_sequences=True))
    assert_same(layers)


@pytest.mark.parametrize("name", ["SimpleRNN", "LSTM", "GRU"])
def test_takes_the_whole_config_and_the_weights_file_of_keras(name):
    options = {"kernel_regularizer": "l2", "bias_constraint": "non_neg", "dropout": 0.25}
    stock = getattr(keras.layers, name)(UNITS, "relu", activity_regularizer="l1", **options)
    ours = getattr(seqkit.layers, name).from_config(stock.get_config())
    models = [keras.Sequential([keras.Input((None, FEATURES)), layer]) for layer in (stock, ours)]
    randomize(models[0]).save_weights("stock.weights.h5")
    models[1].load_weights("stock.weights.h5")

    x = normal(3, 4, FEATURES)
    assert_close(*(numpy([model(x), sum(model.losses)]) for model in models))
    assert (ours.units, ours.dropout, ours.activation) == (UNITS, 0.25, keras.activations.relu)
    assert [w.name for w in ours.weights] == [w.name for w in stock.weights]
    assert isinstance(ours.cell.bias.constraint, keras.constraints.NonNeg)


@pytest.mark.parametrize("unit_forget_bias", [True, False])
def test_forget_bias(unit_forget_bias):
    layer = seqkit.layers.LSTM(2, unit_forget_bias=unit_forget_bias)
    layer.build((None, None, 1))
    assert layer.get_weights()[2].tolist() == [0, 0, *[unit_forget_bias] * 2, 0, 0, 0, 0]


def test_fit_and_predict_follow_keras(path):
    def model(module):
        inputs = keras.Input((None, FEATURES))
        hidden = module.Bidirectional(module.LSTM(UNITS, return_sequences=True))(inputs)
        return keras.Model(inputs, keras.layers.Dense(1)(module.GRU(UNITS)(hidden)))

    stock, ours = twins(model)
    x, y = normal(12, 6, FEATURES), normal(12, 1)
    for each in (stock, ours):
        each.compile(keras.optimizers.SGD(0.1), "mse")
        each.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    assert_close(ours.get_weights(), stock.get_weights())
    np.testing.assert_allclose(ours.predict(x, verbose=0), stock.predict(x, verbose=0), atol=1e-4)
