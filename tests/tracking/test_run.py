"""Runs with their real child process: a server on loopback that misbehaves, and a kill."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from seqkit import tracking
from seqkit.errors import InputError
from seqkit.tracking import Run, TrackingWarning, is_enabled

pytestmark = pytest.mark.once


def kept():
    [records] = Path("records").glob("*/*/records.jsonl")
    return [json.loads(line) for line in records.read_text().splitlines()]


def until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It never happened.")


def test_a_server_that_fails_and_then_hangs_costs_one_warning_and_no_record(
    monkeypatch, store, command, runs, history, client
):
    import keras

    from seqkit.callbacks import MLflow

    server, requests, hanging = socket.create_server(("127.0.0.1", 0)), [], threading.Event()

    def misbehave():
        with server.accept()[0] as first:
            requests.append(first.recv(65536))
            first.sendall(b"HTTP/1.1 500 Down\r\nContent-Length: 16\r\n\r\nno user:hunter2!")
        requests.append(server.accept()[0])
        hanging.set()

    senders, start = [], tracking.run.start_sender
    monkeypatch.setattr(
        tracking.run, "start_sender", lambda *given: senders.append(start(*given)) or senders[-1]
    )
    threading.Thread(target=misbehave, daemon=True).start()
    address = f"http://user:hunter2@127.0.0.1:{server.getsockname()[1]}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    monkeypatch.setenv("SEQKIT_TRACKING_WAIT", "0.2")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(2.0), "mse")  # Too large a step: each epoch is worse.
    data = np.ones((4, 2)), np.full((4, 1), 5.0)
    pause = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: until(hanging.is_set))
    with server, pytest.warns(TrackingWarning, match="seqkit sync") as caught:
        try:
            callbacks = [MLflow(), pause]
            fitted = model.fit(
                *data, validation_data=data, epochs=3, verbose=0, callbacks=callbacks
            )
        finally:
            senders[0].kill()
    requests[1].close()
    losses = fitted.history["val_loss"]
    [warning] = [str(each.message) for each in caught if each.category is TrackingWarning]
    assert [each["metrics"]["val_loss"] for each in kept() if each.get("is_epoch")] == losses
    assert b"Authorization: Basic" in requests[0]
    files = [file.read_text() for file in Path("records").rglob("*") if file.is_file()]
    assert "500" in warning and "hunter2" not in "".join([warning, *files])

    assert "Sent run" in command("sync", "--to", store).err
    [run] = runs()
    assert (run.info.status, run.data.tags["version.keras"]) == ("FINISHED", keras.__version__)
    assert history(run.info.run_id, "val_loss") == list(enumerate(losses, 1))
    best = [run.data.metrics[name] for name in ("best_val_loss", "best_epoch", "parameters")]
    assert best == [losses[0], 1, 3]
    assert tracking.sync() == []


KILLED = """
import os, signal
from seqkit.tracking import Run

run = Run()
run.log_metrics({"loss": 0.5}, 1, is_epoch=True)
print(run.key, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_the_sender_outlives_a_killed_training(runs, client):
    done = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    until(lambda: not list(Path("records").glob("*/*/records.jsonl")))
    [run] = runs()
    assert (run.info.status, run.data.metrics) == ("KILLED", {"loss": 0.5})
    assert run.data.tags["seqkit.key"] == done.stdout.strip()
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["curves.png"]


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
    assert len(kept()) == 2002
    assert run.model_uri is None
    [delivery] = tracking.sync()
    assert "status 3" in delivery.problem


def test_a_folder_that_cannot_be_made_is_a_warning():
    Path("records").touch()
    with pytest.warns(TrackingWarning, match="SEQKIT_TRACKING_DIR"), Run() as run:
        run.log_metrics({"loss": 1.0})
        run.log_model(Path.touch, "json", [])
    assert run.run_id is None


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(InputError, match="32 hexadecimal digits"):
        Run(resume="../elsewhere")
    with pytest.raises(InputError, match="no folder missing"):
        tracking.sync("missing")
    monkeypatch.setenv("SEQKIT_TRACKING_WAIT", "soon")
    with pytest.raises(InputError, match="SEQKIT_TRACKING_WAIT must be a number"):
        Run()


@pytest.mark.parametrize(("value", "enabled"), [("", True), ("on", True), ("OFF", False)])
def test_the_environment_turns_tracking_off(value, enabled, monkeypatch):
    monkeypatch.setenv("SEQKIT_TRACKING", value)
    assert is_enabled() is enabled
