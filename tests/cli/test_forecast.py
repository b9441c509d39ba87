"""The forecast task from a table to a tracked run, a saved model and its answers."""

import dataclasses
import json
from pathlib import Path

import pandas as pd
import pytest

from seqkit.cli import main
from seqkit.templates import Forecast, load

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with the sample as a table, and the model and the run of a training."""
    folder = tmp_path_factory.mktemp("forecast")
    sample = Forecast.sample()
    pd.DataFrame(sample.train[0]).to_csv(folder / "train.csv", index=False)
    pd.DataFrame(sample.test[0]).to_csv(folder / "load.csv", index=False)
    settings = ["--set", "epochs=2", "--set", "members=2"]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=r"^0$"):
        patch.chdir(folder)
        patch.setenv("SEQKIT_TRACKING", "on")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        main(["train", "forecast", "train.csv", "--out", "model", *settings])
    return folder


def test_the_saved_model_scores_and_forecasts(seqkit, made):
    given = made / "model", made / "load.csv", "--json"
    scores = json.loads(seqkit("evaluate", *given).out)
    assert scores["mse"] < scores["seasonal_naive_mse"] / 3
    records = json.loads(seqkit("predict", *given, "--set", "horizon=5").out)
    assert [record["time"] for record in records] == [f"2024-03-11T0{h}:00:00" for h in range(5)]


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
