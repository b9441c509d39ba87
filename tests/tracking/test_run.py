"""Runs against the real MLflow: a SQLite store, and servers on loopback that misbehave."""

import json
import math
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

from seqkit.tracking import Run, TrackingWarning, is_enabled
from seqkit.tracking.sender import ATTEMPTS, Sender

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


def kept_kinds(folder):
    [records] = folder.glob("seqkit-run-*/records.jsonl")
    return [json.loads(line)["kind"] for line in records.read_text().splitlines()]


JOIN = """
import json, math, warnings
import mlflow
from seqkit.tracking import Run

mlflow.set_tracking_uri("sqlite:///chosen.db")
mlflow.set_experiment("mine")
with mlflow.start_run() as own, warnings.catch_warnings(record=True) as caught:
    mlflow.log_param("epochs", 1)
    with Run() as run:
        run.log_params({"epochs": 2})
        for step, loss in enumerate([0.5, math.nan, math.inf, 0.25]):
            run.log_metrics({"loss": loss}, step)
    seen = mlflow.get_run(own.info.run_id)
history = mlflow.MlflowClient().get_metric_history(run.run_id, "loss")
print(json.dumps({
    "same": run.run_id == own.info.run_id,
    "runs": len(mlflow.search_runs(search_all_experiments=True, output_format="list")),
    "status": seen.info.status,
    "non_finite": seen.data.metrics["non_finite"],
    "loss": [metric.value for metric in sorted(history, key=lambda metric: metric.step)],
    "warnings": [str(warning.message) for warning in caught if "seqkit" in repr(warning.category)],
}))
"""


def test_joins_an_open_run_and_survives_non_finite_scores_and_a_refused_parameter():
    done = subprocess.run([sys.executable, "-c", JOIN], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert (seen["same"], seen["runs"], seen["status"]) == (True, 1, "RUNNING")
    assert seen["loss"] == pytest.approx([0.5, math.nan, math.nan, 0.25], nan_ok=True)
    assert seen["non_finite"] == 2
    [warning] = seen["warnings"]
    assert "epochs" in warning


def test_a_server_that_hangs_costs_one_warning_and_no_record(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:  # It listens, and never answers.
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        run = Run()
        began = time.monotonic()
        for step in range(2000):  # More than a pipe holds.
            run.log_metrics({"loss": 1.0}, step)
        logged = time.monotonic()
        with pytest.warns(TrackingWarning, match="timed out") as caught:
            run.close()
    assert logged - began < 5
    assert time.monotonic() - logged < 60
    assert len(caught) == 1
    assert run.run_id is None
    assert kept_kinds(tmp_path) == ["start", *["metrics"] * 2000, "end"]


@pytest.mark.parametrize(("chosen", "expected"), [(None, "true"), ("false", "false")])
def test_telemetry_is_off_unless_chosen_and_a_dead_sender_is_a_warning(
    chosen, expected, tmp_path, monkeypatch
):
    # The sender reports its setting and dies, before it could import MLflow.
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "print('disabled:', os.environ.get('MLFLOW_DISABLE_TELEMETRY'), flush=True)\n"
        "os._exit(3)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    if chosen:
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", chosen)
    with pytest.warns(TrackingWarning, match=rf"status 3\.\s+disabled: {expected}"), Run() as run:
        for step in range(2000):
            run.log_metrics({"loss": 1.0}, step)
    assert len(kept_kinds(tmp_path)) == 2002


def test_an_interrupted_run_is_marked_and_a_model_that_cannot_be_saved_is_a_warning(tmp_path):
    def save(path):
        raise NotImplementedError("no get_config")

    with (
        pytest.warns(TrackingWarning, match="no get_config"),
        pytest.raises(KeyboardInterrupt),
        Run() as run,
    ):
        run.log_model(save, "seqkit.templates.pyfunc", [])
        raise KeyboardInterrupt
    with sqlite3.connect(tmp_path / "mlflow.db") as store:
        assert store.execute("SELECT run_uuid, status FROM runs").fetchall() == [
            (run.run_id, "KILLED")
        ]


def test_records_wait_in_order_for_a_store_that_comes_back(tmp_path, monkeypatch):
    sent, outage = [], iter(range(ATTEMPTS))

    class FlakyStore:
        def __init__(self, folder, result):
            pass

        def metrics(self, step):
            if step == 1 and next(outage, None) is not None:
                raise ConnectionError
            sent.append(step)

        def end(self):
            pass

    monkeypatch.setattr("seqkit.tracking.store.Store", FlakyStore)
    sender = Sender(tmp_path)
    monkeypatch.setattr(sender.training_over, "wait", lambda seconds: False)
    for record in [*({"kind": "metrics", "step": step} for step in range(3)), {"kind": "end"}]:
        sender.records.put(record)
    sender.send_all()
    assert (sent, sender.failure) == ([0, 1, 2], None)


def test_the_callback_tracks_any_model(tmp_path):
    import keras

    from seqkit.callbacks import MLflow

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(2.0), "mse")  # Too large a step: each epoch is worse.
    data = np.ones((4, 2)), np.full((4, 1), 5.0)
    fitted = model.fit(*data, validation_data=data, epochs=3, verbose=0, callbacks=[MLflow()])
    with sqlite3.connect(tmp_path / "mlflow.db") as store:
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]
        latest = dict(store.execute("SELECT key, value FROM latest_metrics"))
    first, _, last = fitted.history["val_loss"]
    assert (latest["best_val_loss"], latest["val_loss"]) == pytest.approx((first, last))
    assert (latest["best_epoch"], latest["parameters"]) == (1, 3)


@pytest.mark.parametrize(("value", "enabled"), [("", True), ("on", True), ("OFF", False)])
def test_the_environment_turns_tracking_off(value, enabled, monkeypatch):
    monkeypatch.setenv("SEQKIT_TRACKING", value)
    assert is_enabled() is enabled
