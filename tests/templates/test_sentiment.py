import json
import os
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
from sklearn import metrics

import seqkit.layers
from seqkit.callbacks import GradientFlow
from seqkit.errors import InputError
from seqkit.templates import Sentiment, load, storage

SAMPLE = Sentiment.sample()
QUIET = {"track": False, "progress": False}
TINY = {"epochs": 1, "units": 4, "embedding_size": 4, "buckets": 1, **QUIET}
TEXTS, LABELS = map(list, zip(*SAMPLE.test[0], strict=True))
ODD = ["", "👍", "这部电影很好看", "not " * 50 + "bad", *SAMPLE.inputs]


class Doubling(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


class Custom(Sentiment):
    def build_encoder(self):
        recurrent = seqkit.layers.GRU(3, return_sequences=True)
        return keras.Sequential([recurrent, Doubling()])


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "train.tsv"
    path.write_text("text\tlabel\n" + "".join(f"{t}\t{label}\n" for t, label in SAMPLE.train[0]))
    task = Sentiment(**SAMPLE.options, buckets=1, **QUIET).fit(path)
    path.unlink()
    return task


@pytest.fixture
def saved(task, tmp_path):
    task.save(tmp_path / "model")
    return tmp_path / "model"


def test_it_learns_negation(task):
    # Every word is as frequent in one class as in the other.
    assert task.evaluate(*SAMPLE.test)["accuracy"] >= 0.97


def test_evaluate_scores_what_predict_returns(task):
    labels = LABELS[:70] + ["positive"] * 30
    predicted = task.predict(TEXTS)
    assert task.evaluate(TEXTS, labels) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        }
    )
    assert [record["label"] for record in json.loads(json.dumps(task.describe(TEXTS)))] == predicted
    assert task.predict([]) == []


def test_padding_and_neighbours_change_nothing(task):
    together = task.probabilities(ODD)
    alone = np.concatenate([task.probabilities(text) for text in ODD])
    np.testing.assert_allclose(alone, together, atol=1e-5)
    [ids] = task.preprocessor.tokenizer.encode(ODD[-1:])
    padded = np.stack([np.pad(ids, (left, 50 - left)) for left in (0, 20, 50)])
    np.testing.assert_allclose(task.run(padded), together[[-1] * 3], atol=1e-5)


def attention():
    vectors = keras.Input((None, TINY["embedding_size"]))
    return keras.Model(vectors, keras.layers.MultiHeadAttention(2, 3)(vectors, vectors))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(
    "encoder",
    [
        lambda: keras.layers.Conv1D(4, 3, padding="same"),
        attention,
        keras.layers.GlobalAveragePooling1D,
        keras.layers.Identity,
    ],
    ids=["convolution", "attention", "average", "max"],
)
def test_junk_in_the_padding_reaches_no_encoder(encoder, monkeypatch, tmp_path):
    monkeypatch.setattr(Sentiment, "build_encoder", lambda _: encoder())
    task = Sentiment(**TINY, ngrams=0).fit(TEXTS, LABELS)
    [ids] = task.preprocessor.tokenizer.encode(TEXTS[:1])
    embedding = task.model.get_layer("recurrent").layers[1]
    [table] = embedding.get_weights()
    table[0] = [1e3, -1e3, 50, -7]
    embedding.set_weights([table])
    task.model.get_layer("blend").set_weights([np.ones(1)])
    expected = task.run(ids[None])
    task.save(tmp_path)
    padded = np.stack([np.pad(ids, (left, 9 - left)) for left in (0, 4, 9)])
    for model in (task, load(tmp_path)):
        np.testing.assert_allclose(model.run(padded), np.repeat(expected, 3, 0), atol=1e-5)
    assert np.isfinite(task.probabilities("")).all()


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_an_encoder_that_loses_the_mask_is_reported(monkeypatch):
    layers = [keras.layers.Conv1D(4, 3, padding="same"), seqkit.layers.GRU(4)]
    monkeypatch.setattr(Sentiment, "build_encoder", lambda _: keras.Sequential(layers))
    with pytest.warns(UserWarning, match="how far a text is padded"):
        Sentiment(**TINY, ngrams=0).fit(TEXTS, LABELS)


def test_a_long_text_reaches_the_network_whole(task):
    assert (
        task.preprocessor.probabilities(lambda ids: (ids > 0).sum(axis=1), "the " * 70_000)
        == 70_000
    )


def test_logged_losses_count_real_rows_only():
    # 21 rows in batches of 8 leave a filler row in each, and the rate leaves the weights be.
    options = {"batch_size": 8, "learning_rate": 1e-12, "dropout": 0, "token_dropout": 0}
    task = Sentiment(**TINY | options)
    task.fit(TEXTS[:21], LABELS[:21], validation=(TEXTS[21:], LABELS[21:]))
    ids = keras.utils.pad_sequences(task.preprocessor.tokenizer.encode(TEXTS[:21]), 60)
    odds = np.exp(task.model.get_layer("recurrent").predict_on_batch(ids))
    expected = metrics.log_loss(LABELS[:21], odds / odds.sum(axis=1, keepdims=True))
    assert task.history["loss"] == pytest.approx([expected], abs=1e-5)
    expected = metrics.log_loss(LABELS[21:], task.probabilities(TEXTS[21:]))
    assert task.history["val_loss"] == pytest.approx([expected], abs=1e-5)


def test_compilations_are_bounded_by_the_buckets(capfd):
    calls, after_epoch = [], []

    class Spy(keras.layers.GlobalAveragePooling1D):
        def call(self, inputs, mask=None, training=False):
            if training:
                calls.append(tuple(inputs.shape))
            return keras.ops.sum(inputs, axis=1)

    class Spied(Sentiment):
        def build_encoder(self):
            return Spy()

    # Python runs once for each compilation, except on torch, which compiles nothing.
    count = (lambda: len(set(calls))) if keras.backend.backend() == "torch" else calls.__len__
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: after_epoch.append(count()))
    texts = ["a " * length for length in range(1, 501)]
    task = Spied(**TINY | {"epochs": 2, "buckets": 3, "batch_size": 32, "progress": True})
    task.fit(texts, [0, 1] * 250, validation=(["a"], [0]), callbacks=[note])
    assert 1 <= after_epoch[0] == after_epoch[1] <= 3
    printed = capfd.readouterr()
    assert not printed.out
    assert "Epoch 2/2" in printed.err


@pytest.mark.once
def test_a_new_process_on_another_backend_gives_the_same_answers(task, saved):
    backends = ["jax", "torch", "tensorflow", "jax"]
    other = backends[backends.index(keras.backend.backend()) + 1]
    pytest.importorskip(other)
    script = (
        "import json, sys; from seqkit.templates import load;"
        "print(load(sys.argv[1]).probabilities(json.load(sys.stdin)).tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, saved],
        input=json.dumps(ODD).encode(),
        env=os.environ | {"KERAS_BACKEND": other, "LC_ALL": "C", "PYTHONUTF8": "0"},
    )
    np.testing.assert_allclose(json.loads(printed), task.probabilities(ODD), atol=1e-4)


def test_further_training_keeps_the_ids_and_what_was_learned(task, saved):
    loaded = load(saved)
    assert (loaded.config, loaded.history) == (task.config, task.history)
    new = ["zebra", "yak yak"], ["positive", "negative"]
    loaded.fit(*new, validation=new)
    assert loaded.preprocessor.to_dict() == task.preprocessor.to_dict()
    assert loaded.predict(new[0]) == new[1]
    assert loaded.evaluate(*SAMPLE.test)["accuracy"] >= 0.8


def test_a_subclass_with_number_labels_is_seeded_and_reloads(tmp_path):
    data = TEXTS, np.arange(100) % 3 * 5
    flow = GradientFlow(verbose=False)  # It gets its sample from the template, and changes nothing.
    first, second = (Custom(**TINY, ngrams=0).fit(*data, callbacks=c) for c in ([], [flow]))
    assert second.history["flow_horizon"] == [flow.reports[1].horizon] != [0]
    first.save(tmp_path)
    loaded = load(tmp_path)
    assert type(loaded) is Custom
    assert loaded.labels == [0, 5, 10]
    for same in (second, loaded):
        for ours, theirs in zip(same.model.get_weights(), first.model.get_weights(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.once
def test_copies_of_a_text_stay_on_one_side():
    texts = TEXTS + [text.upper() for text in TEXTS]
    _, train, held = Sentiment(validation_share=0.3).prepare((texts, LABELS * 2), (), None)
    assert 40 <= len(held) <= 80
    assert not set(map(tuple, train.sequences)) & set(map(tuple, held.sequences))


@pytest.mark.once
def test_a_second_fit_validates_on_nothing_that_the_first_trained_on():
    preprocessor, train, _ = Sentiment().prepare((TEXTS[:70], LABELS[:70]), (), None)
    _, _, held = Sentiment().prepare((TEXTS[::-1], LABELS[::-1]), (), preprocessor)
    assert not set(map(tuple, train.sequences)) & set(map(tuple, held.sequences))


@pytest.mark.once
def test_two_texts_are_enough():
    with pytest.warns(UserWarning):
        task = Sentiment(**TINY).fit(["good", "bad"], [True, False])
    assert task.predict(["good", "bad"]) == [True, False]


@pytest.mark.once
def test_saving_replaces_only_a_model(task, saved, tmp_path):
    (saved / "notes.txt").write_text("mine")
    task.save(saved)
    assert (saved / "notes.txt").read_text() == "mine"
    for path in (tmp_path, saved / "notes.txt", saved / "notes.txt" / "below"):
        with pytest.raises(InputError, match="Choose"):
            task.save(path)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.once
def test_a_failed_save_leaves_the_old_model(task, saved, monkeypatch):
    def fill_the_disk(path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    before = {path: path.read_bytes() for path in saved.parent.rglob("*.*")}
    monkeypatch.setattr(task.model, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        task.save(saved)
    assert {path: path.read_bytes() for path in saved.parent.rglob("*.*")} == before


def edit(folder, member, change):
    with zipfile.ZipFile(folder / storage.MODEL) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    content = json.loads(members[member])
    change(content)
    with zipfile.ZipFile(folder / storage.MODEL, "w") as archive:
        for name, data in (members | {member: json.dumps(content)}).items():
            archive.writestr(name, data)


@pytest.mark.once
def test_loading_names_what_it_cannot_use(saved):
    edit(saved, storage.MANIFEST, lambda manifest: manifest.update({"class": "Gone"}))
    assert type(load(saved)) is Sentiment
    edit(
        saved,
        "config.json",
        lambda c: c["config"]["layers"][-1].update(class_name="Lost", module="x"),
    )
    with pytest.raises(InputError, match="import that class first"):
        load(saved)
    edit(saved, storage.MANIFEST, lambda manifest: manifest.update(needs_class=True))
    with pytest.raises(InputError, match="class Gone"):
        load(saved)
    edit(saved, storage.MANIFEST, lambda manifest: manifest.update(format=99))
    with pytest.raises(InputError, match="Upgrade"):
        load(saved)
    (saved / storage.MODEL).write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        load(saved)


@pytest.mark.once
def test_loading_runs_no_code_from_the_file(saved):
    with_code = keras.saving.serialize_keras_object(
        keras.layers.Lambda(lambda x: x, name="probabilities")
    )
    edit(saved, "config.json", lambda config: config["config"]["layers"][-1].update(with_code))
    with pytest.raises(InputError, match="Lambda"):
        load(saved)
