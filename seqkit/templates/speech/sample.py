"""Synthetic commands for the demo: hummed tunes, in voices of many pitches."""

import numpy as np

from seqkit.templates.base import Sample

RATE = 16_000
# Where the voice's resonance lies, in Hz, at the start, the middle and the end of each word.
_WORDS = {
    "up": (500, 1200, 2600),
    "down": (2600, 1200, 500),
    "hop": (600, 2400, 600),
    "_unknown_": (2400, 600, 2400),
}


def hum(word: str, speaker: int) -> np.ndarray:
    """Most of a second of samples at `RATE`."""
    rng = np.random.default_rng([speaker, *word.encode()])
    samples = rng.normal(0, 0.002, int(0.8 * RATE))
    if word in _WORDS:
        pitch = np.random.default_rng(speaker).uniform(110, 240)
        progress = np.linspace(0, 1, int(rng.uniform(0.25, 0.35) * RATE))
        resonance = np.interp(progress, (0, 0.5, 1), _WORDS[word]) * rng.uniform(0.9, 1.1)
        hertz = np.arange(pitch, 3500, pitch)[:, None]
        waves = np.sin(2 * np.pi * hertz * np.arange(len(progress)) / RATE)
        voice = (waves * np.exp(-(((hertz - resonance) / 250) ** 2))).sum(axis=0)
        voice *= rng.uniform(0.03, 0.2) * np.sin(np.pi * progress) ** 0.3
        samples[rng.integers(RATE // 10, RATE // 3) :][: len(voice)] += voice
    return samples.astype(np.float32)


def synthetic_commands() -> Sample:
    def rows(speakers: range) -> list[tuple]:
        words = (*_WORDS, "_silence_")
        return [((hum(w, s), RATE), w, f"voice {s}") for s in speakers for w in words]

    return Sample(
        train=(rows(range(12)),),
        test=(rows(range(12, 18)),),
        inputs=[(hum(word, 18), RATE) for word in ("up", "down", "hop", "_silence_")],
        options={
            "epochs": 6,
            "learning_rate": 0.01,
            "batch_size": 16,
            "bands": 20,
            "filters": 8,
            "units": 32,
            "masks": 0,
            "mangled": 0.0,
        },
    )
