"""The forecast task from a table to a tracked run, a TFLite file and its answers."""

import dataclasses
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seqkit import runtime
from seqkit.cli import main
from seqkit.templates import Forecast, load

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the sample as a table, and the model, run and file of the demo."""
    folder = tmp_path_factory.mktemp("forecast")
    table = pd.DataFrame(Forecast.sample().test[0])
    table.to_csv(folder / "load.csv", index=False)
    table.loc[1600, "load"] += 45
    table.to_csv(folder / "spike.csv", index=False)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=r"^0$"):
        patch.chdir(folder)
        patch.setenv("SEQKIT_TRACKING", "on")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        main(["demo", "forecast", "--out", str(folder), "--set", "epochs=2", "--set", "members=2"])
    return folder


def test_the_file_scores_and_forecasts_like_the_model(seqkit, made):
    both, data = (made / "model", made / "model.tflite"), made / "load.csv"
    saved, exported = (json.loads(seqkit("evaluate", m, data, "--json").out) for m in both)
    assert saved["mse"] < saved["seasonal_naive_mse"] / 3
    assert exported == pytest.approx(saved, rel=0.1)
    saved, exported = (
        pd.DataFrame(json.loads(seqkit("predict", m, data, "--json", "--set", "horizon=5").out))
        for m in both
    )
    assert exported["time"].tolist() == [f"2024-03-11T0{hour}:00:00" for hour in range(5)]
    columns = ["q10", "forecast", "q90", "naive"]
    np.testing.assert_allclose(exported[columns], saved[columns], atol=1)


def test_anomalies_from_the_file_and_standard_input(seqkit, made, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO((made / "spike.csv").read_text()))
    done = seqkit("predict", made / "model.tflite", "-", "--set", "anomalies=true")
    header, first, *_ = (line.split("\t") for line in done.out.splitlines())
    assert first[header.index("time")] == "2024-03-07T16:00:00"
    assert runtime.load(made / "model.tflite").anomalies(made / "load.csv") == []


def test_the_run_holds_the_plot_and_a_model_that_takes_a_frame(made, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{made}/mlflow.db")
    import mlflow

    [plot] = made.rglob("forecast.png")
    assert plot.read_bytes().startswith(b"\x89PNG")
    [description] = made.rglob("MLmodel")
    frame = pd.read_csv(made / "load.csv")
    logged = mlflow.pyfunc.load_model(str(description.parent))
    assert logged.predict(frame) == load(made / "model").predict(frame)


def test_the_plot_shows_the_forecast(made):
    model, data = runtime.load(made / "model.tflite"), made / "load.csv"
    [axes] = model.plot(data).axes
    lines = {line.get_label(): line.get_ydata().tolist() for line in axes.lines}
    assert lines["forecast"] == [record["forecast"] for record in model.predict(data)]
    assert lines["history"] == pd.read_csv(data)["load"][-96:].tolist()


def test_a_loaded_model_trains_on_in_the_same_units(made):
    task = load(made / "model")
    spreads, losses = task.preprocessor.spreads, task.history["loss"]
    task.config = dataclasses.replace(task.config, epochs=1)
    task.fit(made / "load.csv")
    assert task.preprocessor.spreads == spreads
    assert task.history["loss"][0] < 0.8 * losses[0]


def test_train_refuses_duplicates_in_one_line(seqkit):
    Path("twice.csv").write_text("date,y\n2024-01-01,1\n2024-01-02,2\n2024-01-02,3\n")
    done = seqkit("train", "forecast", "twice.csv", "--out", "model")
    assert (done.status, len(done.err.splitlines())) == (1, 1)
    assert "at 2024-01-02. Set the option duplicates" in done.err
