"""Synthetic noise, so that training needs no recordings of any."""

import numpy as np


def synthetic_noises(rate: int, rng: np.random.Generator, seconds: int = 20) -> list[np.ndarray]:
    """Samples of hiss, of knocks and of notes. Training colours each in many ways."""
    hiss = rng.standard_normal(seconds * rate)
    knocks, notes = 0.03 * hiss, 0.01 * hiss
    time = np.arange(rate) / rate
    for start in rng.integers(0, len(hiss) - rate, 3 * seconds):
        ring = np.exp(-time / rng.uniform(0.005, 0.08)) * rng.uniform(0.2, 1)
        knocks[start : start + rate] += ring * rng.standard_normal(rate)
    for start in rng.integers(0, len(hiss) - rate, 3 * seconds):
        pitch = np.exp(rng.uniform(np.log(60), np.log(2000)))
        harmonics = np.arange(1, min(12, rate / 2 / pitch))
        note = (rng.random(len(harmonics)) / harmonics) @ np.sin(
            2 * np.pi * pitch * harmonics[:, None] * time
        )
        notes[start : start + rate] += note * np.exp(-time / rng.uniform(0.05, 0.8)) * (1 - time)
    return [noise.astype(np.float32) for noise in (hiss, knocks, notes)]
