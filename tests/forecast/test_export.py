"""The exported file, from unscaled readings to quantiles in their units."""

import copy
import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from support.clients import answers

import seqkit
from seqkit.data.timeseries.windows import prepare
from seqkit.errors import ExportError, InputError
from seqkit.templates import Forecast
from seqkit.templates.forecast.scaler import scaled
from seqkit.testing import check_file

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore::UserWarning")]
TABLE = pd.DataFrame(Forecast.sample().test[0])
LOAD = TABLE["load"].to_numpy()
KINDS, UNITS = ("none", "dynamic", "int8"), {"0": 1.0, "tiny": 1e-20, "huge": 1e20}


@pytest.fixture(scope="module")
def task(checked):
    """The sample's model, as if it had also seen that series in other units."""
    task = copy.copy(checked(Forecast))
    [spread] = task.preprocessor.spreads["0"]
    spreads = {name: [spread * unit] for name, unit in UNITS.items()}
    task._preprocessor = replace(task.preprocessor, spreads=spreads)
    return task


@pytest.fixture(scope="module")
def reports(task, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    check_file(task, folder / "none.tflite", tolerance=1e-4)
    return {
        # Without `data`, the gauge finds what training held out.
        "dynamic": task.export(folder / "dynamic.tflite", "dynamic"),
        "int8": task.export(folder / "int8.tflite", "int8", data=TABLE),
    }


@pytest.fixture(scope="module")
def files(reports):
    return {kind: seqkit.runtime.load(reports["int8"].path.with_stem(kind)) for kind in KINDS}


def by_keras(task, readings, spread, variable=0):
    """The quantiles of the model, behind the float64 scaler that it was trained with."""
    known = task.preprocessor
    past = np.r_[np.full(known.lookback, np.nan), readings][None, -known.lookback :]
    batch = prepare(past, np.array([variable]), np.array([spread]), known.season)
    return batch.restored(task.run(batch.inputs).astype(float), known.median)[0]


def damaged(values, seed):
    """As they are, flat, or with a few, most or all of them missing."""
    rng = np.random.default_rng(seed)
    values = np.full_like(values, values[0]) if rng.random() < 0.2 else values
    missing = rng.random(len(values)) < rng.choice([0, 0.1, 0.5, 0.9, 1])
    return np.where(missing, np.nan, values).astype(np.float32)


@given(st.integers(0, 2**32 - 1), st.sampled_from([(2, 1), (5, 7), (23, 4)]))
def test_the_graphs_scaler_equals_trainings(seed, sizes):
    rng, (lookback, season) = np.random.default_rng(seed), sizes
    for unit in (1e-20, 1, 1e20):
        window = damaged(unit * rng.normal(5, 1, lookback), rng.integers(2**32))
        spread = np.float32([unit * rng.choice([0, 0.1, 1, 10])])
        found = scaled(*map(ops.convert_to_tensor, (window, spread)), season)
        batch = prepare(window[None].astype(float), np.zeros(1), spread.astype(float), season)
        wanted = (
            batch.inputs["history"],
            batch.inputs["observed"],
            batch.last,
            batch.scale,
            batch.flat,
        )
        for got, expected, size in zip(found, wanted, (1, 1, unit, unit, 1), strict=True):
            np.testing.assert_allclose(ops.convert_to_numpy(got), expected[0], 1e-5, 1e-5 * size)


@given(seed=st.integers(0, 2**32 - 1), length=st.sampled_from([1, 2, 30, 191, 192, 500]))
def test_predict_scales_and_fills_as_keras_does(task, files, seed, length):
    spreads = task.preprocessor.spreads
    for number, name in [*enumerate(UNITS), (-1, "0"), (3, "huge"), (-7, "tiny")]:
        readings = damaged(LOAD[seed % 1000 :][:length] * UNITS[name], [seed, number + 7])
        found = files["none"].call("predict", readings=readings, variable=[0], series=[number])
        wanted = by_keras(task, readings, spreads[name][0] if 0 <= number < 3 else 0)
        np.testing.assert_allclose(found["quantiles"], wanted, 0, 1e-4 * spreads[name][0])


def test_each_variable_has_its_own_spread_and_a_wrong_one_no_forecast():
    """Without a conversion."""
    task, values = Forecast(lookback=6, horizon=2, units=2), np.sin(np.arange(60.0))
    data = np.array([[1, 1.3], [1.6, 0.7]])[:, None] * values[:, None]
    task._preprocessor, train, _ = task.prepare((data,), (), None)
    task._model = task.build_network(train)
    function = task.signatures()["predict"].function

    def predict(variable, series):
        whose = {"variable": np.int32([variable]), "series": np.int32([series])}
        given = {"readings": np.float32(values), **whose}
        found = function(**{name: ops.convert_to_tensor(x) for name, x in given.items()})
        return ops.convert_to_numpy(found["quantiles"])

    for series, variable in np.ndindex(2, 2):
        wanted = by_keras(task, values, data[series, :54, variable].std(), variable)
        np.testing.assert_allclose(predict(variable, series), wanted, atol=1e-4)
    assert np.isnan([predict(-1, 0), predict(2, 0)]).all()


def test_ten_thousand_steps_do_not_drift(task, files):
    readings = np.resize(np.where(np.arange(len(LOAD)) % 37, LOAD, np.nan), 10_000)
    stream, [spread] = files["none"].new_stream(), task.preprocessor.spreads["0"]
    found = [stream.step(reading, 0, 0) for reading in readings]
    for count in (1, 2, 50, 10_000):
        wanted = by_keras(task, readings[:count], spread)
        np.testing.assert_allclose(found[count - 1], wanted, 0, 1e-4 * spread)


@pytest.mark.parametrize("kind", KINDS)
def test_streams_are_independent_and_infinity_is_missing(files, kind):
    file, first, second = files[kind], LOAD[:40], np.r_[LOAD[60:99], np.nan]
    alone = [
        file.call("predict", readings=readings, variable=[0], series=[0])["quantiles"]
        for readings in (first, second, first)
    ]
    np.testing.assert_array_equal(alone[0], alone[2])
    streams = file.new_stream(), file.new_stream()
    for pair in zip(first, np.nan_to_num(second, nan=np.inf), strict=True):
        found = [stream.step(x, 0, 0) for stream, x in zip(streams, pair, strict=True)]
    np.testing.assert_allclose(found, alone[:2], atol=1e-3 if kind == "none" else 2)


def test_the_runtime_keeps_a_small_change_in_a_large_value(task, files):
    plain, moved = (pd.DataFrame(files["none"].predict(LOAD + shift)) for shift in (0, 1e12))
    np.testing.assert_allclose(moved["forecast"] - 1e12, plain["forecast"], atol=0.01)
    with pytest.raises(InputError, match="units of the training data"):
        files["none"].predict(LOAD * 1e200)
    beyond = copy.copy(task)
    beyond._preprocessor = replace(task.preprocessor, spreads={"0": [1e-200]})
    with pytest.raises(ExportError, match="float32"):
        beyond.export("load.tflite")


def test_a_quantized_file_is_scored_and_may_be_refused(task, reports, files, monkeypatch):
    report = reports["int8"]
    for model, measures in ((task, report.before), (files["int8"], report.after)):
        assert measures.scores["mse_scaled"] == pytest.approx(model.evaluate(TABLE)["mse_scaled"])
    assert reports["dynamic"].before.scores["windows"] == 135 - 24 + 1

    # Whether 8 bits cost this small model anything is chance, so the ranges are made too narrow.
    monkeypatch.setattr("seqkit.export.quantization.calibration._range", lambda *_: (-1e-3, 1e-3))
    with pytest.raises(ExportError, match=r"mse_scaled goes from .* may rise by 20\.0%"):
        task.export("load.tflite", "int8", max_loss=0.2)
    assert not Path("load.tflite").exists()


def test_the_pages_client_and_the_runtime_need_only_numpy_and_litert(task, files):
    Path("load.tflite").write_bytes(files["none"].content)
    readings = (LOAD[:100] + 1e9).tolist()
    (whole, streamed), records = answers(
        "forecast.md",
        f"[forecast({readings}).tolist(), list(follow({LOAD[:100].tolist()}))[-1].tolist()]",
        f"seqkit.runtime.load('load.tflite').predict(np.array({readings}))",
    )
    wanted = by_keras(task, LOAD[:100], 0)
    np.testing.assert_allclose([np.array(whole) - 1e9, streamed], [wanted] * 2, atol=0.01)
    pd.testing.assert_frame_equal(
        pd.DataFrame(records), pd.DataFrame(task.predict(readings)), rtol=0, atol=0.01
    )


def test_the_command_line_and_the_other_verbs_take_the_file(reports, files, command, monkeypatch):
    TABLE.to_csv("load.csv", index=False)
    path, file = str(reports["dynamic"].path), files["dynamic"]
    scores = json.loads(command("evaluate", path, "load.csv", "--json").out)
    assert scores == file.evaluate("load.csv") and scores["mse"] < scores["seasonal_naive_mse"]

    spiked = TABLE.assign(load=LOAD + 45 * (TABLE.index == 1600))
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(spiked.to_csv(index=False).encode()))
    )
    printed = command("predict", path, "-", "--set", "anomalies=true").out
    header, first, *_ = (line.split("\t") for line in printed.splitlines())
    assert first[header.index("time")] == "2024-03-07T16:00:00"
    assert file.anomalies(TABLE) == []

    [axes] = file.plot(TABLE).axes
    lines = {line.get_label(): line.get_ydata().tolist() for line in axes.lines}
    assert lines["forecast"] == [record["forecast"] for record in file.predict(TABLE)]
    assert lines["history"] == LOAD[-96:].tolist()
