"""Trains `SpeechCommands`, and scores it on clips, in streams over noise, and for false alarms.

    SEQKIT_DATA=... python benchmarks/speech_quality.py [--test] [--clips N] [--out DIR]
        [--model PATH] [--other DIR]... [--thresholds P,P] [KEY=VALUE]...

Without `--test` only the validation clips are scored, which is what options are chosen on.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from training_cost import reporting_cost

import seqkit
from seqkit.data.audio.clips import ClipReader
from seqkit.templates import SpeechCommands

RATE, LEAD = 16_000, 30


def train(folder: Path, count: int | None, settings: list[str]) -> SpeechCommands:
    task = SpeechCommands(track=False, **SpeechCommands.Config.parse(settings))
    data, validation = folder / "train", folder / "validation"
    if count:
        # As a user would have it: a few clips of each word, no noise and no validation data.
        rng, words = np.random.default_rng(0), sorted(set(data.iterdir()) - {data / "_silence_"})
        files = [rng.choice(sorted(word.iterdir()), count, replace=False) for word in words]
        data, validation = [(file, file.parent.name) for file in np.concatenate(files)], None
    with reporting_cost(task):
        task.fit(data, validation=validation)
    return task


def stream(sounds: list[np.ndarray], noise: np.ndarray, level: float) -> tuple[np.ndarray, list]:
    """Half a minute of noise, then the sounds over it, up to a second apart; and their starts."""
    rng = np.random.default_rng(0)
    gaps = [len(sound) + rng.integers(RATE) for sound in sounds]
    *starts, end = LEAD * RATE + np.cumsum([0, *gaps])
    samples = np.resize(noise * level / noise.std(), end + RATE)
    for start, sound in zip(starts, sounds, strict=True):
        samples[start : start + len(sound)] += sound
    return np.clip(samples, -1, 1), [start / RATE for start in starts]


def score_streams(task, folder: Path, noises: list[np.ndarray], thresholds: list[float]) -> None:
    """A command must give its label and nothing else. Any other clip must give nothing."""
    clips = ClipReader().read([folder], "testing")
    clips = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
    sounds = [clip.audio.samples(RATE) for clip in clips]
    wanted = [[] if clip.label.startswith("_") else [clip.label] for clip in clips]
    speech = np.median([sound.std() for sound, label in zip(sounds, wanted, strict=True) if label])
    for ratio in (20, 10):
        heard: list[list[dict]] = [[] for _ in clips]
        noisy = list(sounds)
        for own, noise in enumerate(noises):
            members = range(own, len(clips), len(noises))
            level = speech / 10 ** (ratio / 20)
            samples, starts = stream([sounds[index] for index in members], noise, level)
            for index, start in zip(members, starts, strict=True):
                noisy[index] = samples[round(start * RATE) :][: len(sounds[index])], RATE
            for found in task.detect((samples, RATE), threshold=0):
                # The network may fire up to 0.2 s after a clip's end.
                slot = np.searchsorted(starts, found["time"] - 0.2) - 1
                heard[members[max(slot, 0)]].append(found)
        answers = [[] if label.startswith("_") else [label] for label in task.predict(noisy)]
        right = np.mean([got == want for got, want in zip(answers, wanted, strict=True)])
        print(f"  the same sound at {ratio} dB, cut into clips: accuracy {right:.4f}")
        for threshold in thresholds:
            labels = [[f["label"] for f in own if f["probability"] >= threshold] for own in heard]
            right = np.mean([got == want for got, want in zip(labels, wanted, strict=True)])
            unknown = [got for got, c in zip(labels, clips, strict=True) if c.label == "_unknown_"]
            print(
                f"  stream at {ratio} dB, threshold {threshold}: accuracy {right:.4f}; "
                f"{sum(len(got) > 1 for got in labels)} clips fire twice, and "
                f"{sum(map(bool, unknown))} of {len(unknown)} unknown words fire"
            )


def score_alarms(task, name: str, samples: np.ndarray, thresholds: list[float]) -> None:
    found, hours = task.detect((samples, RATE), threshold=0), len(samples) / RATE / 3600
    for threshold in thresholds:
        count = sum(alarm["probability"] >= threshold for alarm in found)
        print(
            f"{name}, threshold {threshold}: {count} alarms in {60 * hours:.0f} minutes, "
            f"{count / hours:.1f} an hour"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="options of the template")
    parser.add_argument("--test", action="store_true", help="score the test clips instead")
    parser.add_argument("--clips", type=int, help="train on this many clips of each word")
    parser.add_argument("--out", help="a folder to save the model in")
    parser.add_argument("--model", type=Path, help="a saved folder or TFLite file to score")
    parser.add_argument("--other", type=Path, action="append", default=[], help="more audio")
    parser.add_argument("--thresholds", help="in place of the model's own")
    options = parser.parse_args()
    folder = Path(os.environ["SEQKIT_DATA"], "speech_commands")

    if options.model:
        task = (seqkit.load if options.model.is_dir() else seqkit.runtime.load)(options.model)
    else:
        task = train(folder, options.clips, options.settings)
        if options.out:
            task.save(options.out)
    thresholds = [
        float(p) for p in (options.thresholds or str(task.preprocessor.threshold)).split(",")
    ]
    split = folder / ("test" if options.test else "validation")
    print(split.name, task.evaluate(split))
    noises = [audio.samples(RATE) for audio in ClipReader().unlabelled(folder / "background_noise")]
    score_streams(task, split, noises, thresholds)
    # Ten levels, from 6 dB over the recording's own to 39 dB under it.
    levels = [np.clip(2 * 0.5623**step * noise, -1, 1) for step in range(10) for noise in noises]
    score_alarms(task, "background_noise", np.concatenate(levels), thresholds)
    for other in options.other:
        samples = np.concatenate([audio.samples(RATE) for audio in ClipReader().unlabelled(other)])
        score_alarms(task, other.name, samples, thresholds)


if __name__ == "__main__":
    main()
