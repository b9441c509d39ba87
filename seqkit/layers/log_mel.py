"""The front end of a model that takes raw audio."""

from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.errors import InputError
from seqkit.layers.precision import full_precision

# The triangles are mostly zeros. In blocks of this size they take a fifth of the room and the work.
_LARGEST_BLOCK = 1023


@keras.saving.register_keras_serializable("seqkit")
class LogMel(keras.Layer):
    """Maps samples `(batch, samples)` to log mel energies `(batch, frames, bands)`.

        frame t = hann * samples[t * hop : t * hop + window]
        output  = log(|rfft(frame)|² @ triangles + floor)

    Nothing is padded, so a recording in overlapping pieces gives the frames of the whole. The
    triangles peak at 1, evenly on HTK's mel scale, and a frame's energies add up to the mean
    square of the sound between the first and the last peak. It computes in float32, in a
    quantized file too.

    >>> LogMel()(ops.zeros((1, 16_000))).shape  # (1, 98, 40)

    Args:
        sample_rate: Samples a second.
        bands: Mel bands.
        window, hop: The samples in a frame, and between frames. By default 30 ms and 10 ms.
        lowest, highest: The range in Hz. By default it ends at 95% of half the rate, where
            resampling begins to cut.
        floor: The energy of digital silence.
    """

    def __init__(
        self,
        sample_rate: int = 16_000,
        bands: int = 40,
        window: int | None = None,
        hop: int | None = None,
        lowest: float = 40.0,
        highest: float | None = None,
        floor: float = 1e-9,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.sample_rate, self.bands, self.lowest, self.floor = sample_rate, bands, lowest, floor
        self.hop = sample_rate // 100 if hop is None else hop
        self.window = 3 * (sample_rate // 100) if window is None else window
        self.highest = 0.475 * sample_rate if highest is None else highest
        if not (0 < self.hop <= self.window and bands > 0 and floor > 0):
            raise InputError(
                "LogMel needs 0 < hop <= window, and positive bands and floor; got "
                f"hop={self.hop}, window={self.window}, bands={bands} and floor={floor}."
            )
        if not 0 <= lowest < self.highest <= sample_rate / 2:
            raise InputError(
                f"LogMel needs 0 <= lowest < highest <= {sample_rate / 2:g} Hz, half of "
                f"sample_rate; got {lowest} and {self.highest}."
            )
        self.fft_length = 1 << (self.window - 1).bit_length()
        if not self._triangles().any(axis=0).all():
            raise InputError(
                f"With a window of {self.window} samples, some of {bands} mel bands hold no "
                "frequency. Use fewer bands or a longer window."
            )
        self.input_spec = keras.InputSpec(ndim=2)

    def call(self, inputs: Any) -> Any:
        if inputs.shape[1] is not None:
            self.compute_output_shape(inputs.shape)
        hann = np.hanning(self.window + 1)[:-1]
        hann *= np.sqrt(2 / (self.fft_length * np.sum(hann**2)))
        blocks = _blocks(self._triangles())
        with full_precision():
            frames = self._frames(inputs) * _constant(hann)
            real, imaginary = ops.rfft(frames, self.fft_length)
            power = real * real + imaginary * imaginary
            parts = [power[:, :, bins] @ _constant(block) for bins, block in blocks]
            return ops.log(ops.concatenate(parts, axis=-1) + self.floor)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, samples = input_shape
        if samples is None:
            return (batch, None, self.bands)
        if samples < self.window:
            raise InputError(
                f"LogMel needs at least one frame of {self.window} samples; got {samples}. "
                "Pad the audio with zeros."
            )
        return (batch, (samples - self.window) // self.hop + 1, self.bands)

    def get_config(self) -> dict[str, Any]:
        names = ("sample_rate", "bands", "window", "hop", "lowest", "highest", "floor")
        return super().get_config() | {name: getattr(self, name) for name in names}

    def _frames(self, samples: Any) -> Any:
        """`ops.extract_sequences`, which JAX computes as a slow convolution, from slices."""
        hops = -(-self.window // self.hop)
        # The converter keeps a pad or a slice that does nothing.
        if spare := hops * self.hop - self.window:
            samples = ops.pad(samples, [[0, 0], [0, spare]])
        batch, length = ops.shape(samples)
        if not isinstance(length, int) or length % self.hop:
            samples = samples[:, : length - length % self.hop]
        rows = ops.reshape(samples, (batch, -1, self.hop))
        shifted = [rows[:, at : at + 1 - hops or None] for at in range(hops)]
        frames = ops.concatenate(shifted, axis=-1)
        return frames[:, :, : self.window] if spare else frames

    def _triangles(self) -> np.ndarray:
        """`(bins, bands)`."""
        mels = np.linspace(
            np.log1p(self.lowest / 700), np.log1p(self.highest / 700), self.bands + 2
        )
        edges = 700 * np.expm1(mels)
        hertz = np.fft.rfftfreq(self.fft_length, 1 / self.sample_rate)
        triangles = [np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(self.bands)]
        return np.stack(triangles, axis=1)


def _blocks(triangles: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """Neighbouring bands with the bins that they cover."""
    used = np.flatnonzero(triangles.any(axis=1))
    bins, half = slice(int(used[0]), int(used[-1]) + 1), triangles.shape[1] // 2
    if triangles[bins].size <= _LARGEST_BLOCK or not half:
        return [(bins, triangles[bins])]
    return _blocks(triangles[:, :half]) + _blocks(triangles[:, half:])


def _constant(values: np.ndarray) -> Any:
    return ops.convert_to_tensor(values.astype(np.float32))
