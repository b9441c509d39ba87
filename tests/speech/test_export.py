"""The exported file, from raw samples to commands, in LiteRT and in tflite-micro."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from support.audio import log_mel_by_definition, raw_signals

import seqkit
from seqkit.errors import ExportError
from seqkit.export.flatbuffer import File
from seqkit.export.state import State
from seqkit.templates import SpeechCommands
from seqkit.templates.speech import streaming
from seqkit.templates.speech.sample import RATE, hum
from seqkit.testing import check_file

pytestmark = pytest.mark.once
SAMPLE = SpeechCommands.sample()
COMMANDS, STRIDE = ["up", "down", "hop"], 640
KINDS = ("none", "dynamic", "int8", "micro none", "micro int8")


@pytest.fixture(scope="module")
def task(checked):
    return checked(SpeechCommands)


@pytest.fixture(scope="module")
def reports(task, tmp_path_factory):
    """Each kind of file, from one conversion for each target."""
    folder, made = tmp_path_factory.mktemp("speech"), {}
    check_file(task, folder / "none.tflite", tolerance=1e-4)
    # Without `data`, the gauge finds what training held out.
    made["dynamic"] = task.export(folder / "dynamic.tflite", "dynamic")
    made["int8"] = task.export(folder / "int8.tflite", "int8", data=SAMPLE.test)
    for kind in ("none", "int8"):
        path = folder / f"micro {kind}.tflite"
        made[path.stem] = task.export(path, kind, data=SAMPLE.test, target="micro")
    return made


@pytest.fixture(scope="module")
def files(reports):
    return {k: seqkit.runtime.load(reports["int8"].path.with_stem(k)) for k in KINDS}


def spoken(speaker=20):
    """A second of noise, and then a command in each second, and an unknown word."""
    words = [np.pad(hum(word, speaker), (0, RATE // 5)) for word in (*COMMANDS, "_unknown_")]
    samples = np.concatenate([np.zeros(RATE), *words])
    return (samples + np.random.default_rng(0).normal(0, 0.005, len(samples))).astype("float32")


def stepped(file, samples):
    """Each output, with a row for each step."""
    stream = file.new_stream()
    steps = [stream.step(piece) for piece in samples.reshape(-1, STRIDE)]
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


def keras_evidence(task, samples):
    """From the plain model in one call, with no state passed."""
    logits = task.model.predict_on_batch(np.pad(samples, (task.preprocessor.context, 0))[None])[0]
    return logits - logits[:, [task.labels.index("_silence_")]]


def frames_after(file, samples):
    stream = file.new_stream()
    for piece in samples.reshape(-1, STRIDE):
        stream.step(piece)
    return stream.state["frames"]


@pytest.mark.parametrize("kind", KINDS)
def test_silence_a_sweep_and_a_clipped_signal_give_the_features_and_logits_of_training(
    task, files, kind
):
    signals = raw_signals(32 * STRIDE)
    features = log_mel_by_definition(np.pad(signals, [(0, 0), (2400, 0)]), bands=20)
    logits = task.model.get_layer("network").predict_on_batch(features.astype("float32"))
    evidence = logits - logits[:, :, [task.labels.index("_silence_")]]
    for signal, frames, wanted in zip(signals, features, evidence, strict=True):
        np.testing.assert_allclose(frames_after(files[kind], signal), frames[-13:], atol=0.02)
        gaps = np.abs(stepped(files[kind], signal)["evidence"] - wanted) / np.abs(evidence).max()
        assert gaps.max() < 0.003 if kind.endswith("none") else gaps.mean() < 0.08
    assert files[kind].predict((signals[0], RATE)) == ["_silence_"]


@given(st.integers(0, 2**32), st.integers(1, 5), st.floats(-6, 0), st.sampled_from(KINDS))
def test_the_front_end_is_exact_at_any_level_in_every_file(files, seed, steps, decades, kind):
    samples = np.random.default_rng(seed).uniform(-1, 1, steps * STRIDE) * 10**decades
    wanted = log_mel_by_definition(np.pad(samples, (2400, 0))[None], bands=20)[0, -13:]
    np.testing.assert_allclose(frames_after(files[kind], samples), wanted, atol=1e-4)


@pytest.mark.filterwarnings("ignore::seqkit.errors.DataWarning")
@given(st.sampled_from([0, 1, 479, 480, 640, 641]) | st.integers(0, 3 * RATE))
def test_a_clip_of_any_length_gives_the_templates_probabilities(task, files, length):
    clip = spoken()[RATE + 3000 :][:length], RATE
    for kind in ("none", "micro none"):
        found = files[kind].probabilities(clip)
        np.testing.assert_allclose(found, task.probabilities(clip), atol=1e-4)


def test_ten_thousand_steps_stay_with_keras_and_hear_the_same(task, files):
    samples = np.tile(np.concatenate([spoken(speaker) for speaker in range(20, 24)]), 20)
    found, wanted = stepped(files["none"], samples), keras_evidence(task, samples)
    assert len(wanted) == 10_000
    np.testing.assert_allclose(found["evidence"], wanted, atol=1e-4)
    heard = [
        {
            "time": pytest.approx((step + 1) * STRIDE / RATE - found["seconds_ago"][step, 0]),
            "label": task.labels[found["command"][step, 0]],
            "probability": pytest.approx(found["probability"][step, 0], abs=1e-4),
        }
        for step in np.flatnonzero(found["command"] >= 0)
    ]
    assert len(heard) > 200 and task.detect((samples, RATE)) == heard


@pytest.mark.parametrize("kind", KINDS)
def test_live_chunks_and_interleaved_streams_give_what_the_recording_does(files, kind):
    # It ends in a word, which only `finish` can report.
    file, samples = files[kind], spoken()[: 3 * RATE + RATE * 6 // 10]
    whole, one, other = file.detect((samples, RATE)), file.detector(RATE), file.detector(RATE)
    live = []
    for chunk in np.array_split(samples, 41):
        live += one.feed(chunk)
        other.feed(chunk[::-1])
    assert [found["label"] for found in whole] == COMMANDS and len(live) == 2
    assert live + one.finish() == whole
    a, b, again = file.probabilities([SAMPLE.inputs[at] for at in (0, 1, 0)])
    assert np.array_equal(a, again) and a.argmax() != b.argmax()


@pytest.mark.parametrize(("lead", "command"), [(0.1, -1), (3.0, 2)])
def test_a_word_under_the_threshold_is_only_a_candidate(files, lead, command):
    stream, pooled = files["none"].new_stream(), np.float32([0, 3, 3 + lead, 3, 3])
    stream.state |= {"pooled": pooled, "since_firing": [5], "since_peak": [7]}
    found = {name: x[0] for name, x in stream.step(np.zeros(STRIDE)).items() if name != "evidence"}
    wanted = {"command": command, "candidate": 2, "probability": softmax(pooled)[2]}
    assert found == pytest.approx(wanted | {"seconds_ago": 8 * 0.04})


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_has_no_loop(files, kind):
    signatures = File.read(files[kind].content).signatures
    assert "WHILE" not in {op.kind for op in signatures["step"].graph.ops}
    assert set(signatures) == ({"step"} if "micro" in kind else {"init", "predict", "step"})


def test_a_quantized_file_reports_clips_and_a_stream(task, reports, files):
    for kind in ("int8", "micro int8"):
        before, after = reports[kind].before, reports[kind].after
        assert before.scores["accuracy"] == task.evaluate(*SAMPLE.test)["accuracy"]
        assert after.scores["accuracy"] == files[kind].evaluate(*SAMPLE.test)["accuracy"]
        assert after.scores["stream_accuracy"] > 0.8 and "stream_accuracy" in str(reports[kind])


def test_a_file_that_is_calibrated_on_silence_loses_too_much_and_is_refused(
    task, reports, monkeypatch
):
    def hear_silence(file):
        file.detect((np.zeros(RATE), RATE))

    gauge = replace(task.gauge((), SAMPLE.test), exercise=hear_silence)
    monkeypatch.setattr(task, "gauge", lambda *data: gauge)
    with pytest.raises(ExportError, match=r"accuracy goes from .* may fall by 0\.05"):
        task.export("bad.tflite", "int8", data=SAMPLE.test, target="micro", max_loss=0.05)
    assert not Path("bad.tflite").exists()


@pytest.mark.parametrize(("kind", "tolerance"), [("micro none", 1e-3), ("micro int8", 0.1)])
def test_tflite_micro_hears_what_litert_does(task, reports, files, kind, tolerance):
    micro = pytest.importorskip("tflite_micro").runtime
    file, samples = files[kind], spoken()
    interpreter = micro.Interpreter.from_bytes(file.content, arena_size=reports[kind].arena)
    step = file.signatures["step"]
    state, rows = [np.zeros(spec["shape"], "float32") for spec in step["inputs"][1:]], []
    for piece in samples.reshape(-1, STRIDE):
        for index, value in enumerate([piece, *state]):
            interpreter.set_input(value, index)
        interpreter.invoke()
        outputs = [interpreter.get_output(index) for index in range(len(step["outputs"]))]
        state = outputs[5:]
        rows.append((outputs[0][0], outputs[4]))
    commands, evidence = map(np.array, zip(*rows, strict=True))
    wanted = stepped(file, samples)["evidence"]
    np.testing.assert_allclose(evidence, wanted, atol=tolerance * np.abs(wanted).max())
    assert [task.labels[index] for index in commands[commands >= 0]] == COMMANDS


def test_the_pages_client_and_the_runtime_need_only_numpy_and_litert(files):
    page = (Path(__file__).parents[2] / "docs/speech-commands.md").read_text("utf-8")
    client = re.findall(r"```python\n(.*?)```", page.partition("## On a phone")[2], re.DOTALL)[0]
    Path("commands.tflite").write_bytes(files["int8"].content)
    np.save("samples.npy", spoken())
    script = f"""
import sys, numpy
samples = numpy.load("samples.npy")
clip = samples[16_000:32_000]
{client}
assert "seqkit" not in sys.modules
import seqkit.runtime
file = seqkit.runtime.load("commands.tflite")
print(*file.predict((clip, 16_000)), len(file.detect((samples, 16_000))))
assert not {{"scipy", "pandas", "duckdb", "soundfile", "soxr", "keras"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = files["int8"].detect((spoken(), RATE))
    heard = [f"{command['time']:.2f} {command['label']}" for command in found]
    assert len(heard) == 3 and done.stdout.splitlines() == ["up", *heard, "up 3"]


def test_the_command_line_lists_a_recordings_commands(reports, command):
    soundfile.write("kitchen.flac", spoken(), RATE)
    path = str(reports["dynamic"].path)
    printed = command("predict", path, "kitchen.flac", "--set", "detect=true", "--json")
    found = [(r["file"], int(r["time"]), r["label"]) for r in json.loads(printed.out)]
    assert found == [("kitchen.flac", at, word) for at, word in enumerate(COMMANDS, 1)]


@pytest.mark.parametrize(("window", "kernel"), [(400, 7), (160, 3)])
def test_a_subclasss_step_follows_its_own_layers(window, kernel):
    """Without a conversion. The second has neither samples nor frames to keep."""

    class Small(SpeechCommands):
        def build_log_mel(self):
            return seqkit.layers.LogMel(bands=9, window=window, floor=1e-5)

        def build_front(self):
            return keras.layers.Conv1D(8, kernel, strides=3, activation="relu")

        def build_encoder(self):
            return seqkit.layers.LSTM(6, return_sequences=True)

    task = Small()
    task._preprocessor, train, _ = task.prepare(SAMPLE.test, (), None)
    task._model = task.assemble(task.build_network(train), train)
    task._preprocessor = streaming.measured(task.model, task.preprocessor)[1]
    step, samples = task.signatures()["step"].function, hum("up", 0)[4000:][: 4 * 480]
    state, found = State(), []
    for piece in samples.reshape(4, -1):
        found.append(step(state, keras.ops.convert_to_tensor(piece))["evidence"])
        state = State(state.new)
    found = keras.ops.convert_to_numpy(keras.ops.stack(found))
    np.testing.assert_allclose(found, keras_evidence(task, samples), atol=1e-4)
