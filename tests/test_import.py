"""Importing seqkit loads no backend, and leaves Keras with one that it can load."""

import json
import os
import subprocess
import sys

import pytest

import seqkit
from seqkit import backend

pytestmark = pytest.mark.once


def test_import_loads_nothing_heavy():
    heavy = ["jax", "keras", "llvmlite", "mlflow", "numpy", "tensorflow", "torch"]
    code = f"import seqkit, sys; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_name_resolves():
    assert all(getattr(seqkit, name) for name in dir(seqkit))
    assert not hasattr(seqkit, "nothing")


@pytest.mark.parametrize(
    ("variable", "setting", "installed", "expected"),
    [
        (None, None, {"torch"}, "torch"),
        (None, None, {"jax", "tensorflow"}, "tensorflow"),
        (None, "torch", {"jax", "tensorflow"}, "jax"),
        (None, "torch", {"jax", "torch"}, "torch"),
        (None, "numpy", {"jax"}, "numpy"),
        ("torch", "jax", {"jax"}, "torch"),
        (None, None, set(), "tensorflow"),
    ],
)
def test_choice_of_backend(variable, setting, installed, expected, tmp_path, monkeypatch):
    environment = {"KERAS_HOME": str(tmp_path)} | ({"KERAS_BACKEND": variable} if variable else {})
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(backend, "find_spec", installed.__contains__)
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    if setting:
        (tmp_path / "keras.json").write_text(json.dumps({"backend": setting}))
    backend.prefer_installed()
    assert backend.configured() == expected
