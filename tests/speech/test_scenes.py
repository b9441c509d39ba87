"""What training is shown, the state that it carries, and its loss."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from seqkit.errors import DataWarning
from seqkit.layers import GRU, LogMel
from seqkit.templates import SpeechCommands
from seqkit.templates.speech.layers import Lanes, firing_loss
from seqkit.templates.speech.sample import RATE, hum
from seqkit.templates.speech.scenes import Geometry, Scenes
from seqkit.templates.speech.sounds import Sound
from seqkit.templates.speech.studio import Material

CONFIG = SpeechCommands(batch_size=8, bands=20).config
GEOMETRY = Geometry(context=13, stride=4, tail=20)


def recorded(rows, config=CONFIG):
    spotting, *parts = SpeechCommands().prepare((rows,), (rows[:1],), None)
    return spotting, Material.record(parts[0], spotting, LogMel(bands=20), config)


@pytest.fixture(scope="module")
def stock():
    return recorded([((hum(word, 0), RATE), word) for word in ("up", "down", "_silence_")])


@pytest.mark.once
def test_long_clips_give_their_word_or_their_every_second():
    up, pause = hum("up", 0), np.zeros(3 * RATE, "float32")
    rows = [(np.r_[pause, up, pause], "up"), (np.r_[up, pause, up], "up")]
    rows += [(np.tile(up, 5), "_unknown_"), (up, "up"), (up[:900], "up")]
    with pytest.warns(DataWarning, match=r"more than one short utterance.*: 1 \(clip 2\)"):
        _, material = recorded([((samples, RATE), label) for samples, label in rows])
    padded, _, *unknown, plain, _ = material.takes
    assert len(unknown) == 3 and material.room < 60
    np.testing.assert_allclose(padded.sounds[0].word, plain.sounds[0].word, atol=1e-4)
    lengths = sorted(len(sound.energies) for sound in plain.sounds)
    np.testing.assert_allclose(lengths, 80 / np.linspace(1.15, 0.85, 5) - 2, atol=1)


@pytest.mark.once
@pytest.mark.parametrize(("pause", "level", "end"), [(50, 0.3, 120), (50, 0.01, 40), (99, 0.3, 40)])
def test_a_command_keeps_its_second_word_but_not_a_click_or_a_later_one(pause, level, end):
    levels = np.repeat([0, 1, 0, level, 0], [10, 30, pause, 30, 10])
    sound = Sound.find(levels[:, None], frame_rate=100)
    assert (sound.start, sound.end) == (10, end)


@pytest.mark.once
@given(st.lists(st.sampled_from([0, 1e-6, 1]), min_size=1, max_size=9), st.integers(0, 999))
def test_a_sound_keeps_a_word_however_it_is_changed(levels, seed):
    rng = np.random.default_rng(seed)
    first = sound = Sound.find(np.array(levels, "float32")[:, None], frame_rate=5)
    for _ in range(20):
        other = first.stretched(rng, 0.8)
        sound = sound.reversed().spliced(other, rng.random(), rng.random())
        assert all(0 <= s.start < s.end <= len(s.energies) for s in (other, sound))
        assert np.isfinite(sound.energies).all()


@pytest.mark.once
def test_the_network_may_fire_only_around_the_end_of_the_word(stock):
    spotting, material = stock
    word = Sound(np.full((30, 20), 0.05, "float32"), 0, 30)
    material = replace(material, takes=[replace(t, sounds=[word]) for t in material.takes[:2]])
    config = replace(CONFIG, noise=0, masks=0, mangled=0, speed=0)
    scenes, ends = Scenes(material, GEOMETRY, spotting, config), []
    for index in range(len(scenes)):
        (features, _), targets = scenes[index]
        for frames, steps in zip(features.max(axis=2), targets, strict=True):
            if steps.any():
                ends.append(end := np.flatnonzero(frames > np.log(2e-9))[-1] + 1)
                heard = 13 + 4 * (np.flatnonzero(steps) + 1)
                assert -16 <= heard[0] - end <= -10 and 16 <= heard[-1] - end <= 21
    assert len(ends) >= 190 and len(set(ends)) > 5


@pytest.mark.once
@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"noise": 0.0}, {"masks": 0}, {"speed": 0.0}, {"mangled": 1.0}]
)
def test_scenes_repeat_and_each_option_changes_them(stock, change):
    spotting, material = stock
    first, again, changed = (
        Scenes(material, GEOMETRY, spotting, config)[1][0][0]
        for config in (CONFIG, CONFIG, replace(CONFIG, **change))
    )
    assert np.isfinite(first).all() and np.array_equal(first, again)
    assert not np.allclose(first, changed)


def test_training_carries_each_row_on_until_it_is_reset():
    features = np.random.default_rng(0).normal(size=(2, 6, 3)).astype("float32")
    network = keras.Sequential([keras.Input((None, 3)), GRU(4, return_sequences=True)])
    lanes, reset = Lanes(network, 2, 4), np.zeros((2, 3), bool)
    lanes.compile(keras.optimizers.SGD(0.0), "mse")
    reset[1, 0] = True
    for half in (features[:, :3], features[:, 3:]):
        lanes.train_on_batch((half, reset), np.zeros((2, 3, 4), "float32"))
    reference = keras.layers.GRU(4)
    reference.build((None, None, 3))
    reference.set_weights(network.get_weights())
    expected = reference(features, mask=keras.ops.array([[True] * 6, [False] * 3 + [True] * 3]))
    np.testing.assert_allclose(lanes.state.numpy(), keras.ops.convert_to_numpy(expected), atol=1e-5)


@pytest.mark.once
def test_the_loss_by_hand():
    logits = np.random.default_rng(0).normal(size=(3, 4, 3)).astype("float32")
    targets, labels = np.array([[1, 0, 0, 1], [1, 1, 1, 1], [2, 2, 2, 2]]), [0, 1, 2]
    found = keras.ops.convert_to_numpy(firing_loss(silence=1)(targets, keras.ops.array(logits)))
    for row, steps, label, loss in zip(logits, targets, labels, found, strict=True):
        evidence = row - row[:, 1:2]
        logs = log_softmax(evidence.max(axis=0))
        stray = evidence[steps == 1][:, [0, 2]].max(initial=-np.inf)
        expected = -0.99 * logs[label] - 0.01 * logs.mean() + np.logaddexp(0, stray)
        assert loss == pytest.approx(expected, rel=1e-5)
