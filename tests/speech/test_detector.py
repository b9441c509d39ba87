"""Pooling and detection, over a network that can be worked out by hand."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import confusion_matrix

from seqkit.data import CommandSpotting
from seqkit.data.audio.clips import ClipReader
from seqkit.errors import DataWarning, InputError, SeqkitError

pytestmark = pytest.mark.once
RATE, STRIDE = 2000, 80
LABELS = ["_silence_", "_unknown_", "minus", "plus"]
SPOTTING = CommandSpotting(LABELS, 0, 1, False, RATE, 0.5, ClipReader(), 60, 40, STRIDE, 400, 1)


def network(batch):
    """Smooths the mean of each step. Positive is "plus", negative "minus", and loud is unknown."""
    means = batch["input"][:, 40:].reshape(len(batch["input"]), -1, STRIDE).mean(axis=2)
    state, levels = batch["state"][:, 0], []
    for mean, reset in zip(means.T, batch["reset"].T, strict=True):
        levels.append(state := 0.2 * np.where(reset, 0, state) + 0.8 * mean)
    x = np.stack(levels, axis=1)
    logits = np.stack([0 * x, 60 * abs(x) - 36, -20 * x - 5, 20 * x - 5], axis=2)
    return {"output": logits + 3, "state": state[:, None]}


def steady(*parts, rate=RATE):
    return np.concatenate([np.full(round(rate * seconds), float(x)) for x, seconds in parts])


PARTS = (0, 1), (0.5, 0.2), (0, 0.4), (-0.5, 0.2), (0, 1), (1, 0.2), (0, 1), (0.5, 0.2)


def test_commands_come_once_with_their_times_and_unknown_words_do_not():
    found = SPOTTING.detect(network, (steady(*PARTS), RATE))
    assert [(f["label"], f["time"]) for f in found] == [
        ("plus", 1.2),
        ("minus", 1.8),
        ("plus", 4.2),
    ]
    clip = SPOTTING.probabilities(network, (steady((0.5, 0.2)), RATE))
    assert found[0]["probability"] == pytest.approx(clip.max(), abs=1e-3)
    assert SPOTTING.detect(network, (steady(*PARTS), RATE), threshold=0.999) == []
    assert len(SPOTTING.detect(network, (steady((0.5, 0.2), (0.4, 9)), RATE))) == 1


def by_the_book(evidence):
    """The rule in plain branches, with counters that run on: each word's peak step and class."""
    pooled, fired, peak, armed = None, 0, 0, True
    for step, row in enumerate(evidence, 1):
        if row.max() > 2:
            fired = step
            if armed:
                peak = step if pooled is None or row.max() >= pooled.max() else peak
                pooled = row if pooled is None else np.maximum(pooled, row)
        if (is_quiet := step - fired > 5) or step - peak > 20:
            if pooled is not None and pooled.argmax() != 1:
                yield step, peak, pooled.argmax(), pytest.approx(softmax(pooled).max())
            pooled, armed = None, is_quiet


@given(st.integers(0, 2**32), st.booleans())
def test_the_rule_is_the_documented_one_and_its_memory_is_bounded(seed, skips):
    rng, rule = np.random.default_rng(seed), SPOTTING.rule
    # Whole numbers give ties. Firings and pauses last from a step to over a second.
    levels = np.repeat(rng.choice([-5, -5, -5, 2, 4], (80, 4)), rng.choice([1, 2, 5, 6, 30], 80), 0)
    evidence = ((levels + rng.integers(-1, 2, levels.shape)) * [0, 1, 1, 1]).astype("float32")
    memory, found = rule.start(), []
    for step, row in enumerate(evidence, 1):
        if not (skips and rule.is_idle(memory, row)):
            verdict, memory = rule.follow(np, memory, row)
            index, probability, ago = (value.item() for value in verdict.values())
            found += [(step, step - round(ago / 0.04), index, probability)] * (index >= 0)
            assert max(part.max() for part in memory.values()) <= 21
    assert found == list(by_the_book(evidence)) != []


@given(st.lists(st.integers(0, 3000), max_size=30), st.sampled_from([RATE, 4410]))
def test_chunks_do_not_matter_and_streams_do_not_meet(sizes, rate):
    samples = steady(*PARTS, rate=rate) + np.random.default_rng(0).normal(0, 0.02)
    one, other, found = SPOTTING.detector(network, rate), SPOTTING.detector(network, rate), []
    for chunk in np.split(samples, np.cumsum(sizes, dtype=int)):
        found += one.feed(chunk)
        other.feed(-chunk)
    assert found + one.finish() == SPOTTING.detect(network, (samples, rate)) != []


def test_memory_does_not_grow_with_the_recording():
    peaks = []
    for repeats in (25, 25, 100):  # The first pass imports.
        soundfile.write("long.flac", np.tile(steady(*PARTS, (0, 1)), repeats), RATE)
        tracemalloc.start()
        assert len(SPOTTING.detect(network, "long.flac")) == 3 * repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_a_bad_chunk_leaves_the_stream_whole_and_a_finished_one_takes_no_more():
    detector = SPOTTING.detector(network, RATE)
    with pytest.raises(InputError, match="has nan"):
        detector.feed([0.0, np.nan])
    assert detector.feed(steady((0.5, 0.2))) == []
    assert [f["time"] for f in detector.finish()] == [0.2]
    with pytest.raises(SeqkitError, match="finished"):
        detector.feed([0.0])
    with pytest.raises(InputError, match="threshold"):
        SPOTTING.detector(network, RATE, threshold=50)


@given(st.lists(st.integers(60, 12_000), min_size=1, max_size=35))
def test_a_clip_of_any_length_is_pooled_over_its_own_steps(lengths):
    clips = [np.random.default_rng(n).normal(0, 2, n).astype("float32") for n in lengths]
    for clip, found in zip(clips, SPOTTING.classify(network, clips, len(clips)), strict=True):
        audio = np.pad(clip, (40, 400 + -len(clip) % STRIDE))[None]
        reset = np.zeros((1, audio.shape[1] // STRIDE), bool)
        logits = network({"input": audio, "reset": reset, "state": np.zeros((1, 1))})["output"]
        np.testing.assert_allclose(found, softmax(logits[0].max(axis=0)), atol=1e-5)


def test_short_and_long_clips_are_answered_and_counted():
    short = [(np.zeros(0), RATE), (np.full(59, 0.5), RATE), (np.full(80, 0.5), RATE)]
    with pytest.warns(DataWarning, match=r"taken as silence: 2 \(input 1; input 2\)"):
        assert SPOTTING.predict(network, short) == ["_silence_", "_silence_", "plus"]
    with pytest.warns(DataWarning, match="over 5 s.*: 1 "):
        assert SPOTTING.predict(network, (steady((0, 9), (-0.5, 0.2)), RATE)) == ["minus"]


def test_the_confusion_matrix_and_its_plot():
    clips = [(steady((level, 0.2)), RATE) for level in (0.5, 0.5, -0.5, 0, 1, 0.5)]
    true = ["plus", "plus", "plus", "_silence_", "_unknown_", "minus"]
    counts = confusion_matrix(true, SPOTTING.predict(network, clips), labels=LABELS)
    np.testing.assert_array_equal(SPOTTING.confusion(network, clips, true), counts)
    assert SPOTTING.evaluate(network, clips, true)["accuracy"] == pytest.approx(4 / 6)
    axes = SPOTTING.plot_confusion(network, clips, true).axes[0]
    written = {text.get_position()[::-1]: int(text.get_text()) for text in axes.texts}
    assert written == {cell: count for cell, count in np.ndenumerate(counts) if count}
    assert [label.get_text() for label in axes.get_yticklabels()] == LABELS
    with pytest.raises(InputError, match=r"\['cat'\] were not in the training data"):
        SPOTTING.evaluate(network, clips[:1], ["cat"])
