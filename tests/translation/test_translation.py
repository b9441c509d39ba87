import dataclasses
import json
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import sacrebleu
from scipy.special import log_softmax

import seqkit
from seqkit.data.translation.packing import END, PackedPairs, Pairs
from seqkit.data.translation.sentences import Sentences
from seqkit.errors import DataWarning, InputError
from seqkit.templates import Translation

SAMPLE = Translation.sample()
QUIET = {"track": False, "progress": False}
((*TRAIN,),), (TEST,) = SAMPLE.train, SAMPLE.test
SOURCES, TARGETS = map(list, zip(*TEST, strict=True))


@pytest.fixture(scope="module")
def task(checked):
    return checked(Translation)


def whole(task, source, target):
    """Log-probabilities from one run of the Keras model over a lone pair, and the ids wanted."""
    (ids,), (wanted,) = (
        task.preprocessor.source.ids([source]),
        task.preprocessor.target.ids([target]),
    )
    padded = np.zeros((2, 1, 24), np.int32)
    padded[0, 0, : len(ids)], padded[1, 0, : len(wanted)] = ids, [END, *wanted[:-1]]
    logits = task.model.predict_on_batch({"source": padded[0], "target": padded[1]})
    return log_softmax(logits[0, : len(wanted)], axis=-1), wanted


def test_it_learns_order_and_agreement(task):
    assert np.mean(np.array(task.predict(SOURCES)) == TARGETS) >= 0.9


def test_scores_are_sacrebleu_s(task):
    references = [f"{target[:-1]} hoy." if n % 2 else target for n, target in enumerate(TARGETS)]
    scores, found = task.evaluate(SOURCES, references), task.predict(SOURCES)
    assert scores == {
        "bleu": sacrebleu.corpus_bleu(found, [references]).score,
        "chrf": sacrebleu.corpus_chrf(found, [references]).score,
    }
    assert 20 < scores["bleu"] < 95
    assert scores.signatures["bleu"].startswith("nrefs:1|case:mixed|eff:no|tok:13a|")
    assert "tok:char" in task.evaluate(SOURCES, ["猫が犬を見る。"] * 40).signatures["bleu"]


def test_a_sentence_is_translated_alike_alone_together_and_shuffled(task):
    mixed = [" ".join(" ".join(SOURCES[n:]).split()[: 1 + n]) for n in range(20)]
    alone = {sentence: task.predict([sentence])[0] for sentence in mixed}
    for sentences in (mixed, random.Random(0).sample(mixed, 20)):
        assert task.predict(sentences) == [alone[sentence] for sentence in sentences]


def test_the_search_scores_as_the_whole_model_does(task):
    for source, best in zip(SOURCES[:3], task.n_best(SOURCES[:3], length_penalty=0), strict=True):
        assert len(dict(best)) == len(best) > 1
        scores, wanted = whole(task, source, best[0][0])
        assert best[0][1] == pytest.approx(scores[range(len(wanted)), wanted].sum(), abs=1e-3)


def test_pairs_that_share_a_row_do_not_see_each_other(task):
    sides = task.preprocessor.source.ids(SOURCES[:3]), task.preprocessor.target.ids(TARGETS[:3])
    inputs = PackedPairs(Pairs(*sides), 1000, seed=0)[0][0]
    (wanted,) = inputs.pop("next")
    packed = log_softmax(task.model.predict_on_batch(inputs)[0], axis=-1)
    ends = np.flatnonzero(wanted == END) + 1
    for part, ids in list(zip(np.split(packed, ends), np.split(wanted, ends), strict=True))[:3]:
        index = TARGETS.index(task.preprocessor.target.text(ids))
        np.testing.assert_allclose(part, whole(task, *TEST[index])[0], atol=1e-3)


def test_attention_finds_the_word_that_is_translated(task):
    source, target, weights = task.attention("A black dog sees a small cow.")
    assert weights.shape == (len(target), len(source))
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    assert source[weights[target.index("vaca")].argmax()] == "cow"
    figure = task.plot_attention("A $\\cow$ sees.")
    figure.savefig("attention.png")
    assert figure.axes[0].get_xticklabels()[0].get_text() == "A"


def test_odd_inputs(task):
    assert task.predict(["", " ", SOURCES[0], None]) == ["", "", task.predict(SOURCES[0])[0], ""]
    assert all(task.predict(["猫\n🙂", "."]))
    with pytest.raises(InputError, match=r"Input 2 has 1,\d+ subwords.*Split"):
        task.predict(["A cat.", "cat " * 1100])
    with pytest.raises(InputError, match="Did you mean 'beam'"):
        task.predict(["A cat."], beams=2)


@pytest.mark.once
def test_the_classic_design_on_other_cells():
    class Classic(Translation):
        def build_encoder(self):
            return seqkit.layers.Bidirectional(seqkit.layers.GRU(24, return_sequences=True))

        def build_decoder(self):
            return seqkit.layers.Recurrent(seqkit.cells.MinGRUCell(20), return_sequences=True)

    with pytest.warns(DataWarning, match="1 of 1,001 training pairs.*max_length=30"):
        task = Classic(**SAMPLE.options | QUIET | {"heads": 0, "max_length": 30})
        task.fit([*TRAIN, ("cat " * 30, "gato")], validation=TEST)
    assert task.history["val_loss"][-1] < 1
    weights = task.attention(SOURCES[0])[2]
    assert (weights[:, [0, -1]] == 0.5).all() and not weights[:, 1:-1].any()
    (((text, score), *_),) = task.n_best(SOURCES[:1], length_penalty=0)
    scores, wanted = whole(task, SOURCES[0], text)
    assert score == pytest.approx(scores[range(len(wanted)), wanted].sum(), abs=1e-3)


@pytest.mark.once
def test_every_recurrent_layer_trains_on_the_kernel(task):
    layers = task.model.get_layer("encoder").layers + task.model.get_layer("decoder").layers
    kinds = seqkit.layers.Recurrent, seqkit.layers.Bidirectional
    assert [layer.path().name for layer in layers if isinstance(layer, kinds)] == ["cpu"] * 3


@pytest.mark.once
def test_a_layer_that_would_mix_the_sentences_of_a_row_is_refused():
    class Convolved(Translation):
        def build_encoder(self):
            return keras.layers.Conv1D(8, 3, padding="same")

    with pytest.raises(InputError, match="build_encoder must return"):
        Convolved(**QUIET).fit(TRAIN[:50])


@pytest.mark.once
def test_a_tokenizer_whose_code_would_not_be_saved_is_refused():
    class Lowered(Translation):
        def build_tokenizer(self, sentences):
            return type("Lowering", (Sentences,), {})([])

    with pytest.raises(InputError, match="must return a Sentences itself"):
        Lowered().fit(TRAIN[:50])


@pytest.mark.once
def test_each_fit_sizes_what_the_user_left_open_to_its_own_data():
    task = Translation(batch_tokens=10, learning_rate=1e-5, source_column=1)
    preprocessor = task.prepare((TRAIN[:50],), (), None)[0]
    first = task.config
    task.prepare((TRAIN * 20,), (), preprocessor)
    assert task.config.epochs < first.epochs and task.config.weight_decay < first.weight_decay < 1
    assert (task.config.batch_tokens, task.config.units) == (10, first.units)
    task.config = dataclasses.replace(task.config, epochs=2)
    task.prepare((TRAIN[:50],), (), preprocessor)
    assert task.config.epochs == 2


@pytest.mark.once
def test_held_out_sources_are_not_trained_on():
    pairs = [(source, f"{target}{n}") for source, target in TRAIN[:200] for n in range(2)]
    _, train, held_out = Translation().prepare((pairs,), (), None)
    assert len(train) + len(held_out) == 400 and len(held_out) > 10
    assert not set(map(tuple, train.sources)) & set(map(tuple, held_out.sources))


@pytest.mark.once
def test_command_line(task, command):
    task.save("model")
    for name, lines in (("a.en", SOURCES[:3]), ("a.es", TARGETS[:3])):
        Path(name).write_text("\n".join(lines), encoding="utf-8")
    scores, said = command("evaluate", "model", "a.en", "a.es", "--json", "--set", "beam=5")
    assert json.loads(scores) == pytest.approx(task.evaluate(TEST[:3])) and "tok:13a" in said
    records = json.loads(command("predict", "model", "a.en", "--set", "n_best=2", "--json").out)
    lists = task.n_best(SOURCES[:3], n_best=2)
    assert [record["translation"] for record in records] == [t for own in lists for t, _ in own]
