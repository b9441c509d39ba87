"""Every cell, a step at a time in LiteRT. Conversions are slow, so one model holds them all."""

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras.layers import Rescaling

import seqkit
from seqkit import cells, runtime
from seqkit.errors import ExportError, InputError
from seqkit.export import to_tflite
from seqkit.export.flatbuffer import File
from seqkit.export.network import Network
from seqkit.layers import GRU, LSTM, Bidirectional, Recurrent, with_state

OURS = [name for name in cells.__all__ if name != "Cell"]


@pytest.fixture(scope="module")
def model():
    inputs = keras.Input((None, 5), name="readings")
    layers = {name: Recurrent(getattr(cells, name)(7), return_sequences=True) for name in OURS}
    layers["zoneout"] = LSTM(7, return_sequences=True, zoneout=0.2)
    outputs = {name: layer(inputs) for name, layer in layers.items()}
    assert not [name for name, layer in layers.items() if "its step uses" in layer.path().reason]
    # Untrained, this cell is close to chaos: one rounding of its inputs can grow past 1e-4.
    gains = layers["LayerNormLSTMCell"].cell.gate_gains
    gains.assign(np.full(gains.shape, [[1.0], [0.3]], np.float32))
    filtered = keras.layers.Conv1D(4, 3, padding="causal", dilation_rate=2)(inputs)
    return keras.Model(inputs, outputs | {"last": GRU(7)(filtered)})


@pytest.fixture(scope="module")
def report(model, tmp_path_factory):
    return to_tflite(model, tmp_path_factory.mktemp("streams") / "cells.tflite", tolerance=1e-4)


@pytest.fixture(scope="module")
def file(report):
    return runtime.load(report.path)


def readings(length, seed=0):
    return np.random.default_rng(seed).standard_normal((1, length, 5), np.float32)


def test_ten_thousand_steps_by_name_match_keras_and_the_whole_sequence(model, report):
    interpreter, given = Interpreter(str(report.path)), readings(10_000)
    init, step, predict = map(interpreter.get_signature_runner, ("init", "step", "predict"))
    state, steps = init(), []
    assert sum(part.shape == (1, 7) for part in state.values()) >= 12
    for time in range(given.shape[1]):
        steps.append(step(readings=given[:, time : time + 1], **state))
        state = {name: steps[-1][name] for name in state}
    whole = predict(readings=given)
    for name, expected in model.predict_on_batch(given).items():
        found = [outputs[name] for outputs in steps]
        found = found[-1] if name == "last" else np.concatenate(found, axis=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, err_msg=name)
        np.testing.assert_allclose(whole[name], expected, rtol=0, atol=1e-4, err_msg=name)


def test_a_step_has_no_loop_and_shares_the_weights(model, file):
    parsed = File.read(file.content)
    assert not {"WHILE", "IF", "SHAPE"} & {op.kind for op in parsed.signatures["step"].graph.ops}
    kernels = [w for w in model.get_weights() if w.ndim == 2 and min(w.shape) > 1]
    assert max(file.content.count(w.T.tobytes()) for w in kernels) == 1


def test_streams_that_take_turns_do_not_meet(file):
    def alone(sequence):
        stream = file.new_stream()
        return [stream.step(reading) for reading in sequence]

    a, b = readings(20, 1)[0], readings(20, 2)[0]
    first, second, again = alone(a), alone(b), alone(a)
    np.testing.assert_equal(first, again)
    assert not np.allclose(first[-1]["last"], second[-1]["last"])
    one, other = file.new_stream(), file.new_stream()
    in_turn = [(one.step(x), other.step(readings=y)) for x, y in zip(a, b, strict=True)]
    np.testing.assert_equal(in_turn, list(zip(first, second, strict=True)))


def test_a_stream_can_branch_and_begin_again(file):
    (a, b, c), stream = readings(3)[0], file.new_stream()
    start = stream.step(a)
    branch = stream.copy()
    expected = stream.step(b)
    stream.step(c)
    np.testing.assert_equal(branch.step(b), expected)
    stream.reset()
    np.testing.assert_equal(stream.step(a), start)


def test_a_stream_names_bad_input_and_keeps_its_state(file):
    stream = file.new_stream()
    stream.step(np.ones(5))
    before = stream.copy().state
    for arguments, message in (
        ((), r"takes the inputs \['readings'\]"),
        ((np.ones(4),), r"must have the shape \(1, 1, 5\)"),
        (("five",), "takes numbers"),
    ):
        with pytest.raises(InputError, match=message):
            stream.step(*arguments)
    np.testing.assert_equal(stream.state, before)


def test_a_file_whose_weights_are_changed_fails_its_test_vectors(model, file):
    file.self_test()
    kernel = next(layer for layer in model.layers if isinstance(layer, GRU)).get_weights()[0]
    changed = file.content.replace(kernel.T.tobytes(), (-kernel.T).tobytes())
    with pytest.raises(seqkit.errors.SeqkitError, match="fails its test vectors"):
        runtime.ExportedModel(changed).self_test()


def sequences(units=4):
    return GRU(units, return_sequences=True)


def averaged():
    return [sequences(), keras.layers.GlobalAveragePooling1D()]


def pascals():
    return keras.layers.Normalization(axis=None, mean=101_325.0, variance=300.0**2)


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:You are using a softmax")
@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        (lambda: [Bidirectional(GRU(2))], "backwards"),
        (lambda: [GRU(2, go_backwards=True)], "backwards"),
        (lambda: [keras.layers.LSTM(2)], r"seqkit\.accelerate"),
        (lambda: [keras.layers.Dense(2)], "no recurrent layer"),
        (lambda: [keras.layers.Conv1D(2, 3, padding="same", name="wide"), sequences()], "'wide'"),
        (lambda: [sequences(), keras.layers.GlobalAveragePooling1D(name="mean")], "'mean'"),
        (lambda: [sequences(), keras.layers.Softmax(axis=1)], "its steps meet"),
        # Standard normal inputs saturate the first, and hardly move the others' outputs.
        (lambda: [pascals(), *averaged()], "its steps meet"),
        (lambda: [Rescaling(2**-15), *averaged(), Rescaling(1, 1)], "its steps meet"),
        (lambda: [*averaged(), Rescaling(1, 1e4)], "its steps meet"),
    ],
)
def test_a_model_that_cannot_stream_says_why_before_any_conversion(layers, reason, monkeypatch):
    monkeypatch.delattr("seqkit.export.conversion.Job")
    model = keras.Sequential([keras.Input((None, 3)), *layers()])
    for option in ({"stream": True}, {"target": "micro"}):
        with pytest.raises(ExportError, match=f"cannot stream: .*{reason}"):
            to_tflite(model, "model.tflite", **option)


@pytest.mark.once
def test_a_causal_model_of_unscaled_readings_streams():
    model = keras.Sequential([keras.Input((None, 3)), pascals(), GRU(4), Rescaling(300, 101_325)])
    assert Network(model, None, None).examine() is None


@pytest.mark.once
def test_a_model_that_passes_its_own_state_is_not_given_another():
    model = with_state(keras.Sequential([keras.Input((None, 3)), sequences()]))
    with pytest.raises(ExportError, match="already among its inputs"):
        to_tflite(model, "model.tflite", stream=True)
