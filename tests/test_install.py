"""The package as users get it: built, installed in a clean environment, and run from elsewhere.

By default this covers the wheel with one backend, on this Python. To cover git and every backend's
extra, set SEQKIT_TEST_PYTHONS to the interpreters to try, separated like PATH.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seqkit.backend import BACKENDS

pytestmark = pytest.mark.once

ROOT = Path(__file__).parents[1]
PYTHONS = [path for path in os.environ.get("SEQKIT_TEST_PYTHONS", "").split(os.pathsep) if path]
CASES = [("wheel", "jax", sys.executable)]
CASES += [("git", "tensorflow,export", python) for python in PYTHONS]
CASES += [("wheel", f"{backend},export", python) for python in PYTHONS for backend in BACKENDS]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def source(kind, folder):
    if kind == "wheel":
        uv("build", "--wheel", "--out-dir", folder, ROOT)
        return next(folder.glob("*.whl")).as_uri()
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize(("kind", "extras", "python"), CASES)
def test_the_demo_runs(kind, extras, python, tmp_path):
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    uv("venv", "--python", python, scripts.parent)
    uv("pip", "install", "--python", scripts.parent, f"seqkit[{extras}] @ {source(kind, tmp_path)}")
    unset = ("KERAS_BACKEND", "PYTHONPATH", "SEQKIT_TRACKING", "MLFLOW_TRACKING_URI")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["KERAS_HOME"] = str(tmp_path)
    if "export" in extras:  # That brings TensorFlow, which Keras would choose.
        environment["KERAS_BACKEND"] = extras.split(",")[0]

    demo = subprocess.run(
        [scripts / "seqkit", "demo"], env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert "The music was really wonderful!\tpositive" in demo.stdout
    assert "Honestly, the plot was dull.\tnegative" in demo.stdout
    assert "Tracked as MLflow run" in demo.stderr and (tmp_path / "mlflow.db").exists()
    assert (tmp_path / "seqkit-demo/model.tflite").exists() == ("export" in extras)
    assert ('pip install "seqkit[export]"' in demo.stderr) == ("export" not in extras)
    assert ("model.tflite" in demo.stdout) == ("export" in extras)
    ours = ("Training", "Epoch", "The model", "Tracked", "Converting", "Wrote", "Not exported", " ")
    assert [line for line in demo.stderr.splitlines() if not line.startswith(ours)] == []
    shutil.rmtree(scripts.parent)
