"""Bad input gets one message and a non-zero exit, before any training."""

import subprocess
import sys
from pathlib import Path

import pytest

from seqkit.templates import Sentiment

pytestmark = pytest.mark.once

FILES = {
    "good.csv": "text,label\nfine,yes\nawful,no\n",
    "columns.csv": "[bold]words,label\nfine,yes\nawful,no\n",
    "one.csv": "text,label\nfine,yes\ngood,yes\n",
    "empty.py": "",
    "broken.py": "\nimport no_such_module\n",
    "notes/keep.txt": "mine",
}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train sentiment missing.csv --out m", "no file or folder missing.csv"),
        ("train sentiment good.csv --validation [/v].csv --out m", "[/v].csv"),
        ("train sentiment columns.csv --out m", "no column 'text'; its columns are ['[bold]words'"),
        ("train sentiment one.csv --out m", "at least two classes"),
        ("train sentiment good.csv --out m --set epoch=3", "Did you mean 'epochs'?"),
        ("train sentiment good.csv --out m --set epochs=many", "got 'many'"),
        ("train sentiment good.csv --out notes", "is not a seqkit model"),
        ("train sentiment good.csv --out good.csv/m", "is a file"),
        ("train sentimnet good.csv --out m", "Did you mean 'sentiment'?"),
        ("train empty.py good.csv --out m", "empty.py:MyTemplate"),
        ("train empty.py:Mine good.csv --out m", "no template class 'Mine'"),
        ("train broken.py:Mine good.csv --out m", "broken.py, line 2: ModuleNotFoundError"),
        ("train absent.py:Mine good.csv --out m", "no file or folder absent.py"),
        ("demo --out good.csv", "is a file"),
        ("evaluate absent good.csv --json", "no file or folder absent"),
        ("evaluate notes good.csv", "seqkit train"),
        ("evaluate good.csv good.csv", "not a TFLite file"),
        ("predict notes missing.csv", "no file or folder missing.csv"),
        ("predict notes reviews.xlsx", "no file or folder reviews.xlsx"),
        ("predict notes data/test.json", "test.json"),
        ("predict notes data/test.rows", "test.rows"),
        ("predict notes ./reviews", "no file or folder reviews"),
        ("predict notes reviews/", "no file or folder reviews"),
        ("export notes --out m.tflite --quantize int4", "got 'int4'"),
        ("export notes --out m.tflite --quantize int8 --data gone.csv", "no file or folder gone"),
        ("export notes --out m.tflite --target watch", "got 'watch'"),
        ("export notes --out m.tflite --target micro --quantize dynamic", "no dynamic-range"),
        ("export notes --out good.csv", "does not end in .tflite"),
        ("export good.csv --out m.tflite", "is a file"),
        ("inspect absent.tflite", "no file or folder absent.tflite"),
        ("inspect notes", "is a folder"),
        ("inspect good.csv --code swift", "not a TFLite file"),
        ("inspect good.csv --code swift --json", "Choose one"),
    ],
)
def test_one_message(command, message, seqkit, monkeypatch):
    monkeypatch.setattr(Sentiment, "build_network", lambda *_: pytest.fail("Training began."))
    for name, content in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    done = seqkit(*command.split())
    assert (done.status, done.out) == (1, "")
    [line] = done.err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert {path.as_posix() for path in Path().rglob("*.*") if path.suffix != ".pyc"} == set(FILES)


@pytest.mark.parametrize(
    ("backend", "message"), [("torch", 'pip install "seqkit[torch]"'), ("tf", "got 'tf'")]
)
def test_a_backend_that_is_not_there_is_named(backend, message, seqkit, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    monkeypatch.setitem(sys.modules, "torch", None)
    done = seqkit("demo")
    assert done.status == 1
    assert message in done.err


def test_an_unknown_flag_is_a_usage_error(seqkit):
    done = seqkit("train", "sentiment", "data.csv", "--out", "m", "--fast")
    assert done.status == 2
    assert "No such option" in done.err


def test_help_loads_no_backend():
    command = [sys.executable, "-X", "importtime", "-m", "seqkit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "keras", "mlflow", "numpy", "tensorflow", "torch"}
    assert "evaluate" in done.stdout
