"""The trained template, on clips and on streams."""

from pathlib import Path

import keras
import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import seqkit
from seqkit.callbacks import GradientFlow
from seqkit.errors import InputError
from seqkit.templates import SpeechCommands
from seqkit.templates.speech.sample import RATE, hum

SAMPLE = SpeechCommands.sample()
COMMANDS = ("up", "down", "hop")
SPOKEN = [(word, speaker) for speaker in range(20, 25) for word in (*COMMANDS, "_unknown_")]


@pytest.fixture(scope="module")
def task(checked):
    return checked(SpeechCommands)


@pytest.fixture(scope="module")
def stream():
    """30 s of noise, and then a word in each second."""
    words = [np.pad(hum(*pair), (0, RATE // 5)) for pair in SPOKEN]
    samples = np.concatenate([np.zeros(30 * RATE), *words])
    return samples + np.random.default_rng(0).normal(0, 0.005, len(samples))


def test_words_after_long_noise_are_heard_as_well_as_clips(task, stream):
    words = [word for word, _ in SPOKEN]
    clips = task.evaluate([(hum(*pair), RATE) for pair in SPOKEN], words)["accuracy"]
    found = task.detect((stream, RATE))
    heard = [[f["label"] for f in found if int(f["time"]) == 30 + n] for n in range(len(words))]
    right = np.mean([h == [w] * (w in COMMANDS) for h, w in zip(heard, words, strict=True)])
    alarms_an_hour = sum(f["time"] < 30 for f in found) * 3600 / 30
    assert clips >= 0.95 and right >= clips - 0.05 and alarms_an_hour == 0


def test_live_chunks_give_what_the_recording_does(task, stream):
    samples = (stream[29 * RATE : 32 * RATE] * 2**15).astype("int16")
    detector, whole = task.detector(RATE), task.detect((samples, RATE))
    live = [f for chunk in np.array_split(samples, 41) for f in detector.feed(chunk)]
    assert [f["label"] for f in whole] == ["up", "down"]
    assert live + detector.finish() == [pytest.approx(f, abs=1e-4) for f in whole]


def test_the_label_does_not_depend_on_the_rate_or_the_channels(task):
    for word in COMMANDS:
        samples = hum(word, 30)
        soundfile.write("16.wav", samples, RATE)
        soundfile.write("44.flac", resample_poly(samples, 441, 160)[:, None] * [1.2, 0.8], 44_100)
        high = resample_poly(samples, 3, 1)
        whistle = 0.3 * np.sin(np.pi / 2 * np.arange(len(high))) * np.hanning(len(high))  # 12 kHz
        soundfile.write("48.aiff", high + whistle, 48_000, "PCM_24")
        found = task.probabilities(["16.wav", "44.flac", Path("48.aiff")])
        assert [task.labels[index] for index in found.argmax(axis=1)] == [word] * 3
        np.testing.assert_allclose(found[1:], found[[0, 0]], atol=0.02)


@pytest.mark.once
def test_a_subclass_is_tracked_with_its_plots(monkeypatch, tmp_path):
    import mlflow

    class Small(SpeechCommands):
        def build_front(self):
            return keras.layers.Conv1D(8, 7, strides=3, activation="relu")

        def build_encoder(self):
            return seqkit.layers.LSTM(6, return_sequences=True)

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    monkeypatch.setenv("SEQKIT_TRACKING", "on")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    flow = GradientFlow(verbose=False)
    task = Small(**SAMPLE.options | {"epochs": 1, "progress": False})
    task.fit(*SAMPLE.train, callbacks=[flow])
    assert (task.preprocessor.stride, task.preprocessor.context) == (480, 4 * 160 + 320)
    assert [layer.cell for layer in flow.report.layers.values()] == ["LSTMCell"]
    artifacts = mlflow.MlflowClient(uri).list_artifacts(task.tracked.run_id)
    assert {"confusion.png", "gradient_flow.png"} <= {artifact.path for artifact in artifacts}
    served = mlflow.pyfunc.load_model(task.tracked.model_uri)
    assert served.predict(SAMPLE.inputs[:1]) == task.predict(SAMPLE.inputs[:1])


@pytest.mark.once
@pytest.mark.parametrize(
    ("hook", "build", "message"),
    [
        ("build_front", lambda _: keras.layers.Conv1D(4, 9, 4, "same"), "cannot stream"),
        ("build_encoder", lambda _: seqkit.layers.GRU(4), "return_sequences=True"),
        ("build_log_mel", lambda _: seqkit.layers.LogMel(8000), "Set the option sample_rate"),
    ],
)
def test_a_network_that_cannot_stream_is_refused_before_training(hook, build, message):
    with pytest.raises(InputError, match=message):
        type("Broken", (SpeechCommands,), {hook: build})(**SAMPLE.options).fit(*SAMPLE.test)


@pytest.mark.once
def test_the_default_network_is_small():
    task = SpeechCommands()
    rows = [((hum("up", 0), RATE), f"word {n}") for n in [*range(35)] * 2]
    task._preprocessor, train, _ = task.prepare((rows,), (rows,), None)
    assert 200_000 < task.build_network(train).count_params() <= 250_000
