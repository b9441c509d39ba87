"""8-bit files of a model that must remember, on a phone and on a microcontroller."""

from pathlib import Path

import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st

from seqkit import runtime
from seqkit.errors import ExportError
from seqkit.export import Gauge, to_tflite
from seqkit.export.flatbuffer import Entry, File, Graph, Op, Tensor
from seqkit.export.quantization import integers
from seqkit.export.quantization.weights import Weights
from seqkit.layers import LSTM

pytestmark = pytest.mark.once
UNITS, STEPS = 48, 400


@pytest.fixture(scope="module")
def model():
    """Sums its inputs, and forgets a five-hundredth at each step. 8-bit gates could not."""
    model = keras.Sequential(
        [keras.Input((None, 4)), LSTM(UNITS, return_sequences=True), keras.layers.Dense(3)]
    )
    kernel, recurrent, bias = model.layers[0].get_weights()
    bias[:UNITS], bias[UNITS : 2 * UNITS] = -2.0, 6.2
    model.layers[0].set_weights([2 * kernel, recurrent / 4, bias])
    return model


def sequences(seed, rows=6):
    return np.random.default_rng(seed).standard_normal((rows, STEPS, 4), np.float32)


@pytest.fixture(scope="module")
def accuracy(model):
    """The share of the later steps at which the largest output is the model's."""
    given = sequences(1, rows=4)
    wanted = model.predict_on_batch(given)[:, STEPS // 2 :].argmax(-1)
    return lambda predict: np.mean(np.argmax(predict(given), -1)[:, STEPS // 2 :] == wanted)


def streamed(file, batch):
    streams = [file.new_stream() for _ in batch]
    rows = zip(streams, batch, strict=True)
    return np.array([[stream.step(x)[0, 0] for x in row] for stream, row in rows])


def products(path):
    ops = (op for graph in File.read(Path(path).read_bytes()).graphs for op in graph.ops)
    return {tuple(t.dtype for t in op.inputs[:2]) for op in ops if op.kind == "FULLY_CONNECTED"}


def test_an_outlier_in_calibration_costs_nothing_over_long_rollouts(model, accuracy):
    samples = sequences(0)
    samples[2, 100, 1] = 1e4
    report = to_tflite(
        model, "int8.tflite", "int8", samples=[samples], metric=accuracy, max_loss=0.1
    )
    file = runtime.load("int8.tflite")
    assert report.before.scores == {"metric of predict": 1, "metric of step": 1}
    assert report.after.scores == {
        "metric of predict": accuracy(file.run),
        "metric of step": accuracy(lambda batch: streamed(file, batch)),
    }
    assert min(report.after.scores.values()) > 0.9
    assert products("int8.tflite") == {("int8", "int8")}
    assert report.size < 0.6 * report.before.size
    for row in ("size", "time of predict", "time of step", "metric of step"):
        assert row in str(report)


def test_samples_that_are_unlike_the_data_are_caught_by_the_metric(model, accuracy):
    Path("int8.tflite").write_bytes(b"older")
    with pytest.raises(ExportError, match=r"goes from 1 to 0\.[0-8]\d*, and may fall by 0\.1\b"):
        to_tflite(
            model,
            "int8.tflite",
            "int8",
            samples=[sequences(0) / 100],
            metric=accuracy,
            max_loss=0.1,
        )
    assert Path("int8.tflite").read_bytes() == b"older"


def test_without_a_metric_the_outputs_are_compared(model):
    samples = [sequences(0, rows=2)]
    report = to_tflite(model, "dynamic.tflite", "dynamic", samples=samples)
    assert ("float32", "int8") in products("dynamic.tflite")
    wanted = model.predict_on_batch(samples[0])
    gaps = runtime.load("dynamic.tflite").run(samples[0]) - wanted
    assert report.error == pytest.approx(np.sqrt(np.mean(gaps**2)) / wanted.std(), rel=0.3)
    with pytest.raises(ExportError, match="of their spread"):
        to_tflite(model, "strict.tflite", "dynamic", samples=samples, tolerance=report.error / 2)
    assert not Path("strict.tflite").exists()


@pytest.mark.parametrize(("quantize", "tolerance"), [("none", 1e-4), ("int8", 0.1)])
def test_tflite_micro_runs_a_step_from_zeros(model, quantize, tolerance):
    micro = pytest.importorskip("tflite_micro").runtime
    report = to_tflite(model, "micro.tflite", quantize, samples=[sequences(0)], target="micro")
    interpreter = micro.Interpreter.from_file("micro.tflite", arena_size=report.arena)
    given, state, found = sequences(2, rows=1), np.zeros((2, 1, UNITS), np.float32), []
    for reading in given[0]:
        for index, value in enumerate([reading[None, None], *state]):
            interpreter.set_input(value, index)
        interpreter.invoke()
        output, *state = map(interpreter.get_output, range(3))
        found.append(output[0, 0])
    wanted = model.predict_on_batch(given)[0]
    assert np.sqrt(np.mean((found - wanted) ** 2)) < tolerance * wanted.std()
    # Only the edges of an integer file are floats.
    [graph] = File.read(Path("micro.tflite").read_bytes()).graphs
    floats = {op.kind for op in graph.ops if op.outputs[0].dtype == "float32"}
    assert (floats <= {"DEQUANTIZE", "RESHAPE"}) == (quantize == "int8")


@given(st.integers(0, 2**32), st.integers(0, 2))
def test_each_row_of_weights_is_rounded_on_its_own_scale(seed, axis):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(5, 3, 4)) * 10.0 ** rng.uniform(-4, 0, (5, 1, 1))
    rows[rng.integers(5)] = 0
    codes, scaling = Weights().by_row(np.moveaxis(rows, 0, axis).astype(np.float32), axis)
    found = np.moveaxis(codes, axis, 0) * scaling.scales[:, None, None]
    assert (np.abs(found - rows).max(axis=(1, 2)) <= np.abs(rows).max(axis=(1, 2)) / 253).all()


@settings(max_examples=100)
@given(st.lists(st.sampled_from([0, 1e-9, 1e-4, 1, 300]), min_size=6, max_size=6), st.booleans())
def test_any_ranges_give_a_file_that_runs(sizes, throughout):
    """A layer that is dead, or that calibration never woke, has a range of next to nothing."""
    x, gates, squashed, y = tensors = [Tensor("float32", [1, 4]) for _ in range(4)]
    kernel, bias = np.float32(sizes[4] * np.eye(4)), np.float32(sizes[5] * np.ones(4))
    product = [x, Tensor.constant(kernel), Tensor.constant(bias)]
    ops = [
        Op("FULLY_CONNECTED", product, [gates], schema.FullyConnectedOptionsT()),
        Op("TANH", [gates], [squashed]),
        Op("MUL", [squashed, gates], [y], schema.MulOptionsT()),
    ]
    ranges = {tensor: (-size, size) for tensor, size in zip(tensors, sizes, strict=False)}
    integers.rewrite(graph := Graph(ops, [x], [y]), ranges, Weights(), throughout)
    content = File([graph], {"run": Entry(graph, ["x"], ["y"])}).write()
    run = Interpreter(model_content=content).get_signature_runner()
    assert np.isfinite(run(x=np.ones((1, 4), np.float32))["y"]).all()


@pytest.mark.parametrize(
    ("options", "after", "max_loss", "is_refused"),
    [
        ({}, 0.495, None, False),
        ({}, 0.485, None, True),
        ({}, np.nan, None, True),
        ({"count": 250}, 0.485, None, False),
        ({"count": 250}, 0.475, None, True),
        ({"count": 250}, 0.485, 0.01, True),
        ({"count": 10**6}, 0.495, None, False),
        ({"is_error": True}, 0.4, None, False),
        ({"is_error": True}, 0.504, None, False),
        ({"is_error": True}, 0.506, None, True),
    ],
)
def test_the_limit_on_a_metric(options, after, max_loss, is_refused):
    gauge = Gauge(print, print, ["score"], **options)
    assert bool(gauge.objection({"score": 0.5}, {"score": after}, max_loss)) == is_refused
