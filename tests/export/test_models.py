"""Keras models in LiteRT. A conversion takes seconds, so one model holds every kind of layer."""

import json

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from keras import ops

import seqkit
from seqkit import runtime
from seqkit.errors import InputError
from seqkit.export import to_tflite
from seqkit.export.network import Network
from seqkit.layers import GRU, LSTM, Bidirectional, SimpleRNN

pytestmark = pytest.mark.once


def squash(x):
    return x / (1 + ops.abs(x))


def stock_model():
    inputs = keras.Input((None, 3))
    return keras.Model(inputs, keras.layers.LSTM(5, return_sequences=True)(inputs))


@pytest.fixture(scope="module")
def model():
    inputs = {
        "tokens": keras.Input((None,), name="tokens"),  # Float, as Keras makes it by default.
        "readings": keras.Input((None, 3), name="readings"),
        "state": keras.Input((6,), name="state"),
    }
    x = keras.layers.Embedding(50, 8, mask_zero=True)(inputs["tokens"])
    x = Bidirectional(LSTM(32, return_sequences=True, dropout=0.5))(x)
    x = GRU(6, return_sequences=True, reset_after=False, go_backwards=True)(x)
    text = keras.layers.Dense(2, activation=squash)(SimpleRNN(4)(x))
    y = seqkit.accelerate(stock_model())(inputs["readings"])
    y, state = GRU(6, return_sequences=True, return_state=True)(y, initial_state=inputs["state"])
    # On TensorFlow, Keras 3.16's TimeDistributed predicts only the first step of an unknown length.
    on_tensorflow = keras.backend.backend() == "tensorflow"
    dense = keras.layers.Dense(4)
    y = dense(y) if on_tensorflow else keras.layers.TimeDistributed(dense)(y)
    y = keras.layers.Lambda(lambda steps: ops.tanh(steps))(y)
    model = keras.Model(inputs, {"text": text, "steps": y, "next_state": state})
    model.compile("adam", lambda wanted, got: ops.mean(got))
    return model


@pytest.fixture(scope="module")
def report(model, tmp_path_factory):
    return to_tflite(model, tmp_path_factory.mktemp("export") / "new folder" / "model.tflite")


def batch(length, rows=1):
    rng = np.random.default_rng(length)
    return {
        "readings": rng.standard_normal((rows, length, 3), np.float32),
        "state": rng.uniform(-1, 1, (rows, 6)).astype(np.float32),
        "tokens": rng.integers(0, 50, (rows, length)).astype(np.float32),
    }


def test_the_file_has_builtin_ops_only_and_stands_alone(report):
    codes = flatbuffer_utils.read_model(str(report.path)).operatorCodes
    assert not any(code.customCode for code in codes)
    assert {"WHILE", "DYNAMIC_UPDATE_SLICE"} <= set(report.ops)
    assert report.error < 1e-4
    assert list(report.path.parent.iterdir()) == [report.path]
    assert report.size == report.path.stat().st_size


@pytest.mark.parametrize("length", [1, 33, 1030])
def test_plain_litert_matches_keras_at_any_length(model, report, length):
    inputs = batch(length)
    inputs["readings"] = inputs["readings"][:, :33]  # Keras unrolls TimeDistributed.
    actual = Interpreter(str(report.path)).get_signature_runner("predict")(**inputs)
    expected = model.predict_on_batch(inputs)
    assert set(actual) == set(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)


def test_the_runtime_keeps_rows_and_calls_apart(report):
    exported = runtime.load(report.path)
    rows = list(batch(9, rows=3).values())
    together = exported.run(*rows)
    exported.run(*batch(70).values())
    alone = exported.run(*(array[1:2] for array in rows))
    for name in together:
        np.testing.assert_array_equal(alone[name][0], together[name][1])
        assert not np.allclose(together[name][0], together[name][1])


def test_the_runtime_names_bad_input(report):
    exported = runtime.load(report.path)
    readings, state, tokens = batch(4).values()
    with pytest.raises(InputError, match="bare Keras model"):
        exported.predict(["text"])
    with pytest.raises(InputError, match=r"cannot stream: .*reads backwards"):
        exported.new_stream()
    with pytest.raises(InputError, match="'readings', 'state', 'tokens'"):
        exported.run(tokens)
    with pytest.raises(InputError, match=r"'state' must have the shape \(1, 6\).* \(1, 5\)"):
        exported.run(readings, state[:, :5], tokens)
    with pytest.raises(InputError, match="one step"):
        exported.run(readings[:, :0], state, tokens)
    with pytest.raises(InputError, match="LiteRT cannot run"):
        exported.run(readings, state, tokens + 50)


def test_a_test_vector_takes_a_few_bytes_for_each_number(report):
    [test] = runtime.load(report.path).metadata["tests"]
    assert len(json.dumps(test["inputs"]["readings"])) < 5 * np.size(test["inputs"]["readings"])


@pytest.mark.once
def test_a_model_that_needs_many_steps_is_tried_on_enough():
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Conv1D(2, 40)])
    assert min(batch[0].shape[1] for batch in Network(model, None, None).batches) >= 40


@pytest.mark.once
def test_a_nested_embedding_is_tried_on_ids_at_a_fixed_length():
    inner = keras.Sequential([keras.Input((20,)), keras.layers.Embedding(9, 2)])
    model = keras.Model(tokens := keras.Input((20,)), inner(tokens))
    assert set(np.ravel(Network(model, None, None).batches)) <= set(range(9))


def test_other_files_are_refused(report, tmp_path):
    content = report.path.read_bytes()
    cases = {
        "damaged": content[: len(content) // 2],
        "not a TFLite file": b"",
        "has format 7": content.replace(b'{"format":1,', b'{"format":7,'),
        "not exported by seqkit": content.replace(b"seqkit\0", b"other!\0"),
    }
    for message, changed in cases.items():
        (tmp_path / "file.tflite").write_bytes(changed)
        with pytest.raises(InputError, match=message):
            runtime.load(tmp_path / "file.tflite")
    with pytest.raises(InputError, match="cannot be read"):
        runtime.load(tmp_path / "missing.tflite")


def test_several_signatures_share_their_weights_and_one_step_needs_no_loop():
    layer = seqkit.layers.GRU(128, return_sequences=True)
    models = {
        name: keras.Model(inputs := keras.Input((1, 128), name="class"), scale * layer(inputs))
        for name, scale in (("once", 1.0), ("twice", 2.0))
    }
    report = seqkit.export.to_tflite(models, "two.tflite")
    assert report.size < 1.1 * 4 * layer.count_params() and "WHILE" not in report.ops
    exported, batch = seqkit.runtime.load("two.tflite"), np.ones((2, 1, 128), "float32")
    for name, model in models.items():
        expected = model.predict_on_batch(batch)
        np.testing.assert_allclose(exported.run(batch, signature=name), expected, atol=1e-5)
    with pytest.raises(InputError, match=r"signature must be one of \['once', 'twice'\]"):
        exported.run(batch)
