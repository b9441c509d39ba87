"""A translation model's file, from bytes to bytes."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from support.text_files import SPACES, page_client, raw, refusal, texts

from seqkit import runtime
from seqkit.data.translation.packing import END
from seqkit.errors import InputError
from seqkit.export.flatbuffer import File
from seqkit.layers.tied import tied_embedding
from seqkit.templates import Translation
from seqkit.testing import check_file

pytestmark = pytest.mark.once
(TEST,) = Translation.sample().test
SOURCES = [source for source, _ in TEST]


@pytest.fixture(scope="module")
def made(checked, tmp_path_factory):
    task, folder = checked(Translation), tmp_path_factory.mktemp("translation")
    file = check_file(task, folder / "none.tflite", tolerance=1e-4)
    reports = [task.export(folder / f"{q}.tflite", q, data=TEST) for q in ("dynamic", "int8")]
    refused = refusal(task, TEST[:10], folder / "spoiled.tflite")
    return SimpleNamespace(task=task, file=file, reports=reports, refused=refused)


@settings(max_examples=300)
@given(texts([" cat", " sees", "A", " small", "ee"]))
@example("".join(SPACES) + "A cat" + "".join(SPACES) + "sees." + "".join(SPACES))
@example("\0 A\r\0\ncat \0")
def test_the_graph_tidies_and_tokenizes_as_python_does(made, text):
    translating = made.task.preprocessor
    (sentence,) = translating.reader.sources([text])
    (ids,) = translating.source.ids([sentence])
    assert made.file.call("tokenize", text=raw(text))["ids"].tolist() == ids.tolist()
    (limit,) = made.file.call("encode", text=raw(text))["limit"]
    usual = 10 + 2 * translating.ratio * len(ids)
    assert limit == (pytest.approx(usual, rel=0.01, abs=1) if sentence else 0)


@settings(max_examples=100)
@given(st.data())
def test_the_graph_writes_the_bytes_of_any_ids(made, data):
    target = made.task.preprocessor.target
    ids = st.integers(0, len(target) - 1) | st.sampled_from([0, 1, END, 1 + ord(" ")])
    ids = data.draw(st.lists(ids, min_size=1))
    joined = b"".join(target.vocabulary[i] for i in ids if i not in (1, END)).removeprefix(b" ")
    assert made.file.call("detokenize", ids=ids)["text"].tobytes() == (joined or b"\0")
    assert target.text(ids) == joined.decode(errors="replace")


def test_ten_thousand_steps_follow_one_run_of_the_model(made):
    translating, stream = made.task.preprocessor, made.file.new_stream()
    tokens = np.random.default_rng(0).integers(END + 1, len(translating.target), 10_000, np.int32)
    tokens[0] = END
    batch = {"source": translating.source.ids(SOURCES[:1])[0][None], "target": tokens[None]}
    expected = log_softmax(made.task.model.predict_on_batch(batch)[0], axis=1)
    memory = made.file.call("encode", text=raw(SOURCES[0]))
    del memory["limit"]
    steps = [stream.call("decode_step", tokens=token, **memory) for token in tokens[:, None]]
    found = np.concatenate([step["log_probabilities"] for step in steps])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_lists_and_attention_are_the_model_s(made):
    sentences = [*SOURCES[:3], "猫\n🙂", " "]
    lists = (model.n_best(sentences, beam=7) for model in (made.file, made.task))
    for found, expected in zip(*lists, strict=True):
        assert dict(found) == pytest.approx(dict(expected), abs=1e-4)
    found, expected = (model.attention(SOURCES[0]) for model in (made.file, made.task))
    assert found[:2] == expected[:2]
    np.testing.assert_allclose(found[2], expected[2], atol=1e-4)
    with pytest.raises(InputError, match=r"Input 2 has 1,\d+ subwords"):
        made.file.predict(["A cat.", "cat " * 1100])


def test_sentences_that_take_turns_do_not_meet(made):
    def steps(sentence):
        memory, stream = made.file.call("encode", text=raw(sentence)), made.file.new_stream()
        del memory["limit"]
        for token in (END, 258, 260, 270):
            yield stream.call("decode_step", tokens=[token], **memory)["log_probabilities"]

    sentences = SOURCES[0], "A frog."
    first, second, again = (list(steps(sentence)) for sentence in (*sentences, sentences[0]))
    assert np.array_equal(first, again) and not np.allclose(first, second)
    in_turn = list(zip(*map(steps, sentences), strict=True))
    assert np.array_equal(in_turn, np.stack([first, second], axis=1))


def test_a_step_has_no_loop_and_the_tied_table_is_stored_once(made):
    graph = File.read(made.file.content).signatures["decode_step"].graph
    assert "WHILE" not in {op.kind for op in graph.ops}
    table = tied_embedding(made.task.model).get_weights()[0]
    for path in made.file.source, *(report.path for report in made.reports):
        graphs = File.read(runtime.load(path).content).graphs
        constants = [t.data for graph in graphs for t in graph.tensors() if t.data is not None]
        assert len({data.tobytes() for data in constants if data.shape == table.shape}) == 1


def test_quantized_files_are_scored_and_a_bad_one_is_refused(made):
    for report in made.reports:
        assert report.before.scores == pytest.approx(made.task.evaluate(TEST))
        assert report.after.scores == pytest.approx(runtime.load(report.path).evaluate(TEST))
        assert report.after.scores["bleu"] > 85 and report.size < 0.8 * report.before.size
    assert "bleu goes from" in made.refused


def test_the_gauge_holds_out_what_fit_does(made):
    (train,) = made.task.sample().train
    held_out = made.task.prepare((train,), (), made.task.preprocessor)[2]
    assert made.task.gauge((train,), ()).count == len(held_out) < len(train) / 5


def test_the_page_s_client_gives_the_model_s_answers(made):
    translate = page_client("translation.md", made.file.source)["translate"]
    sentences = [*SOURCES[:8], "", "\u3000", "A pa\u0301jaro\r\nsees. ", "dog " * 20, "?"]
    assert list(map(translate, sentences)) == made.task.predict(sentences)
    assert made.file.metadata["app"] == {"start": 11, "end": 11, "normalization": "NFC"}
