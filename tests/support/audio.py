"""Signals, and log-mel features computed without seqkit or an FFT."""

import numpy as np


def raw_signals(length):
    """Silence, a sweep over the whole band, and that sweep clipped."""
    at = np.arange(length)
    sweep = 0.5 * np.sin(np.pi * at**2 / (2 * length))
    return np.stack([0 * sweep, sweep, np.clip(8 * sweep, -1, 1)]).astype("float32")


def log_mel_by_definition(
    signals, sample_rate=16_000, bands=40, window=480, hop=160, lowest=40, highest=7600
):
    size = 2 ** int(np.ceil(np.log2(window)))
    at, bins = np.arange(window), np.arange(size // 2 + 1)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * at / window)
    frames = np.lib.stride_tricks.sliding_window_view(signals, window, axis=1)[:, ::hop]
    spectrum = (frames * hann) @ np.exp(-2j * np.pi * np.outer(at, bins) / size)
    power = np.abs(spectrum) ** 2 * 2 / (size * (hann**2).sum())
    mels = np.linspace(*(2595 * np.log10(1 + f / 700) for f in (lowest, highest)), bands + 2)
    edges, hertz = 700 * (10 ** (mels / 2595) - 1), bins[:, None] * sample_rate / size
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.log(power @ np.maximum(0, np.minimum(rising, falling)) + 1e-9)
