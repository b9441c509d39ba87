"""Training batches: each row is the next stretch of an endless noisy stream, with a word in it.

Scenes are mixed as mel energies, which add up as unrelated sounds do. That is several times
cheaper than mixing samples and transforming them again in every epoch.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter

from seqkit.data.audio.spotting import CommandSpotting
from seqkit.templates.speech.config import SpeechCommandsConfig
from seqkit.templates.speech.sounds import Sound, resampled
from seqkit.templates.speech.studio import Material

_RUN = 4
"""Batches for which a stream keeps its noise and its level."""
_FRESH = 0.2
"""The share of scenes that start from the initial state, as a lone clip does."""
_NARROW = 0.05
"""The share that lose their top bands, as a recording at half of the rate does."""
_LEVELS, _RATIOS = (-42, -5), (5, 35)
"""Decibels: a word's loudest frame against full scale, and against the noise."""
# For each command in an epoch, at most: unknown clips, silence clips, scenes with nothing but the
# background, and scenes with a burst of noise as loud as a word.
_UNKNOWNS, _SILENCES, _PAUSES, _BURSTS = 0.2, 0.04, 0.04, 0.05
_MASKED, _MASK_BANDS, _MASK_FRAMES = 0.8, 0.15, 7
_PAUSE, _BURST, _MANGLED = -1, -2, -3
_LEAST_BATCHES = 32


@dataclass(frozen=True)
class Geometry:
    """In frames. Step `s` reads `context + stride` of them, from `s * stride` on.

    Attributes:
        tail: How long after a word's end the network may fire.
    """

    context: int
    stride: int
    tail: int


class Scenes:
    """Batches of `(features, reset)` and targets `(batch, steps)`, as `firing_loss` takes them.

    An epoch holds every clip of a command at least once. Each is a function of the seed, the
    epoch and its index.
    """

    def __init__(
        self,
        material: Material,
        geometry: Geometry,
        spotting: CommandSpotting,
        config: SpeechCommandsConfig,
    ) -> None:
        self.material, self.geometry, self.config = material, geometry, config
        self._silence, self._unknown = spotting.silence, spotting.unknown
        steps = math.ceil((material.room + geometry.tail) / geometry.stride)
        #: The frames that each step has heard.
        self._heard = geometry.context + geometry.stride * np.arange(1, steps + 1)
        self._spoken = [take for take in material.takes if take.target != self._silence]
        self._by_speaker = defaultdict(list)
        for take in self._spoken:
            self._by_speaker[take.speaker].append(take)

        targets = np.array([take.target for take in material.takes])
        unknowns, silences = (np.flatnonzero(targets == t) for t in (self._unknown, self._silence))
        commands = np.setdiff1d(range(len(targets)), [*unknowns, *silences])
        least = _LEAST_BATCHES * config.batch_size
        repeats = max(1, round(0.75 * least / len(commands)))
        count = repeats * len(commands)
        self._pools = [
            (commands, count),
            (unknowns, min(2 * repeats * len(unknowns), int(_UNKNOWNS * count))),
            (silences, min(repeats * len(silences), int(_SILENCES * count))),
            (np.array([_PAUSE]), int(_PAUSES * count)),
            (np.array([_BURST]), int(_BURSTS * count)),
            (np.array([_MANGLED]), int(config.mangled * count)),
        ]
        bands = np.linspace(0, 1, material.synthetic[0].shape[1])
        #: Smooth curves over the bands, from which colourings and warps are drawn.
        self._curves = np.cos(np.pi * np.arange(1, 6)[:, None] * bands)
        self.shuffle(epoch=0)

    def shuffle(self, epoch: int) -> None:
        self._epoch, rng = epoch, np.random.default_rng([self.config.seed, epoch])
        deck = np.concatenate([np.resize(rng.permutation(pool), n) for pool, n in self._pools])
        deck = np.pad(deck, (0, -len(deck) % self.config.batch_size), constant_values=_PAUSE)
        self._deck = rng.permutation(deck).reshape(-1, self.config.batch_size)

    def sample_inputs(self) -> Any:
        return self[0][0]

    def __len__(self) -> int:
        return len(self._deck)

    def __getitem__(self, index: int) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        geometry, rows, frames = self.geometry, self.config.batch_size, self._heard[-1]
        rng = np.random.default_rng([self.config.seed, self._epoch, index, 1])
        energies, levels = self._backgrounds(index)
        gains = _gain(levels + rng.uniform(-5, 3, rows))[:, None] * self._colours(rng, 2.8, rows)
        targets = np.full((rows, len(self._heard)), self._silence, np.int32)
        for row, card in enumerate(self._deck[index]):
            if card == _PAUSE:
                continue
            sound, target = self._drawn(card, rng)
            sound = self._varied(sound, rng)
            latest = frames - geometry.tail
            end = rng.integers(min(latest, geometry.context + len(sound.word)), latest + 1)
            shift = end - sound.end
            part = sound.energies[max(0, -shift) : frames - shift]
            energies[row, max(0, shift) :][: len(part)] += part * gains[row]
            since = self._heard - end
            targets[row, (since >= -(len(sound.word) // 2)) & (since <= geometry.tail)] = target
        reset = np.zeros(targets.shape, bool)
        reset[:, 0] = (rng.random(rows) < _FRESH) | (index == 0)
        energies[reset[:, 0], : geometry.context] = 0
        for narrow in np.flatnonzero(rng.random(rows) < _NARROW):
            energies[narrow, :, round(rng.uniform(0.72, 0.85) * energies.shape[2]) :] *= 1e-7
        features = np.log(energies + np.float32(self.material.floor))
        self._mask(features, rng)
        return (features, reset), targets

    def _backgrounds(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's noise, going on from the batch before, and the level of its words."""
        material, rows = self.material, self.config.batch_size
        run, place = divmod(index, _RUN)
        rng = np.random.default_rng([self.config.seed, self._epoch, run, 2])
        levels = rng.uniform(*_LEVELS, rows)
        gains = (rng.random(rows) < self.config.noise) * _gain(levels - rng.uniform(*_RATIOS, rows))
        frames = place * (self._heard[-1] - self.geometry.context) + np.arange(self._heard[-1])
        backgrounds = []
        for _ in range(rows):
            use_recorded = material.recorded and rng.random() < 0.6
            noise = _any(material.recorded if use_recorded else material.synthetic, rng)
            # Forth and back, so that a short recording has no seam.
            at = (frames + rng.integers(2 * len(noise))) % (2 * len(noise))
            backgrounds.append(noise[np.minimum(at, 2 * len(noise) - 1 - at)])
        colours = gains[:, None] * self._colours(rng, 5.6, rows)
        return np.stack(backgrounds) * colours[:, None], levels

    def _colours(self, rng: np.random.Generator, decibels: float, rows: int) -> np.ndarray:
        """For each row, a gain for each band, as of another microphone."""
        sizes = decibels / np.sqrt(1 + np.arange(len(self._curves)))
        gains = _gain(rng.normal(0, sizes, (rows, len(sizes))) @ self._curves)
        return gains / gains.mean(axis=1, keepdims=True)

    def _drawn(self, card: int, rng: np.random.Generator) -> tuple[Sound, int]:
        if card == _MANGLED:
            return self._mangled(rng), self._unknown
        if card == _BURST:
            noise, frames = _any(self.material.synthetic, rng), rng.integers(10, self._heard[-1])
            burst = noise[rng.integers(len(noise) - frames) :][:frames] * self._colours(rng, 8, 1)
            return Sound(burst / burst.sum(axis=1).max(), 0, frames), self._silence
        take = self.material.takes[card]
        return _any(take.sounds, rng), take.target

    def _mangled(self, rng: np.random.Generator) -> Sound:
        """Speech that is no command: a word backwards, parts of two words, or a babble of many."""
        take, kind = _any(self._spoken, rng), rng.random()
        sound, voice = _any(take.sounds, rng), self._by_speaker[take.speaker]
        if kind < 0.3:
            for _ in range(rng.integers(3, 7)):
                more = _any(_any(voice, rng).sounds, rng)
                more = more.reversed() if rng.random() < 0.5 else more
                leave = 1 - rng.uniform(0, 0.4) * min(1, len(more.word) / len(sound.word))
                sound = sound.spliced(more.stretched(rng, 0.4), leave, rng.uniform(0.1, 0.5))
            return sound
        # In the same voice if one is found, so that the change of voice is not what is learned.
        others = (_any(pool, rng) for pool in 3 * [voice] + 3 * [self._spoken])
        other = next((other for other in others if other.target != take.target), None)
        if other is None or kind < 0.42:
            return sound.reversed()
        if kind < 0.75:
            leave = rng.uniform(0.35, 0.6)
            enter = leave + rng.uniform(-0.15, 0.05)
        else:
            leave, enter = rng.uniform(0.5, 0.8), rng.uniform(0, 0.25)
        return sound.spliced(_any(other.sounds, rng), leave, enter)

    def _varied(self, sound: Sound, rng: np.random.Generator) -> Sound:
        """At another tempo, from another throat, and at times in a room with an echo."""
        sound = sound.stretched(rng, 1.6 * self.config.speed)
        bands = sound.energies.shape[1]
        warp = rng.normal(0, 0.012 * bands, 3) @ self._curves[:3]
        energies = resampled(sound.energies.T, np.arange(bands) + warp).T
        if rng.random() < 0.25:
            decay = rng.uniform(0.6, 0.88)
            energies += rng.uniform(0.05, 0.6) * lfilter([0, 1 - decay], [1, -decay], energies, 0)
        return Sound(energies ** np.float32(rng.uniform(0.9, 1.1)), sound.start, sound.end)

    def _mask(self, features: np.ndarray, rng: np.random.Generator) -> None:
        """SpecAugment (Park et al. 2019), in place."""
        rows, frames, bands = features.shape
        widest = [_MASK_FRAMES, int(_MASK_BANDS * bands)]
        sizes = rng.integers(0, widest, (rows, self.config.masks, 2), endpoint=True)
        starts = rng.integers(0, [frames, bands] - sizes, endpoint=True)
        means = features.mean(axis=(1, 2))
        for row in np.flatnonzero(rng.random(rows) < _MASKED):
            for (time, band), (length, width) in zip(starts[row], sizes[row], strict=True):
                features[row, time : time + length] = means[row]
                features[row, :, band : band + width] = means[row]


def _gain(decibels: np.ndarray) -> np.ndarray:
    return (10 ** (decibels / 10)).astype(np.float32)


def _any(items: list[Any], rng: np.random.Generator) -> Any:
    return items[rng.integers(len(items))]
