"""An export that fails says why, and leaves the destination as it was."""

import errno
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

from seqkit.cells import Cell
from seqkit.errors import ExportError, InputError, MissingExtraError
from seqkit.export import pipeline, to_tflite
from seqkit.layers import GRU, Recurrent

pytestmark = pytest.mark.once


def sequential(*layers, batch_size=None):
    return keras.Sequential([keras.Input((None, 3), batch_size), *layers])


@pytest.fixture
def path(tmp_path):
    """A destination with an older file, which must be all that is there afterwards."""
    path = tmp_path / "out" / "model.tflite"
    path.parent.mkdir()
    path.write_bytes(b"older")
    yield path
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"older"


class InverseErfCell(Cell):
    def build(self, input_shape):
        self.kernel = self.add_weight(shape=(input_shape[-1], self.units))

    def step(self, inputs, state):
        output = ops.erfinv(0.9 * ops.tanh(ops.matmul(inputs, self.kernel) + state[0]))
        return output, [output]


def test_an_unsupported_op_is_named(path):
    with pytest.raises(ExportError, match="uses Erfinv, for which TFLite has no builtin"):
        to_tflite(sequential(Recurrent(InverseErfCell(4))), path)


class Fickle(keras.Model):
    """Answers differently in any process but the one that made it."""

    def __init__(self, home, **kwargs):
        super().__init__(**kwargs)
        self.home, self.gru = home, GRU(4, dtype="mixed_float16")

    def call(self, inputs):
        return self.gru(inputs) * (1.0 if os.getpid() == self.home else 1.25)

    def get_config(self):
        return {"home": self.home}


def test_a_file_that_disagrees_with_the_model_is_not_written(path):
    model = Fickle(os.getpid())
    model(np.ones((1, 2, 3)))
    with pytest.raises(InputError, match=r"inputs=keras\.Input"):
        to_tflite(model, path)
    with pytest.raises(ExportError, match=r"differs from the original by 0\.2\d? .* is 0\.05"):
        to_tflite(model, path, inputs=keras.Input((None, 3)))


def test_a_dead_converter_is_an_ordinary_error(path, tmp_path, monkeypatch):
    model, inputs = sequential(keras.layers.Dense(2)), np.ones((1, 4, 3))
    before = model.predict_on_batch(inputs)
    (tmp_path / "sitecustomize.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ExportError, match="killed by signal 9"):
        to_tflite(model, path)
    np.testing.assert_array_equal(model.predict_on_batch(inputs), before)


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_full_disk_is_an_ordinary_error(path, monkeypatch, call):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, call, fail)
    with pytest.raises(ExportError, match="No space left"):
        pipeline.put(path, b"newer")


def test_a_process_that_is_killed_while_it_writes_leaves_the_older_file(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(b"older")
    code = (
        "import os, pathlib, sys\n"
        "from seqkit.export import pipeline\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "pipeline.put(pathlib.Path(sys.argv[1]), b'newer')"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -9
    assert list(tmp_path.rglob("*.tflite")) == [path] and path.read_bytes() == b"older"
    pipeline.put(path, b"newer")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"newer"


def test_a_model_that_gives_nan_is_refused(path):
    model = sequential(
        keras.layers.Dense(2, kernel_initializer=keras.initializers.Constant(np.nan))
    )
    with pytest.raises(ExportError, match="not finite"):
        to_tflite(model, path)


@pytest.mark.parametrize("package", ["tensorflow", "ai_edge_litert"])
def test_a_missing_extra_is_named(package, path, monkeypatch):
    model = sequential(GRU(2))
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingExtraError, match=r"seqkit\[export\]"):
        to_tflite(model, path)


def test_bad_arguments_are_refused_before_conversion(path):
    model = sequential(GRU(2))
    for options, message in (
        ({"quantize": "int8"}, "Pass samples"),
        ({"quantize": "half"}, "got 'half'"),
        ({"target": "watch"}, "got 'watch'"),
        ({"quantize": "dynamic", "target": "micro"}, "no dynamic-range"),
        ({"max_loss": 0.1}, "Pass `metric`"),
        ({"tolerance": -1}, "at least 0"),
    ):
        with pytest.raises(InputError, match=message):
            to_tflite(model, path, **options)
    with pytest.raises(InputError, match="not a writable folder"):
        to_tflite(model, path / "inside.tflite")
    with pytest.raises(InputError, match="is a folder"):
        to_tflite(model, path.parent)
    with pytest.raises(InputError, match="does not end in"):
        to_tflite(model, path.with_suffix(".csv"))
    with pytest.raises(InputError, match="got GRU"):
        to_tflite(model.layers[0], path)
    with pytest.raises(InputError, match=r"\(None, None, 3\)\]; got \[\[\(1, 4, 2\)"):
        to_tflite(model, path, samples=[np.ones((1, 4, 2))])
    with pytest.raises(ExportError, match="'memory' has stateful=True"):
        to_tflite(sequential(GRU(2, stateful=True, name="memory"), batch_size=1), path)


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
def test_a_visible_gpu_does_not_change_the_ops(tmp_path, monkeypatch):
    model = sequential(keras.layers.LSTM(4, return_sequences=True), GRU(4))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    visible = to_tflite(model, tmp_path / "visible.tflite")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert to_tflite(model, tmp_path / "hidden.tflite").ops == visible.ops
