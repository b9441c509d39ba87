"""Whole jobs in new processes, as users run them."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

import seqkit
from seqkit.data.fingerprint import fingerprint
from seqkit.templates import Sentiment

pytestmark = pytest.mark.once

CLASSES = """
import keras
from keras import ops

import seqkit
from seqkit.templates import Sentiment

KEPT = 0.25

class LeakyCell(seqkit.cells.Cell):
    def build(self, input_shape):
        self.add_gates(input_shape, 1)

    def step(self, inputs, state):
        (h,) = state
        h = KEPT * h + ops.tanh(self.project(inputs) + ops.matmul(h, self.recurrent_kernel))
        return h, [h]

class Reviews(Sentiment):
    def build_encoder(self):
        return seqkit.layers.Recurrent(LeakyCell(16), return_sequences=True)

    def predict(self, inputs):
        return [label.upper() for label in super().predict(inputs)]

sample = Reviews.sample()
"""
TRAIN = """
import json, sys

task = Reviews(epochs=3, buckets=1, seed=7).fit(*sample.train)
task.save("reviews")
report = seqkit.load("reviews").export("reviews.tflite")
exported = seqkit.runtime.load("reviews.tflite")
print(json.dumps({
    "imported": [name for name in ("mlflow", "tensorflow", "torch") if name in sys.modules],
    "error": report.error,
    "size": report.size,
    "inputs": sample.inputs,
    "keras": task.describe(sample.inputs),
    "litert": exported.describe(sample.inputs),
    "history": task.history,
    "texts": [text for text, _ in sample.train[0]],
    "uri": task.tracked.model_uri,
}))
"""
SERVE = """
import json, os, pathlib, sys

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Here it is the user who imports MLflow.
import mlflow, pandas, seqkit

[saved] = pathlib.Path("mlruns").rglob("seqkit.json")
try:
    refusal = seqkit.load(saved.parent)
except seqkit.errors.InputError as error:
    refusal = str(error)
model, inputs = mlflow.pyfunc.load_model(sys.argv[1]), sys.argv[2:]
frame = pandas.DataFrame({"text": inputs})
print(json.dumps([model.predict(inputs), model.predict(frame), refusal]))
"""
# As sitecustomize.py, it has each Python process note its start, and refuse any use of a network.
OFFLINE = """
import os, sys

def note(line):
    with open(os.path.join(os.path.dirname(__file__), "seen.txt"), "a") as seen:
        print(line, file=seen)

def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.send", "socket.getaddr", "socket.gethostby")):
        note(f"network {event} {arguments}")
        raise PermissionError("No network.")

note(f"started {sys.orig_argv[1:4]!r:.60}")
sys.addaudithook(refuse)
"""
# MLflow keeps its telemetry to itself under these, which would make its silence prove nothing.
TESTING = ("CI", "GITHUB_ACTIONS", "GITLAB_CI", "PYTEST_CURRENT_TEST", "DO_NOT_TRACK")


def python(folder, backend, *arguments):
    if not find_spec(backend):
        pytest.skip(f"needs {backend}")
    environment = {key: value for key, value in os.environ.items() if "MLFLOW" not in key}
    environment |= {"KERAS_BACKEND": backend, "SEQKIT_TRACKING": "on"}
    environment["SEQKIT_TRACKING_DIR"] = str(folder / "records")
    if (folder / "offline").exists():
        environment = {key: value for key, value in environment.items() if key not in TESTING}
        paths = [str(folder / "offline"), *filter(None, [environment.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Classes without a source file, as in a notebook: trained on JAX, tracked and exported."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "offline").mkdir()
    (folder / "offline/sitecustomize.py").write_text(OFFLINE)
    return folder, json.loads(python(folder, "jax", "-c", CLASSES + TRAIN).stdout)


def test_classes_defined_in_main_export(job):
    _, seen = job
    assert seen["error"] < 1e-4
    for wanted, got in zip(seen["keras"], seen["litert"], strict=True):
        assert got["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-4)


def test_the_training_process_imports_no_second_backend_and_no_mlflow(job):
    assert job[1]["imported"] == []


def test_by_default_no_process_uses_the_network(job):
    seen = job[0] / "offline/seen.txt"
    lines = seen.read_text()
    assert lines.count("seqkit.tracking.sender") == 2 and "seqkit.export" in lines
    assert "network" not in lines
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempt = f"import socket; socket.socket().connect_ex({server.getsockname()})"
        with pytest.raises(AssertionError, match="No network"):
            python(job[0], "jax", "-c", attempt)
    assert "network socket.connect" in seen.read_text()


def test_the_run_holds_options_versions_scores_plots_and_a_later_export(job):
    folder, seen = job
    with sqlite3.connect(folder / "mlflow.db") as store:
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]
        params = dict(store.execute("SELECT key, value FROM params"))
        tags = dict(store.execute("SELECT key, value FROM tags"))
        latest = dict(store.execute("SELECT key, value FROM latest_metrics"))
        [(digest,)] = store.execute("SELECT digest FROM datasets")
        losses = store.execute("SELECT value FROM metrics WHERE key = 'val_loss' ORDER BY step")
        assert [loss for (loss,) in losses] == pytest.approx(seen["history"]["val_loss"])
    assert (params["seed"], params["epochs"]) == ("7", "3")
    assert (tags["template"], tags["backend"]) == ("Reviews", "jax")
    assert {"version.jax", "version.keras", "version.seqkit"} <= set(tags)
    assert digest == tags["data.fingerprint"] == fingerprint(Sentiment.sample().train)
    assert (latest["export/none/bytes"], latest["export/none/error"]) == (
        seen["size"],
        seen["error"],
    )
    assert {file.name for file in folder.rglob("*.png")} == {"curves.png", "confusion.png"}


def test_no_training_text_is_stored(job):
    folder, seen = job
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert {"mlflow.db", "MLmodel", "model.keras", "reviews.tflite"} <= {f.name for f in files}
    stored = b"".join(file.read_bytes() for file in files).lower()
    assert not [text for text in seen["texts"] if text.lower().encode() in stored]


def test_the_logged_model_takes_raw_text_in_a_new_process(job):
    folder, seen = job
    done = python(folder, "torch", "-c", SERVE, seen["uri"], *seen["inputs"])
    labels = [record["label"].upper() for record in seen["keras"]]
    assert len(set(labels)) == 2
    *answers, refusal = json.loads(done.stdout.splitlines()[-1])
    assert answers == [labels, labels]
    assert "saved by the class Reviews" in refusal


def test_torch_alone_trains_and_export_names_its_extra(tmp_path, tmp_path_factory, monkeypatch):
    # An environment without the other packages: links to all the rest, in place of site-packages.
    absent = ("ai_edge_litert", "jax", "tensorflow")
    packages = tmp_path_factory.mktemp("packages")
    installed = {path.name: path for path in Path(sysconfig.get_path("purelib")).iterdir()}
    for name, path in (installed | {"seqkit": Path(seqkit.__file__).parent}).items():
        if not name.startswith(absent):
            (packages / name).symlink_to(path)
    monkeypatch.setenv("PYTHONPATH", str(packages))
    settings = ["--set", "track=false", "--set", "buckets=1"]
    done = python(tmp_path, "torch", "-S", "-m", "seqkit", "demo", *settings)
    assert 'pip install "seqkit[export]"' in done.stderr
    assert "The music was really wonderful!\tpositive" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["seqkit-demo"]
