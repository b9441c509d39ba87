"""Each template's plots, and its logged model behind MLflow's own parsing of requests."""

import base64
import importlib
import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import soundfile

from seqkit.cli.loading import find_template
from seqkit.templates import (
    Clickstream,
    Forecast,
    LanguageModel,
    Sentiment,
    SpeechCommands,
    Translation,
    pyfunc,
)

pytestmark = pytest.mark.once


@pytest.fixture
def post(monkeypatch):
    """Answers a request as `mlflow models serve` does."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow.models import Model
    from mlflow.pyfunc import PyFuncModel, scoring_server

    from seqkit.tracking.upload import signature

    monkeypatch.setenv(scoring_server._SERVER_MODEL_PATH, "model")

    def post(task, **request):
        described = Model(signature=signature(pyfunc.params(task)))
        model = PyFuncModel(described, pyfunc.Model(task))
        reply = scoring_server.invocations(json.dumps(request), "application/json", model, None)
        return json.loads(reply.response)["predictions"]

    return post


def as_file(samples, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return base64.b64encode(file.getvalue()).decode()


def texts(inputs):
    rows = [{"anything": text} for text in inputs]
    return [{"inputs": inputs}, {"instances": rows}, {"dataframe_records": rows}]


def visits(inputs):
    rows = [{"visit": visit} for visit in inputs]
    log = [[number, item] for number, visit in enumerate(inputs) for item in visit]
    return [
        {"inputs": [" ".join(visit) for visit in inputs]},
        {"inputs": rows},
        {"dataframe_records": rows},
        {"dataframe_split": {"columns": ["session", "item"], "data": log}},
    ]


def series(inputs):
    rows = pd.DataFrame(inputs[0]).to_dict("records")
    return [
        {"inputs": pd.DataFrame(rows).to_dict("list")},
        {"inputs": rows},
        {"dataframe_records": rows},
    ]


def clips(inputs):
    rows = [{"samples": samples.tolist(), "rate": rate} for samples, rate in inputs]
    files = [{"base64": as_file(*clip)} for clip in inputs]
    return [{"inputs": rows}, {"dataframe_records": rows}, {"inputs": files}]


CASES = [
    (Sentiment, texts, {}, "confusion"),
    (Translation, texts, {"beam": 1}, "attention"),
    (LanguageModel, texts, {"length": 3, "temperature": 0.0}, "surprise"),
    (Clickstream, visits, {"top": 2}, "reach"),
    (Forecast, series, {"horizon": 2}, "forecast"),
    (SpeechCommands, clips, {}, "confusion"),
]


@pytest.mark.parametrize(("kind", "requests", "options", "plot"), CASES)
def test_it_has_a_plot_and_answers_requests(kind, requests, options, plot, checked, post):
    task, sample = checked(kind), kind.sample()
    inputs = sample.inputs[:1] if kind is Forecast else sample.inputs
    wanted = task.predict(inputs, **options)
    for request in requests(inputs):
        assert post(task, **request, params=options) == wanted
    described = post(task, **request, params=options | {"describe": True})
    assert set(task.describe(inputs, **options)[0]) <= set(described[0])

    held_out = task.prepare(sample.train, (), task.preprocessor)[2]
    [(name, figure)] = task.plots(held_out).items()
    assert name == plot and figure.axes[0].has_data()


def test_a_request_reads_none_of_the_servers_files(checked, post, monkeypatch):
    from mlflow.exceptions import MlflowException

    soundfile.write("clip.wav", *SpeechCommands.sample().inputs[0])
    pd.DataFrame(Forecast.sample().inputs[0]).to_csv("load.csv", index=False)
    for kind, file in ((SpeechCommands, "clip.wav"), (Forecast, "load.csv")):
        for inputs in (file, [file], [[file]]):
            with pytest.raises(MlflowException, match="A server reads no files"):
                post(checked(kind), inputs=inputs)
    [record] = post(checked(Clickstream), inputs=["load.csv"], params={"describe": True})
    assert record["unknown"] == ["load.csv"]
    monkeypatch.delenv("__pyfunc_model_path__")
    speech = checked(SpeechCommands)
    assert pyfunc.Model(speech).predict(["clip.wav"]) == speech.predict(["clip.wav"])


OWN = """
from seqkit.templates import Sentiment
from wording import loud

TEXTS = ["a private review"]

class Loud(Sentiment):
    def predict(self, inputs):
        return [loud(text) for text in inputs]

class Built(Sentiment):
    def build_tokenizer(self, texts):
        return super().build_tokenizer(TEXTS)
"""
ELSEWHERE = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0]().predict(['hi']))"


@pytest.mark.parametrize("way", ["module", "file.py:Class"])
def test_a_users_class_travels_with_its_neighbours_if_it_answers(way, checked, monkeypatch):
    Path("own").mkdir()
    Path("own/reviews.py").write_text(OWN)
    Path("own/wording.py").write_text("def loud(text):\n    return text.upper()\n")
    monkeypatch.syspath_prepend("own")
    for name in ("Loud", "Built"):
        if way == "module":
            task = getattr(importlib.import_module("reviews"), name)()
        else:
            task = find_template(f"own/reviews.py:{name}")()
        vars(task).update(vars(checked(Sentiment)))
        pyfunc.save(task, Path(name))
    for name in ("reviews", "wording", "seqkit_user_reviews"):
        sys.modules.pop(name, None)
    assert not list(Path("Built").glob("*.pickle"))
    [code] = Path("Loud").glob("*.pickle")
    assert b"private" not in code.read_bytes()
    done = subprocess.run(
        [sys.executable, "-c", ELSEWHERE], input=code.read_bytes(), capture_output=True
    )
    assert done.stdout.strip() == b"['HI']", done.stderr
