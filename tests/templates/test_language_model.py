import math
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy.special import log_softmax

from seqkit.errors import InputError
from seqkit.layers import TiedEmbedding
from seqkit.templates import LanguageModel, load

SAMPLE = LanguageModel.sample()
QUIET = {"track": False, "progress": False}
(LINES,) = SAMPLE.test


@pytest.fixture(scope="module")
def task():
    return LanguageModel(**SAMPLE.options, **QUIET).fit(*SAMPLE.train, validation=LINES)


@pytest.fixture(scope="module")
def whole(task):
    """The test text's ids, and the log-probabilities from one unchunked run of the Keras model."""
    ids = task.preprocessor.encode("\n".join(LINES) + "\n")
    return ids, log_softmax(task.model.predict_on_batch(ids[None])[0], axis=-1)


def test_it_remembers_a_sentence_s_subject(task):
    prompts, calls = zip(*(line.rsplit(" ", 2)[:2] for line in LINES), strict=True)
    # After two places the call must come, and only the animal says which.
    long = [index for index, prompt in enumerate(prompts) if len(prompt.split()) == 9][:16]
    found = task.predict([prompts[index] for index in long], temperature=0, stop=".")
    assert found == [f" {calls[index]} ." for index in long]


def test_perplexity_is_that_of_one_unbroken_run(task, whole):
    ids, scores = whole
    expected = scores[np.arange(len(ids) - 1), ids[1:]]
    assert len(expected) == sum(len(line.split()) + 1 for line in LINES)
    np.testing.assert_allclose(task.log_probabilities("\n".join(LINES)), expected[:-1], atol=1e-4)
    loss = -expected.mean()
    wanted = {"perplexity": math.exp(loss), "loss": loss, "unknown": 0}
    assert task.evaluate(LINES) == pytest.approx(wanted, rel=1e-5)
    assert min(task.history["val_loss"]) == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("words", [0, 1, 17, 300])
def test_greedy_writing_follows_the_unchunked_model(task, whole, words):
    ids, scores = whole
    vocabulary = task.preprocessor.vocabulary
    written = task.generate(vocabulary.decode(ids[1 : words + 1]), temperature=0, length=1)
    assert vocabulary.encode(written).tolist() == [scores[words].argmax()]


def test_a_text_depends_on_its_prompt_and_seed_alone(task):
    prompts = ["", "the old zebra", "the young bee "]
    texts = task.predict(prompts, length=30)
    assert texts == ["".join(task.stream(prompt, length=30)) for prompt in prompts]
    assert texts[0] != task.generate(length=30, seed=1) and "<unk>" not in "".join(texts)
    assert texts[1][0] == " " != texts[2][0]
    assert task.predict(prompts, length=0) == [""] * 3


def test_a_saved_model_answers_alike_and_trains_on_with_its_vocabulary(task):
    task.save("model")
    loaded = load("model")
    assert loaded.generate("the") == task.generate("the")
    loaded.config = type(loaded.config)(**vars(loaded.config) | {"epochs": 1})
    loaded.fit(["the old zebra barks ."] * 40)
    assert loaded.preprocessor.vocabulary.pieces == task.preprocessor.vocabulary.pieces
    with pytest.warns(UserWarning, match="17% of the tokens are not in the vocabulary"):
        scores = [model.evaluate(["the old zebra barks ."] * 3) for model in (loaded, task)]
    assert scores[0]["loss"] < scores[1]["loss"]


def test_the_sampled_softmax_has_an_unbiased_denominator():
    rng, layer = np.random.default_rng(0), TiedEmbedding(60, 4, samples=20, seed=0)
    layer.adapt(1000 // np.arange(1, 61))
    layer.embeddings.assign(rng.standard_normal((60, 4)))
    features, targets = rng.standard_normal((1, 3, 4)).astype("float32") / 2, np.array([[0, 9, 59]])
    logits = features[0] @ layer.embeddings.numpy().T + layer.bias.numpy()
    expected = -log_softmax(logits, axis=1)[range(3), targets[0]]

    def losses(training):
        found = layer(features, targets=keras.ops.array(targets), training=training)
        return keras.ops.convert_to_numpy(found).ravel()

    assert layer.chances.numpy().sum() == pytest.approx(20) and layer.chances.numpy().max() == 1
    np.testing.assert_allclose(losses(False), expected, rtol=1e-5)
    draws = np.exp([losses(True) for _ in range(100)])
    assert draws.std(axis=0).all()
    np.testing.assert_allclose(draws.mean(axis=0), np.exp(expected), rtol=0.05)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "message"),
    [({"top_p": 1.5}, "at most 1"), ({"temprature": 1}, "Did you mean 'temperature'")],
)
def test_bad_options_are_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        task.generate("the", **options)


@pytest.mark.once
def test_text_without_spaces_gets_subwords_or_a_message():
    lines = [f"今天天气很好第{index}天" for index in range(100)]
    assert LanguageModel().prepare((lines,), (), None)[0].tokens == "subword"
    with pytest.raises(InputError, match="100% of the text would be unknown"):
        LanguageModel(tokens="word").fit(lines)


@pytest.mark.once
def test_music_goes_from_a_file_to_new_tunes_on_the_command_line(command):
    rng = np.random.default_rng(0)
    bars = ["".join(rng.choice(list("CDEFGAB"), 4)) for _ in range(800)]
    tunes = [f"K:D\n|: {a} | {b} :|\n\n" for a, b in zip(bars[::2], bars[1::2], strict=True)]
    Path("tunes.abc").write_text("".join(tunes), newline="\r\n")
    options = "tokens=char layers=2 embedding_size=16 epochs=8 dropout=0 window=20"
    settings = [part for option in options.split() for part in ("--set", option)]
    command("train", "language-model", "tunes.abc", "--out", "model", *settings)
    text = command("predict", "model", "K:", "--set", "top_p=0.8", "--set", "stop=:|").out
    assert re.fullmatch(r"K:D\n\|: [A-G]{4} \| [A-G]{4} :\|\n", text)
    assert load("model").generate("K:", temperature=0, length=2) == "D\n"
