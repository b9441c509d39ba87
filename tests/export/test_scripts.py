"""Whole jobs in new processes, as users run them."""

import json
import os
import sqlite3
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

import seqkit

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

sample = Reviews.sample()
"""
TRAIN = """
import json, sys

task = Reviews(epochs=3, buckets=1, seed=7).fit(*sample.train)
report = task.export("reviews.tflite")
exported = seqkit.runtime.load("reviews.tflite")
print(json.dumps({
    "imported": [name for name in ("mlflow", "tensorflow", "torch") if name in sys.modules],
    "error": report.error,
    "keras": task.describe(sample.inputs),
    "litert": exported.describe(sample.inputs),
    "history": task.history,
    "texts": [text for text, _ in sample.train[0]],
    "uri": task.tracked.model_uri,
}))
"""
SERVE = """
import json, sys
import mlflow, pandas

model = mlflow.pyfunc.load_model(sys.argv[1])
frame = pandas.DataFrame({"text": sample.inputs})
print(json.dumps([model.predict(sample.inputs), model.predict(frame)]))
"""


def python(folder, backend, *arguments):
    if not find_spec(backend):
        pytest.skip(f"needs {backend}")
    environment = {key: value for key, value in os.environ.items() if "MLFLOW" not in key}
    environment |= {"KERAS_BACKEND": backend, "SEQKIT_TRACKING": "on"}
    environment |= {"MLFLOW_DISABLE_TELEMETRY": "true"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Classes without a source file, as in a notebook: trained on JAX, tracked and exported."""
    folder = tmp_path_factory.mktemp("job")
    return folder, json.loads(python(folder, "jax", "-c", CLASSES + TRAIN).stdout)


def test_classes_defined_in_main_export(job):
    _, seen = job
    assert seen["error"] < 1e-4
    for wanted, got in zip(seen["keras"], seen["litert"], strict=True):
        assert got["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-4)


def test_the_training_process_imports_no_second_backend_and_no_mlflow(job):
    assert job[1]["imported"] == []


def test_the_run_holds_options_versions_and_scores(job):
    folder, seen = job
    with sqlite3.connect(folder / "mlflow.db") as store:
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]
        params = dict(store.execute("SELECT key, value FROM params"))
        tags = dict(store.execute("SELECT key, value FROM tags"))
        losses = store.execute("SELECT value FROM metrics WHERE key = 'val_loss' ORDER BY step")
        assert [loss for (loss,) in losses] == pytest.approx(seen["history"]["val_loss"])
    assert (params["seed"], params["epochs"]) == ("7", "3")
    assert (tags["template"], tags["backend"]) == ("Reviews", "jax")
    assert {"version.jax", "version.keras", "version.seqkit"} <= set(tags)


def test_no_training_text_is_stored(job):
    folder, seen = job
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert {"mlflow.db", "MLmodel", "model.keras", "reviews.tflite"} <= {f.name for f in files}
    stored = b"".join(file.read_bytes() for file in files).lower()
    assert not [text for text in seen["texts"] if text.lower().encode() in stored]


def test_the_logged_model_takes_raw_text_in_a_new_process(job):
    folder, seen = job
    done = python(folder, "torch", "-c", CLASSES + SERVE, seen["uri"])
    labels = [record["label"] for record in seen["keras"]]
    assert len(set(labels)) == 2
    assert json.loads(done.stdout.splitlines()[-1]) == [labels, labels]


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
