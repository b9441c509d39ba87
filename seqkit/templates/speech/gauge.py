"""Held-out clips, alone and end to end, on which a quantized file is calibrated and judged."""

import random
from collections.abc import Sequence

import numpy as np

from seqkit.data import Run
from seqkit.data.audio.clips import Clip
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.export import Gauge

# Seconds: of clips to score, of clips to calibrate on, and of any one clip.
_SCORED, _CALIBRATED, _LONGEST = 1_000, 40, 5
# Seconds before each clip in a stream, and before each stretch of them.
_PAUSE, _LEAD = 0.5, 2.0
# The clips in a stretch, and the noise under each stretch in turn, against the median clip's level.
_STRETCH, _NOISES = 8, (0.0, 0.1, 0.01, 0.3)


def gauge(spotting: CommandSpotting, clips: Sequence[Clip]) -> Gauge:
    rate, clips = spotting.rate, random.Random(0).sample(clips, len(clips))
    sounds, ends = [], [0.0]
    for clip in clips:
        samples = clip.audio.samples(rate)
        start = np.abs(samples).argmax() - _LONGEST * rate // 2
        start = np.clip(start, 0, max(0, len(samples) - _LONGEST * rate))
        sounds.append(samples[start:][: _LONGEST * rate].copy())
        ends.append(ends[-1] + len(sounds[-1]) / rate)
        if ends[-1] >= _SCORED:
            break
    true = spotting.classes(clips[: len(sounds)])
    wanted = [
        [spotting.labels[at]] * (at not in (spotting.silence, spotting.unknown)) for at in true
    ]

    def exercise(run: Run) -> None:
        few = sounds[: np.searchsorted(ends, _CALIBRATED)]
        stream = _end_to_end(few, rate)[0]
        spotting.classify(run, [*few, stream], len(few) + 1)
        spotting.detect(run, (stream, rate))

    def score(run: Run) -> dict[str, float]:
        predicted = spotting.classify(run, sounds, len(sounds)).argmax(axis=1)
        stream, starts = _end_to_end(sounds, rate)
        heard: list[list[object]] = [[] for _ in sounds]
        for found in spotting.detect(run, (stream, rate)):
            heard[np.searchsorted(starts[1:], found["time"])].append(found["label"])
        # A command must give its label and nothing else. Any other clip must give nothing.
        right = [got == own for got, own in zip(heard, wanted, strict=True)]
        return {
            "accuracy": float(np.mean(predicted == true)),
            "stream_accuracy": float(np.mean(right)),
        }

    return Gauge(exercise, score, ["accuracy", "stream_accuracy"], count=len(sounds))


def _end_to_end(sounds: Sequence[np.ndarray], rate: int) -> tuple[np.ndarray, np.ndarray]:
    """One stream with quiet and noisy stretches, and the second at which each sound starts."""
    rng, level = np.random.default_rng(0), np.median([sound.std() for sound in sounds])
    pieces, starts, length = [], [], 0
    for index, sound in enumerate(sounds):
        stretch, place = divmod(index, _STRETCH)
        pause = round((_PAUSE if place else _LEAD) * rate)
        noise = rng.standard_normal(pause + len(sound), np.float32)
        noise *= level * _NOISES[stretch % len(_NOISES)]
        pieces.append(np.clip(np.pad(sound, (pause, 0)) + noise, -1, 1))
        starts.append(length + pause)
        length += len(noise)
    return np.concatenate(pieces), np.array(starts) / rate
