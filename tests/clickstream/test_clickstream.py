import copy
import dataclasses
import json
import re
import tracemalloc
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from support.gradients import numpy

from seqkit import layers, load
from seqkit.data.clicks.catalogue import Catalogue, best, rank_of
from seqkit.data.clicks.visits import Visits
from seqkit.errors import DataWarning, InputError
from seqkit.kernels import backends
from seqkit.layers.explicit_state import Piece
from seqkit.templates import Clickstream
from seqkit.templates.clickstream import polish
from seqkit.training import TruncatedBPTT

SAMPLE = Clickstream.sample()
OPTIONS = SAMPLE.options | {"track": False, "progress": False}
# Longer than a piece that is read at once.
LONG = ["tent", "pegs", "mat", "cart", "tent-insurance"] * 30
(TRAIN,) = SAMPLE.train
TEST = [
    *SAMPLE.test[0][:12],
    ["bike", "kayak", "lock", "kayak", "cart"],
    ["kayak", "kayak", "tent", "mug"],
    ["easel"],
    LONG,
]
DOCS = (Path(__file__).parents[2] / "docs/clickstream.md").read_text("utf-8")


@pytest.fixture(scope="module")
def task(checked):
    return checked(Clickstream)


@pytest.fixture(scope="module")
def fits(task):
    """The trainer and the windows that reach Keras's `fit`: for the epochs, and then to close."""
    found, twin = [], copy.copy(task)

    def fit(trainer, windows, **_):
        found.append((trainer, windows))
        return SimpleNamespace(history={})

    twin.config = dataclasses.replace(task.config, smoothing=0, trend=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras.Model, "fit", fit)
        twin.fit([LONG[:50], *TRAIN])
    return found


def whole(task, visit):
    """The probabilities after each click, from one run of the Keras model."""
    numbers = [task.preprocessor.catalogue.number(item) for item in visit]
    rows = [(numbers[at::-1] + [0] * 4)[:4] for at in range(len(numbers))]
    return task.model.predict_on_batch(np.array([rows], "int32"))[0]


def scored(lists, targets, prefix=""):
    pairs = zip(lists, targets, strict=True)
    ranks = np.array([row.index(item) + 1 if item in row else np.inf for row, item in pairs])
    return {f"{prefix}recall@3": np.mean(ranks <= 3), f"{prefix}mrr@3": np.mean(1 / ranks)}


def test_it_beats_the_next_item_baseline_where_memory_is_needed(task):
    endings = [visit[:-1] for visit in SAMPLE.test[0]]
    assert task.predict(endings, top=1) == [visit[-1:] for visit in SAMPLE.test[0]]
    scores = task.evaluate(*SAMPLE.test)
    assert scores["mrr@3"] > scores["next_item_mrr@3"] + 0.1 > scores["popularity_mrr@3"] + 0.2


def test_evaluate_scores_what_predict_returns_and_unknown_targets_are_misses(task):
    prefixes = [visit[:at] for visit in TEST for at in range(1, len(visit))]
    targets = [item for visit in TEST for item in visit[1:]]
    with pytest.warns(DataWarning, match="unknown items, such as 'kayak'"):
        expected = scored(task.predict(prefixes, top=3), targets)
    expected |= {"targets": len(targets), "unknown_targets": 3}
    scores = task.evaluate(TEST)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert task.evaluate(TEST[::-1]) == pytest.approx(scores, rel=1e-5)


@pytest.mark.once
def test_the_baselines_equal_a_count_by_hand(task):
    clicks = Counter(item for visit in TRAIN for item in visit)
    pairs = Counter(pair for visit in TRAIN for pair in pairwise(visit))
    popular = [item for item, _ in clicks.most_common()]
    following, targets = [], []
    for visit in TEST:
        for at in range(1, len(visit)):
            last = [None, *(item for item in visit[:at] if item in clicks)][-1]
            following.append(sorted(popular, key=lambda item: -pairs[last, item])[:3])
            targets.append(visit[at])
    expected = scored(following, targets, "next_item_")
    expected |= scored([popular[:3]] * len(targets), targets, "popularity_")
    scores = task.evaluate(TEST)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_real_ids_come_back_and_an_unknown_one_is_reported(task):
    items = {item for visit in TRAIN for item in visit}
    visits = [["bike", "kayak", "cart"], ["bike", "cart"], ["kayak"], []]
    mixed, known, unknown, empty = records = task.describe(visits, top=1000)
    assert [record["unknown"] for record in records] == [["kayak"], [], ["kayak"], []]
    assert mixed["items"] == known["items"] and unknown["items"] == empty["items"]
    assert set(empty["items"][:6]) == {visit[0] for visit in TRAIN}
    for record in records:
        assert sorted(record["items"]) == sorted(items)
        assert sum(record["probabilities"]) == pytest.approx(1, abs=1e-5)
    (others,) = task.predict([["bike", "cart"]], top=1000, revisits=False)
    assert others == [item for item in known["items"] if item not in ("bike", "cart")]


def test_click_by_click_equals_one_run_of_the_model_at_a_constant_cost(task):
    chances, calls = whole(task, LONG), []
    numbers = [task.preprocessor.catalogue.number(item) for item in LONG]

    def run(batch, name):
        calls.append((name, *(array.shape for key, array in batch.items() if key != "state")))
        return task.run(batch, name)

    visit = task.preprocessor.visit(run)
    events = [visit.add(item) for item in LONG]
    assert calls == calls[:2] * len(LONG)
    for found in (events, *task.surprises([LONG])):
        expected = -np.log(chances[range(len(LONG) - 1), numbers[1:]])
        np.testing.assert_allclose([e["surprise"] for e in found[1:]], expected, atol=1e-3)
    assert [visit.predict(top=5)] == task.predict([LONG], top=5)


def test_unusual_and_unknown_events_stand_out(task):
    visits = [["bike", "cart", last] for last in ("bike-insurance", "mug", "kayak")]
    usual, odd, unknown = (events[-1] for events in task.surprises(visits))
    assert usual["surprise"] < 1 and 4 < odd["surprise"] < unknown["surprise"] < 100
    assert usual["rank"] == 1 < odd["rank"] < unknown["rank"] and not unknown["known"]
    first, second = task.visit(["bike", "cart"]), task.visit(["tent"])
    assert first.add("kayak") == unknown | {"surprise": pytest.approx(unknown["surprise"], 1e-4)}
    second.add("cart")
    assert (first.predict(top=1), second.predict(top=1)) == (["bike-insurance"], ["tent-insurance"])


def test_each_transition_is_trained_once_a_pass_and_resets_are_the_starts_of_visits(task, fits):
    visits = task.preprocessor.catalogue.encode(Visits.of([LONG[:50], *TRAIN]))
    for (_, data), part in zip(fits, (visits.split(0.1)[0], visits.split(0.2)[1]), strict=True):
        expected = sorted([list(pair) for pair in pairwise(visit)] for visit in part)
        for epoch in (0, 1):
            windows = [data[epoch * data.count + index][0] for index in range(data.count)]
            lanes = keras.tree.map_structure(lambda *a: np.concatenate(a, axis=1), *windows)
            (recent, targets), real = lanes["inputs"], lanes["real"]
            steps = np.stack([recent[real][:, 0], targets[real]], axis=1)
            first, *found = np.split(steps, np.flatnonzero(lanes["reset"][real]))
            assert not len(first) and sorted(one.tolist() for one in found) == expected


def test_the_visit_before_changes_nothing_in_training_or_evaluation(fits):
    trainer, _ = fits[0]
    visits = [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]

    def losses(recent, targets, reset):
        return [Piece(None, reset).run(trainer.model, [recent, targets], t)[0] for t in (1, 0)]

    call, results = backends.current().observer(losses, trainer.model.variables), []
    for before in visits:
        packed = Visits((), np.array([*before, 3, 6, 3, 11]), np.array([5, 4]))
        windows, rows = packed.recent(4)
        arrays = windows[rows], np.roll(packed.clicks, -1).astype("int32"), packed.steps == 0
        results.append(np.array(numpy(call(*(ops.array(array[None]) for array in arrays)))))
    moved = np.abs(results[0] - results[1])[:, 0, :-1, 0]
    assert moved[:, :5].min() > 0 and moved[:, 5:].max() == 0


def test_each_dropout_drops_its_own_share(task):
    (encoder,) = (layer for layer in task.model.layers if isinstance(layer, layers.GRU))
    parts = keras.Model(task.model.input, [encoder.input, task.model.get_layer("features").output])
    recent = ops.array(np.random.default_rng(0).integers(1, 30, (10, 30, 4), "int32"))
    call = backends.current().observer(
        lambda recent: [parts(recent, training=training) for training in (True, False)],
        parts.variables,
    )
    shares = [np.mean(part[..., :32] == 0) for part in numpy(call(recent))]
    assert shares == pytest.approx([0.5, 0.25, 0, 0], abs=0.02)


@pytest.mark.once
@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.integers(1, 14))
def test_ranks_and_lists_break_ties_alike(scores, count):
    expected = sorted(range(1, len(scores)), key=lambda number: -scores[number])
    assert best(np.array(scores), count).tolist() == expected[:count]
    assert [rank_of(np.array(scores), number) - 1 for number in expected] == [*range(len(expected))]


@pytest.mark.once
@pytest.mark.parametrize(
    ("trained_on", "asked", "expected"),
    [
        ([7, 8], 7, [7, 8]),
        (["7", "8"], 7, [7, 8]),
        ([7, 8], "7", ["7", "8"]),
        ([7, 8], None, [7, 8]),
        (["7", "007"], 7, ["7", "007"]),
        ([7, "x", "7"], "x", [7, "x"]),
    ],
)
def test_ids_keep_their_types_through_json(trained_on, asked, expected):
    config = Catalogue.learn(Visits.of([trained_on]), 3).get_config()
    catalogue = Catalogue.from_config(json.loads(json.dumps(config)))
    assert repr(catalogue.decode(np.array([1, 2]), asked)) == repr(expected)
    assert catalogue.number(7) == catalogue.number("7") == 1 and not catalogue.number("07")


@pytest.mark.once
def test_a_list_of_bare_ids_or_nothing_to_score_gets_a_message(task):
    with pytest.raises(InputError, match="Each visit must be a list"):
        task.predict([1, 2])
    with pytest.raises(InputError, match="nothing to score"):
        task.evaluate([["tent"]])
    with pytest.raises(InputError, match="spelt as in training"):
        task.evaluate([["Tent", "Cart"]])
    Path("visits.txt").write_text("tent cart")
    with pytest.raises(InputError, match="is a file"):
        task.predict(["visits.txt"])


@pytest.mark.once
def test_an_encoder_without_a_sequence_gets_a_message():
    task = Clickstream(**OPTIONS)
    task.build_encoder = lambda: layers.GRU(2)
    with pytest.raises(InputError, match="return_sequences=True"):
        task.fit(TRAIN[:30])


@pytest.mark.once
def test_only_corrections_that_help_are_kept(task):
    visits, items = Visits((), np.array([1, 2] * 9 + [1, 3]), np.full(10, 2)), task._items
    before, losses = items.get_weights(), iter([2.0, 3.0, 1.0])
    seen = []

    def loss():
        vectors, bias = items.embeddings.numpy(), items.bias.numpy()
        cosine = vectors[1] @ vectors[3] / np.linalg.norm(vectors[[1, 3]], axis=1).prod()
        seen.append((cosine, bias[3] - bias[2]))
        return next(losses)

    tried = [lambda *a, f=f: f(*a, 0.5) for f in (polish.smooth, polish.follow_trend)]
    assert polish.helpful(tried, items, visits, loss) == tried[1:]
    assert np.sign(np.subtract(seen[1:], seen[0])).tolist() == [[1, 0], [0, 1]]
    assert all(map(np.array_equal, before, items.get_weights()))


@pytest.mark.once
def test_memory_stays_flat_with_300_000_items():
    task = Clickstream(embedding_size=2, units=2, memory=2)
    task._preprocessor, train, _ = task.prepare(
        (np.arange(300_000).reshape(-1, 50),), ([[1, 2]],), None
    )
    task._model = task.build_network(train)
    ranker, sizes, peaks = task.preprocessor, set(), []

    def run(batch, name):
        result = task.run(batch, name)
        sizes.add(keras.tree.flatten(result)[0].size)
        return keras.tree.map_structure(np.copy, result)  # Where tracemalloc sees it.

    for count in (2, 100, 200):  # The first compiles.
        tracemalloc.start()
        assert ranker.evaluate(run, np.arange(2 * count).reshape(-1, 2))["targets"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.02 * peaks[1] and max(sizes) < 30 * 300_000


OTHER_VALUES = {
    **{"epochs": 9, "patience": 9, "learning_rate": 0.5, "clip_norm": 9, "averaging": 9},
    **{"validation_share": 0.5, "seed": 9, "refresh": 9, "smoothing": 9, "trend": 9, "cutoff": 9},
    **{"loss": "softmax", "score_regularization": 9, "samples": 9, "sharpness": 9, "memory": 9},
    **{"units": 9, "embedding_size": 9, "embedding_dropout": 0.9, "dropout": 0.9, "window": 9},
    "batch_size": 9,
}


@pytest.mark.once
def test_each_option_reaches_the_training(monkeypatch):
    def fit(trainer, x, y, callbacks, **arguments):
        parts = [part.get_config() for part in (*trainer.model.layers, trainer.optimizer)]
        parts += [
            {name: getattr(callback, name, 0) for name in ("patience", "averaging", "limit")}
            for callback in callbacks
        ]
        start = trainer.model.get_weights()[0].sum()
        seen.append((re.sub(r"'name': '\w+'", "", str(parts)), start, len(y), arguments))
        seen.append(trainer.window)
        return SimpleNamespace(history={})

    def helpful(corrections, *_):
        seen.append([correction.keywords for correction in corrections])
        return []

    monkeypatch.setattr(TruncatedBPTT, "fit", fit)
    monkeypatch.setattr(polish, "helpful", helpful)
    found = {}
    for name, value in [("progress", False), ("track", False), *OTHER_VALUES.items()]:
        seen = []
        task = Clickstream(**OPTIONS | {"loss": "bpr-max", name: value}).fit(TRAIN[:60])
        found[name] = seen, task.preprocessor.catalogue.cutoff
    assert [name for name in found if found[name] == found["track"]] == ["progress", "track"]
    # The reader's options have their own tests.
    assert {*found, *vars(task.config.reader)} == {*vars(task.config)}


@pytest.mark.once
def test_the_docs_list_each_option_and_loss():
    pages = DOCS + (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8")
    for field in dataclasses.fields(Clickstream.Config):
        assert f"| `{field.name}` | `{field.default}` | {field.metadata['help']} |" in pages
        assert all(f"{field.name}={choice}`" in DOCS for choice in field.metadata["choices"])


@pytest.mark.once
def test_a_log_goes_through_a_subclass_and_bpr_max_to_a_saved_model(command):
    ids = {item: f"{at:03}" for at, item in enumerate(sorted({i for v in TRAIN for i in v}))}
    rows = [(name, ids[item]) for name, visit in enumerate(TRAIN) for item in visit]
    log = pd.DataFrame(rows, columns=["SessionId", "ItemId"]).rename_axis("Time")
    log.sample(frac=1, random_state=0).to_csv("log.csv")
    (subclass,) = (block for block in DOCS.split("```python") if "build_encoder(self)" in block)
    Path("mine.py").write_text(subclass.split("```")[0])
    options = OPTIONS | {"loss": "bpr-max", "samples": 16}
    settings = [part for name, value in options.items() for part in ("--set", f"{name}={value}")]
    command("train", "mine.py:WithLSTM", "log.csv", "--out", "model", *settings)

    scores = json.loads(command("evaluate", "model", "log.csv", "--json").out)
    assert scores["mrr@3"] > scores["next_item_mrr@3"] + 0.1
    bike, cart, insurance = (ids[item] for item in ("bike", "cart", "bike-insurance"))
    printed = command("predict", "model", f"{bike} 7 {cart}", "--set", "top=1").out
    assert printed == f"visit\tnext\tskipped\n{bike} 7 {cart}\t{insurance}\t1\n"
    task = load("model")
    usual, odd = (e[-1] for e in task.surprises([[bike, cart, x] for x in (insurance, "000")]))
    assert usual["surprise"] + 1 < odd["surprise"]

    # An export traces the same model with its table as a constant.
    recent = np.int32([[[2, 0, 0, 0], [1, 2, 0, 0], [2, 1, 2, 0]]])
    expected = task.model.predict_on_batch(recent)
    task.model.get_layer("items").is_constant = True
    np.testing.assert_allclose(numpy(task.model(recent))[0], expected, atol=1e-5)
