"""A sentiment model's file, from a text's bytes to probabilities."""

import re
import shutil
import string
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from support.clients import answers
from support.text_files import SPACES, texts

import seqkit
from seqkit.errors import ExportError, InputError, SeqkitError
from seqkit.templates import Sentiment
from seqkit.testing import check_file

pytestmark = pytest.mark.once
SAMPLE = Sentiment.sample()
TEXTS = ["", "The FOOD was\tWonderful!", "naïve ＡＷＦＵＬ 日本語 🙂", "The film was poor. " * 600]


@pytest.fixture(scope="module")
def made(checked, tmp_path_factory):
    task, folder = checked(Sentiment), tmp_path_factory.mktemp("sentiment")
    file = check_file(task, folder / "none.tflite", tolerance=1e-4)
    # Without `data`, the gauge finds what training held out.
    reports = [
        task.export(folder / "dynamic.tflite", "dynamic"),
        task.export(folder / "int8.tflite", "int8", data=SAMPLE.test),
    ]
    return SimpleNamespace(task=task, file=file, reports=reports)


def raw(text):
    """All that an app does to a text."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).encode()


def by_the_page(pieces, text):
    """The tokenizer as the page describes it, with none of seqkit's code."""
    vocabulary = [b"", *(bytes([byte]) for byte in range(256)), *map(str.encode, pieces)]
    marks = re.compile(b"[%b]" % re.escape(string.punctuation.encode()))
    ids = []
    for word in marks.sub(rb" \g<0> ", raw(text).replace(b"\0", b"")).split():
        rest = b" " + word
        while rest:
            piece = max(filter(rest.startswith, vocabulary), key=len)
            ids.append(vocabulary.index(piece))
            rest = rest[len(piece) :]
    return ids or [0]


@pytest.mark.parametrize(
    ("text", "golden"),
    [
        ("", [0]),
        ("É", [33, 196, 170]),
        ("e\u0301", [33, 196, 170]),
        ("🙂", [33, 241, 160, 154, 131]),
        ("日本", [33, 231, 152, 166, 231, 157, 173]),
    ],
)
def test_a_second_tokenizer_gives_the_golden_ids(made, text, golden):
    pieces = made.file.metadata["preprocessor"]["config"]["pieces"]
    assert by_the_page(pieces, text) == golden
    assert made.file.call("tokenize", text=raw(text))["ids"].tolist() == golden


@settings(max_examples=300)
@given(texts(["the", " wonder", "ful", "AWFUL", "fil", "was", "ß", "ﬁ", "İ", ",", "?!"]))
@example("good".join(SPACES))
@example("\0goo\0d \0")
def test_the_graph_tokenizes_as_training_does(made, text):
    tokenizer = made.task.preprocessor.tokenizer
    found = made.file.call("tokenize", text=raw(text))["ids"].tolist()
    assert found == (tokenizer.encode([text])[0].tolist() or [0])
    assert found == by_the_page(tokenizer.pieces, text)


def test_any_length_and_any_padding_give_the_model_s_probabilities(made):
    expected = made.task.probabilities(TEXTS)
    np.testing.assert_allclose(made.file.probabilities(TEXTS), expected, atol=1e-4)
    padded = made.file.call("predict", text=raw(TEXTS[1]).ljust(5000, b"\0"))["probabilities"]
    np.testing.assert_allclose(padded, expected[1], atol=1e-4)


def test_bytes_that_are_not_utf8_still_get_an_answer(made):
    answer = made.file.call("predict", text=bytes(range(256)) + b"\xff" * 9)["probabilities"]
    assert answer.sum() == pytest.approx(1)


def test_quantized_files_are_scored(made):
    dynamic, int8 = made.reports
    assert int8.before.scores == made.task.evaluate(*SAMPLE.test)
    assert int8.after.scores == seqkit.runtime.load(int8.path).evaluate(*SAMPLE.test)
    assert dynamic.before.scores["accuracy"] == max(made.task.history["val_accuracy"])
    assert all(r.after.scores["accuracy"] > 0.9 and r.size < r.before.size for r in made.reports)


def test_a_ruined_file_is_refused_where_the_score_cannot_fall(made, monkeypatch):
    monkeypatch.setattr("seqkit.export.quantization.calibration._range", lambda *_: (-1e-3, 1e-3))
    wrong = [("The film was wonderful.", "negative"), ("The film was awful.", "positive")]
    with pytest.raises(ExportError, match=r"of their spread, and may move by 0\.25"):
        made.task.export("reviews.tflite", "int8", data=wrong)


def test_the_test_vectors_of_a_quantized_file_allow_no_other_id(made):
    file = seqkit.runtime.load(made.reports[1].path)
    file.self_test()
    file.metadata["tests"][-1]["outputs"]["ids"][0] += 1
    with pytest.raises(SeqkitError, match="tokenize gives"):
        file.self_test()


def test_it_says_that_it_cannot_stream(made):
    with pytest.raises(InputError, match="cannot stream"):
        made.file.new_stream()
    with pytest.raises(ExportError, match="cannot stream"):
        made.task.export("micro.tflite", target="micro")


def test_int8_asks_for_data_that_a_saved_model_does_not_hold(made):
    made.task.save("model")
    with pytest.raises(InputError, match=r"calibrated on real data.*--data"):
        seqkit.load("model").export("model.tflite", "int8")
    assert not Path("model.tflite").exists()


def test_the_page_s_client_and_the_runtime_need_only_numpy_and_litert(made):
    shutil.copy(made.file.source, "reviews.tflite")
    some = [*SAMPLE.inputs, *TEXTS[1:]]
    by_client, by_runtime = answers(
        "sentiment.md",
        f"list(map(classify, {some}))",
        f"seqkit.runtime.load('reviews.tflite').predict({some})",
    )
    assert by_client == by_runtime == made.task.predict(some)
