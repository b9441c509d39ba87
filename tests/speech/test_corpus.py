"""Which clips are trained on, validated on and scored, and under which labels."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from seqkit.errors import DataWarning, InputError
from seqkit.templates import SpeechCommands

pytestmark = pytest.mark.once
WORDS = ("yes", "no", "cat")


def sound(seed):
    return np.random.default_rng(seed).uniform(-0.1, 0.1, 1000)


def write(*names):
    for seed, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(Path("data", name), sound(seed), 16_000)


def clips_of(*speakers, suffix="wav"):
    return {f"{word}/{speaker:08x}_nohash_0.{suffix}" for word in WORDS for speaker in speakers}


def names(clips):
    return {Path(clip.audio.name).relative_to("data").as_posix() for clip in clips}


def prepare(*data, validation=(), **options):
    return SpeechCommands(**options).prepare(data, validation, None)


@pytest.fixture
def corpus():
    write(*clips_of(*range(6)), "_background_noise_/tap.wav")
    Path("data/_background_noise_/README.md").write_text("Noise.")
    Path("data/validation_list.txt").write_text("\n".join(clips_of(3)) + "\n")
    Path("data/testing_list.txt").write_text("\n".join(clips_of(4, 5)) + "\n")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("validation", [(), ("data",), ("data/validation_list.txt",)])
def test_the_corpus_is_split_by_its_lists(corpus, validation):
    spotting, train, held_out = prepare("data", validation=validation, words=["yes", "NO"])
    assert names(train) == clips_of(0, 1, 2) | {"_background_noise_/tap.wav"}
    assert names(held_out) == clips_of(3)
    assert names(spotting.read(["data"], "testing")) == clips_of(4, 5)
    assert spotting.labels == ["_silence_", "_unknown_", "no", "yes"]
    found = {
        c.label: spotting.labels[t] for c, t in zip(train, spotting.classes(train), strict=True)
    }
    assert found == {
        "yes": "yes",
        "no": "no",
        "cat": "_unknown_",
        "_background_noise_": "_silence_",
    }


def test_test_files_are_never_trained_on(corpus):
    lines = [".\\" + name.upper().replace("/", "\\") for name in clips_of(4, 5, suffix="flac")]
    Path("data/testing_list.txt").write_text("\r\n".join([*lines, "no/lost.wav"]), "utf-8-sig")
    Path("data/validation_list.txt").unlink()
    with pytest.warns(DataWarning, match=r"testing_list.txt that name no file: 1 \(no/lost\)"):
        _, train, held_out = prepare("data")
    assert held_out
    assert names(train + held_out) == clips_of(0, 1, 2, 3) | {"_background_noise_/tap.wav"}
    with pytest.raises(InputError, match="is a file"):
        prepare("data/testing_list.txt")
    for text in ("/elsewhere/yes/00000004_nohash_0.wav", ""):
        Path("data/testing_list.txt").write_text(text)
        with pytest.raises(InputError, match=r"No line of .*testing_list.txt names a file"):
            prepare("data")


def test_a_folder_that_is_one_level_off_does_not_lose_the_lists(corpus):
    Path("data").rename("inner")
    Path("data").mkdir()
    Path("inner").rename("data/audio")
    with pytest.raises(InputError, match="audio would be one label"):
        prepare("data")
    for path in Path("data/audio").glob("*_list.txt"):
        path.rename(Path("data", path.name))
    write("audio/yes/00000004_nohash_0 (1).wav")
    with pytest.warns(DataWarning, match=r"Speakers in testing_list.txt.*: 1 \(00000004\)"):
        _, train, held_out = prepare("data/audio")
    assert len(train) == 11 and names(held_out) == {f"audio/{name}" for name in clips_of(3)}


def test_noise_is_no_command_and_training_on_needs_every_command():
    write(*clips_of(*range(4)), "noise/1.wav")
    spotting, train, _ = prepare("data", "data/noise")
    assert spotting.labels[spotting.silence] == "noise" and len(spotting.labels) == 5
    some = [(clip.audio.name, clip.label) for clip in train if clip.label != "cat"]
    with pytest.raises(InputError, match=r"no clips of \['cat'\], which the model would forget"):
        SpeechCommands().prepare((some,), (), spotting)
    with pytest.warns(DataWarning, match="Speakers in both"), pytest.warns(match="Files in both"):
        prepare("data", validation=("data",))


@given(st.lists(st.tuples(st.sampled_from(WORDS), st.integers(0, 9))), st.integers(0, 99))
def test_no_speaker_is_on_both_sides_and_no_clip_is_lost(more, seed):
    pairs = [(word, speaker) for word in WORDS for speaker in range(4)] + more
    clips = [(sound(row), 16_000) for row in range(len(pairs))]
    _, train, held_out = prepare(clips, *map(list, zip(*pairs, strict=True)), seed=seed)
    assert held_out
    assert {clip.speaker for clip in train}.isdisjoint(clip.speaker for clip in held_out)
    assert {clip.label for clip in train} == set(WORDS)
    assert (
        len({clip.audio.name for clip in train + held_out}) == len(train + held_out) == len(pairs)
    )


def test_speakers_are_found_by_a_pattern_or_their_absence_is_reported():
    write(*(f"{word}/{who}/{n}.wav" for word in WORDS for who in "abcd" for n in (1, 2)))
    _, train, held_out = prepare("data", speaker_pattern="/(.+)/")
    assert sorted({c.speaker for c in train} ^ {c.speaker for c in held_out}) == list("abcd")
    with pytest.raises(InputError, match="If those are the labels"):
        prepare("data")
    rows = [(path, path.parts[1]) for path in sorted(Path("data").rglob("*.wav"))]
    with pytest.warns(DataWarning, match="no known speaker.*: 24 "):
        prepare(rows)
    with pytest.warns(DataWarning, match="such as 'cat/a', has one label only"):
        prepare(rows, speaker_pattern="/(.+)/")
    alone = [(*row, "me" if row[0].stem == "1" else "you") for row in rows]
    with pytest.warns(DataWarning, match="Too few speakers"):
        _, train, held_out = prepare(alone)
    assert held_out and names(train).isdisjoint(names(held_out))
    with pytest.warns(DataWarning, match=r"Speakers in both.*: 1 \(me\)"):
        prepare(alone, validation=(alone[:1],))


def test_whatever_is_left_out_is_counted():
    write(*clips_of(*range(4)), "loose.wav")
    Path("data/yes/empty.wav").touch()
    Path("data/yes/cut.wav").write_bytes(Path("data/loose.wav").read_bytes()[:999])
    Path("data/yes/notes.txt").touch()
    Path("data/yes/.DS_Store").touch()
    soundfile.write("data/no/short.wav", sound(0)[:100], 16_000)
    soundfile.write("data/no/blank.wav", np.zeros(8000), 16_000)
    with warnings.catch_warnings(record=True, action="always") as caught:
        _, train, held_out = prepare("data")
    assert names(train + held_out) == clips_of(*range(4))
    expected = [
        "in no label's folder: 1 (data/loose.wav)",
        "not those of audio: 1 (data/yes/notes.txt)",
        "cannot be read: 2 (data/yes/cut.wav is truncated",
        "blank or under 0.05 s: 2 (data/no/blank.wav; data/no/short.wav)",
    ]
    for warning, text in zip(caught, expected, strict=True):
        assert text in str(warning.message)
    Path("data/go").mkdir()
    Path("data/go/empty.wav").touch()
    with pytest.warns(DataWarning), pytest.raises(InputError, match="No clip of 'go' can be used"):
        prepare("data")


@pytest.mark.parametrize(
    ("labels", "words", "expected", "silence"),
    [
        (["hey"], None, ["_silence_", "_unknown_", "hey"], "_silence_"),
        ([7, "Silence", "unknown"], None, [7, "Silence", "unknown"], "Silence"),
        (["silence", "go"], "silence", ["_silence_", "_unknown_", "silence"], "_silence_"),
    ],
)
def test_silence_and_unknown_are_always_classes(labels, words, expected, silence):
    rows = [((sound(n), 16_000), label, n) for n in range(4) for label in labels]
    spotting, train, _ = prepare(rows, words=words)
    assert spotting.labels == expected and spotting.labels[spotting.silence] == silence
    assert spotting.labels[spotting.classes(train)[0]] == labels[0]


def test_mistakes_are_explained():
    write(*(f"{part}/{name}" for part in ("train", "test") for name in clips_of(0, 1)))
    for data, options, message in [
        (["data"], {}, "give data/train instead"),
        (["data/train/yes"], {}, "has no subfolders"),
        (["data/train"], {"words": "yes,noo"}, "Did you mean 'no'"),
        (["data/train"], {"speaker_pattern": "("}, "regular expression"),
        ([[(sound(0), 16_000)], ["a", "b"]], {}, r"lengths \[1, 2\]"),
        ([[((sound(0), 16_000), "_unknown_")]], {}, "no clips of commands"),
        ([[(sound(0), "yes")]], {}, r"\(samples, rate\)"),
        ([[]], {}, "no clips of commands"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(*data, **options)
