"""The exported file, from the bytes of ids to the bytes of ids."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.clients import answers

import seqkit
from seqkit.data.clicks.visits import spelling
from seqkit.errors import ExportError, InputError
from seqkit.export.flatbuffer import File
from seqkit.templates import Clickstream
from seqkit.testing import check_file

pytestmark = pytest.mark.once
SAMPLE = Clickstream.sample()
RENAMED = {"mug": 7, "tray": "007", "bell": "日本🙂", "flash": "a\0b", "capo": "a"}
KINDS, WIDTH = ("none", "dynamic", "int8"), len("camera-insurance") + 1
ITEMS = sorted({item for visit in SAMPLE.train[0] for item in visit} - set(RENAMED))
ITEMS += RENAMED.values()
UNKNOWN = ["ten", "tents", "07", "ab", "日本", "camera-insurances", "camera-insurance" * 9]


@pytest.fixture(scope="module")
def task(checked):
    """The sample's model, with ids of every kind."""
    task = copy.copy(checked(Clickstream))
    known = task.preprocessor.catalogue
    known = replace(known, items=[RENAMED.get(item, item) for item in known.items])
    task._preprocessor = replace(task.preprocessor, catalogue=known)
    return task


@pytest.fixture(scope="module")
def reports(task, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clickstream")
    check_file(task, folder / "none.tflite", tolerance=1e-4)
    return {
        # Without `data`, the gauge finds what training held out.
        "dynamic": task.export(folder / "dynamic.tflite", "dynamic"),
        "int8": task.export(folder / "int8.tflite", "int8", data=SAMPLE.test),
    }


@pytest.fixture(scope="module")
def files(reports):
    return {kind: seqkit.runtime.load(reports["int8"].path.with_stem(kind)) for kind in KINDS}


def step(stream, item):
    return stream.step(np.frombuffer(spelling(item)[:WIDTH].ljust(WIDTH, b"\0"), np.uint8))


def require_answer(task, answer, visit):
    """That of the Keras model, with Python's lookup."""
    (record,) = task.describe([visit], top=1000)
    chances = dict(zip(map(spelling, record["items"]), record["probabilities"], strict=True))
    by_number = [chances[spelling(item)] for item in task.preprocessor.catalogue.items]
    np.testing.assert_allclose(answer["probabilities"], [0, *by_number], atol=1e-4)
    best = [chances[row.tobytes().rstrip(b"\0")] for row in answer["best"]]
    for found in (best, answer["best_probabilities"]):
        np.testing.assert_allclose(found, record["probabilities"][:3], atol=1e-4)
    assert len(np.unique(answer["best"], axis=0)) == 3


@given(visit=st.lists(st.sampled_from([*ITEMS, *UNKNOWN, *RENAMED.values()]), max_size=12))
def test_both_signatures_answer_as_keras_does(task, files, visit):
    file, numbers = files["none"], list(map(task.preprocessor.catalogue.number, visit))
    answer = file.call("predict", items=b"\0\0".join(map(spelling, visit)))
    require_answer(task, answer, visit)
    assert answer["known"] == np.count_nonzero(numbers)
    stream = file.new_stream()
    steps = [step(stream, item) for item in ["", *visit]]
    require_answer(task, steps[-1], visit)
    assert [(*s["number"], *s["known"]) for s in steps[1:]] == [(n, n > 0) for n in numbers]


def test_ten_thousand_clicks_do_not_drift(task, files):
    visit = [ITEMS[at] for at in np.random.default_rng(0).integers(len(ITEMS), size=10_000)]
    stream = files["none"].new_stream()
    require_answer(task, [step(stream, item) for item in visit][-1], visit)
    whole = files["none"].call("predict", items=b"\0".join(map(spelling, visit)))
    require_answer(task, whole, visit)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unknown_item_changes_nothing_and_streams_are_independent(files, kind):
    file, visits = files[kind], (["bike", "lock", "cart"], ["tent", "mat", "cart"])
    alone = [
        [step(stream, item) for item in visit][-1]
        for stream, visit in ((file.new_stream(), visit) for visit in (*visits, visits[0]))
    ]
    np.testing.assert_equal(alone[0], alone[2])
    streams = file.new_stream(), file.new_stream()
    for items in zip(*visits, strict=True):
        for stream, item in zip(streams, items, strict=True):
            step(stream, item)
    for stream, expected, visit in zip(streams, alone, visits, strict=False):
        before = stream.state
        np.testing.assert_equal(step(stream, "kayak"), expected | {"known": 0, "number": 0})
        np.testing.assert_equal(stream.state, before)
        assert expected["best"][0].tobytes().rstrip(b"\0").decode() == f"{visit[0]}-insurance"


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_has_no_loop_and_the_table_is_stored_once(files, kind):
    file = File.read(files[kind].content)
    graph = file.signatures["step"].graph
    assert "WHILE" not in {op.kind for op in graph.ops}
    assert not any(tensor.free for tensor in graph.tensors())
    constants = [t for each in file.graphs for t in each.tensors() if t.data is not None]
    tables = [tensor.data for tensor in constants if tensor.shape == [len(ITEMS) + 1, 32]]
    assert len(tables) >= 2 and len({table.tobytes() for table in tables}) == 1
    assert tables[0].dtype == ("float32" if kind == "none" else "int8")


def test_the_runtime_has_the_templates_verbs(task, files):
    file, visits = files["none"], [["kayak", "bike", 7, "tents", "cart"], [], ["a\0b", "a"]]
    for found, expected in zip(file.surprises(visits), task.surprises(visits), strict=True):
        live = file.visit()
        for event, wanted in zip(found, expected, strict=True):
            assert live.add(event["item"]) == event == pytest.approx(wanted, abs=1e-3)
    assert file.visit(["bike", "kayak", "cart"]).predict(top=1) == ["bike-insurance"]


def test_a_quantized_file_is_scored_and_may_be_refused(task, reports, files, monkeypatch):
    report = reports["int8"]
    for model, measures in ((task, report.before), (files["int8"], report.after)):
        assert measures.scores["recall@3"] == model.evaluate(*SAMPLE.test)["recall@3"] > 0.5
    with pytest.raises(InputError, match="spelt as in training"):
        task.export("shop.tflite", "int8", data=[["Tent", "Cart"]])

    # Whether 8 bits cost this small model anything is chance, so the ranges are made too narrow.
    monkeypatch.setattr("seqkit.export.quantization.calibration._range", lambda *_: (-1e-3, 1e-3))
    with pytest.raises(ExportError, match=r"recall@3 goes from .* may fall by 0\.05"):
        task.export("shop.tflite", "int8", max_loss=0.05)
    assert not Path("shop.tflite").exists()


def test_the_order_of_the_list_is_judged_too(task):
    before = {"recall@3": 1.0, "mrr@3": 0.9}
    assert "mrr@3" in task.gauge((), SAMPLE.test).objection(before, before | {"mrr@3": 0.6}, None)


def test_the_pages_client_and_the_runtime_need_only_numpy_and_litert(task, files):
    Path("shop.tflite").write_bytes(files["none"].content)
    visit = ["bike", 7, "camera-insurance" * 2, "cart"]
    by_client, by_runtime = answers(
        "clickstream.md",
        f"[recommend({visit}), list(follow({visit}))[-1]]",
        f"[(f := seqkit.runtime.load('shop.tflite')).predict([{visit}], top=3)[0], "
        f"f.visit({visit}).predict(top=3)]",
    )
    expected = task.describe([visit], top=3)[0]["items"]
    assert by_runtime == [expected] * 2 and by_client == [list(map(str, expected))] * 2


def test_the_command_line_takes_the_file(reports, command):
    path = str(reports["dynamic"].path)
    printed = command("predict", path, "bike 8 cart", "--set", "top=1").out
    assert printed == "visit\tnext\tskipped\nbike 8 cart\tbike-insurance\t1\n"
