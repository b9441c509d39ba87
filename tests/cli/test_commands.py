"""From a CSV file to a TFLite file and its answers, on the current backend."""

import io
import json
import re
import subprocess
import sys
from collections import Counter

import pytest
from ai_edge_litert import schema_py_generated as schema

from seqkit import runtime
from seqkit.cli import main

TASK = """
from seqkit.templates import Sentiment

print("A user's file may print.")

class Mine(Sentiment):
    def describe(self, inputs):
        return [{**record, "by": "Mine"} for record in super().describe(inputs)]
"""
TEXTS = ["The food was wonderful.", "[bold]dull[/] \x1b[2J\tżółć", "", "The film was poor. " * 80]


@pytest.fixture(scope="module")
def made(data, tmp_path_factory):
    """A folder with task.py, the model that it trained and that model's TFLite file."""
    folder = tmp_path_factory.mktemp("made")
    (folder / "task.py").write_text(TASK)
    settings = ["--set", "epochs=4", "--set", "buckets=1", "--set", "track=false"]
    for command in (
        ["train", f"{folder}/task.py:Mine", data / "train.csv", "--out", folder / "m", *settings],
        ["export", folder / "m", "--out", folder / "m.tflite", "--quantize", "dynamic"],
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(list(map(str, command)))
    return folder


def test_the_file_scores_and_answers_like_the_model(seqkit, made, data):
    saved, file = [made / "m", "--import", made / "task.py"], made / "m.tflite"
    scores = json.loads(seqkit("evaluate", *saved, data / "test.csv", "--json").out)
    assert scores["accuracy"] > 0.9
    done = seqkit("evaluate", file, data / "test.csv", "--json")
    assert json.loads(done.out) == pytest.approx(scores, abs=0.011)
    assert done.err == ""
    expected = json.loads(seqkit("predict", *saved, *TEXTS, "--json").out)
    actual = json.loads(seqkit("predict", file, *TEXTS, "--json").out)
    assert [record["text"] for record in actual] == TEXTS
    assert {record["by"] for record in expected} == {"Mine"}
    for wanted, got in zip(expected, actual, strict=True):
        assert got["probabilities"] == pytest.approx(wanted["probabilities"], abs=0.05)


def test_predict_reads_texts_files_and_standard_input(seqkit, made, data, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"first line\r\nsecond line\n")))
    done = seqkit("predict", made / "m.tflite", "-", TEXTS[0], data / "test.csv")
    rows = [line.split("\t") for line in done.out.splitlines()]
    assert [row[0] for row in rows[:4]] == ["text", "first line", "second line", TEXTS[0]]
    assert rows[3][1] == "positive"
    assert len(rows) == len((data / "test.csv").read_text().splitlines()) + 3


def test_predict_writes_a_table_that_starts_no_formula(seqkit, made, tmp_path):
    (source := tmp_path / "new.csv").write_bytes("text\n=1+1 café\n".encode("cp1252"))
    command = ["predict", made / "m.tflite", source, "--set", "encoding=cp1252", "--out"]
    assert "option encoding" in seqkit(*command[:3]).err
    assert seqkit(*command, "answers.csv")[:2] == (0, "")
    header, row = (tmp_path / "answers.csv").read_text("utf-8-sig").splitlines()
    assert header == "text,label,probability" and row.startswith("'=1+1 café,")
    assert "among the inputs" in seqkit(*command, "new.csv").err
    assert "must end in" in seqkit(*command, "answers.xlsx").err
    assert source.read_bytes().startswith(b"text\n=")


def test_predict_says_which_arguments_are_paths(seqkit, made, tmp_path):
    (tmp_path / "good").mkdir()
    (tmp_path / "good/1.txt").write_text("From the folder.")
    texts = ["bad", "4.5/5.0", "good/bad", "amazon.com", "https://a.org/b.html", "See a.pdf"]
    done = seqkit("predict", made / "m.tflite", "good", *texts, "--json")
    assert [record["text"] for record in json.loads(done.out)] == ["From the folder.", *texts]
    [line] = done.err.splitlines()
    assert line.startswith("Reading the folder good.")


def test_text_stays_text_on_a_terminal(seqkit, made, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    done = seqkit("predict", made / "m.tflite", TEXTS[1])
    assert "─" in done.out
    assert "[bold]dull[/]  [2J żółć" in done.out


def test_the_file_holds_the_labels_and_no_training_text(made, data):
    assert runtime.load(made / "m.tflite").preprocessor.labels == ["negative", "positive"]
    content = (made / "m.tflite").read_bytes().lower()
    assert b" wonderful" in content
    assert b" was " not in content
    assert str(data).encode().lower() not in content


@pytest.mark.once
def test_inspect_accounts_for_the_file(seqkit, made):
    content = (file := made / "m.tflite").read_bytes()
    found = json.loads(seqkit("inspect", file, "--json").out)
    assert found["size"] == sum(found["bytes"].values()) == len(content)
    assert min(found["bytes"].values()) > 0
    model = schema.ModelT.InitFromPackedBuf(content)
    ops = (op for graph in model.subgraphs for op in graph.operators)
    counts = Counter(model.operatorCodes[op.opcodeIndex].builtinCode for op in ops)
    assert {getattr(schema.BuiltinOperator, op): n for op, n in found["ops"].items()} == counts
    done = seqkit("inspect", file)
    assert (done.status, done.err) == (0, "")
    for line in ("quantize: dynamic", r"in +text +uint8 +\(any\)", '"negative", "positive"'):
        assert re.search(line, done.out)
    assert re.search(r"test vectors: all [1-9] pass here$", done.out)
    code = seqkit("inspect", file, "--code", "kotlin").out
    assert "class MModel(" in code
    assert "fun predict(text: String): FloatArray" in code


@pytest.mark.once
def test_inspect_fails_a_file_that_does_not_give_its_answers(seqkit, made, tmp_path):
    content = (made / "m.tflite").read_bytes()
    changed = re.sub(rb'("probabilities":\[)\d', rb"\g<1>7", content, count=1)
    (tmp_path / "changed.tflite").write_bytes(changed)
    done = seqkit("inspect", "changed.tflite")
    assert done.status == 1
    assert "test vectors: FAIL here: predict gives" in done.out


def test_the_file_runs_without_keras_a_backend_or_a_table_library(made):
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['keras', 'tensorflow', 'jax', 'torch', 'mlflow']))\n"
        "sys.modules.update(dict.fromkeys(['duckdb', 'pandas', 'pyarrow', 'python_calamine']))\n"
        "import seqkit.cli\n"
        "seqkit.cli.main(['predict', *sys.argv[1:]])"
    )
    command = [sys.executable, "-c", code, made / "m.tflite", TEXTS[0], "The plot was awful."]
    done = subprocess.run(command, capture_output=True, text=True)
    labels = [line.split("\t")[1] for line in done.stdout.splitlines()]
    assert labels == ["label", "positive", "negative"], done.stderr
