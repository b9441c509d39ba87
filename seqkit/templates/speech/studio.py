"""Decodes the training clips once, into the mel energies that scenes are mixed from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import keras
import numpy as np

from seqkit.data.audio.clips import Clip
from seqkit.data.audio.decoding import Resampler
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.data.notices import report
from seqkit.layers import LogMel
from seqkit.templates.speech.config import SpeechCommandsConfig
from seqkit.templates.speech.noises import synthetic_noises
from seqkit.templates.speech.sounds import Sound

_BLOCK_FRAMES, _TAPE_SAMPLES = 1024, 1_000_000
_SPEEDS = (-1, 1, -0.5, 0.5)
# A large corpus has its own variety, and keeps fewer speeds of each clip in memory.
_MOST_SOUNDS = 100_000
_LONGEST_SECONDS = 4


@dataclass(frozen=True)
class Take:
    """One training clip, at its own speed and then at others."""

    sounds: list[Sound]
    target: int
    speaker: str | None


@dataclass(frozen=True)
class Material:
    """What scenes are made of.

    Attributes:
        recorded, synthetic: Energies of noise, which add up to 1 in the mean frame.
        room: The frames that a scene must have for a command.
        floor: The energy of digital silence.
    """

    takes: list[Take]
    recorded: list[np.ndarray]
    synthetic: list[np.ndarray]
    room: int
    floor: float

    @classmethod
    def record(
        cls,
        clips: Sequence[Clip],
        spotting: CommandSpotting,
        log_mel: LogMel,
        config: SpeechCommandsConfig,
    ) -> Self:
        studio, rng = _Studio(log_mel), np.random.default_rng(config.seed)
        frame_rate, targets = spotting.rate / log_mel.hop, spotting.classes(clips).tolist()
        takes, recorded, lengths, cut = [], [], defaultdict(list), []
        played = studio.at_speeds(clips, config.speed, rng)
        for clip, target, versions in zip(clips, targets, played, strict=True):
            if target == spotting.silence and versions[0].any():
                recorded.append(_at_unit_level(versions[0]))
            is_command = target not in (spotting.silence, spotting.unknown)
            # Each second of a long recording of other sounds is an example of its own.
            parts = 1 if is_command else max(1, int(len(versions[0]) / frame_rate))
            for part in zip(*(np.array_split(v, parts) for v in versions), strict=True):
                sounds = [Sound.find(version, frame_rate) for version in part]
                takes.append(Take(sounds, target, clip.speaker))
            if is_command:
                word, levels = sounds[0].word, versions[0].sum(axis=1)
                lengths[target].append(len(word))
                is_part = word.sum() * levels.max() < 0.7 * levels.sum()
                if is_part or len(word) > _LONGEST_SECONDS * frame_rate:
                    cut.append(clip.audio.name)
        report(cut, "Clips that hold more than one short utterance, of which one was trained on")
        longest = 1.25 * max(np.quantile(own, 0.9) for own in lengths.values())
        room = int(np.clip(longest, 0.4 * frame_rate, _LONGEST_SECONDS * frame_rate))
        synthetic = list(map(_at_unit_level, studio.energies(synthetic_noises(spotting.rate, rng))))
        return cls(takes, recorded, synthetic, room, log_mel.floor)


class _Studio:
    """Runs the model's own front end on clips of any length, in calls of one shape."""

    def __init__(self, log_mel: LogMel) -> None:
        self.layer = log_mel
        samples = keras.Input((None,))
        self.model = keras.Model(samples, log_mel(samples))

    def at_speeds(
        self, clips: Sequence[Clip], most: float, rng: np.random.Generator
    ) -> Iterator[list[np.ndarray]]:
        """Each clip's energies at its own speed, and then played faster or slower."""
        rate = self.layer.sample_rate
        others = int(np.clip(_MOST_SOUNDS // len(clips) - 1, 1, len(_SPEEDS))) if most else 0

        def played() -> Iterator[np.ndarray]:
            for clip in clips:
                samples = clip.audio.samples(rate)
                samples = samples / (np.abs(samples).max() or 1)
                for speed in (1, *(1 + most * rng.permutation(_SPEEDS)[:others])):
                    yield Resampler(round(rate * speed), rate)(samples, last=True)

        energies = self.energies(played())
        return (list(islice(energies, 1 + others)) for _ in clips)

    def energies(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Short clips share a tape, and a long one ends it, so few samples are held at a time."""
        tape, length = [], 0
        for clip in clips:
            tape.append(clip)
            if (length := length + len(clip)) >= _TAPE_SAMPLES:
                yield from self._on_one_tape(tape)
                tape, length = [], 0
        yield from self._on_one_tape(tape) if tape else ()

    def _on_one_tape(self, clips: list[np.ndarray]) -> Iterator[np.ndarray]:
        hop, window = self.layer.hop, self.layer.window
        clips = [c if len(c) >= window else np.pad(c, (0, window - len(c))) for c in clips]
        starts = np.cumsum([0, *(-(-len(clip) // hop) for clip in clips)])
        blocks = range(0, starts[-1], _BLOCK_FRAMES)
        tape = np.zeros(len(blocks) * _BLOCK_FRAMES * hop + window - hop, np.float32)
        for start, clip in zip(starts, clips, strict=False):
            tape[start * hop :][: len(clip)] = clip
        size = (_BLOCK_FRAMES - 1) * hop + window
        logs = [self.model.predict_on_batch(tape[None, at * hop :][:, :size])[0] for at in blocks]
        # A little more than the floor is taken off, so that rounding leaves digital silence at 0.
        energies = np.maximum(np.exp(np.concatenate(logs)) - 1.001 * self.layer.floor, 0)
        for start, clip in zip(starts, clips, strict=False):
            yield energies[start : start + (len(clip) - window) // hop + 1]


def _at_unit_level(energies: np.ndarray) -> np.ndarray:
    return energies / energies.sum(axis=1).mean()
