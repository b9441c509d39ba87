"""Audio files and arrays, as mono float32 samples at the rate that a model takes."""

import math
import numbers
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqkit.errors import InputError

MAX_SECONDS = 3600
_RATES = (1_000, 768_000)
_BLOCK, _HEAD = 1 << 16, 4096
_MOST_CHANNELS = 32
# Float audio may pass full scale a little. Far beyond it, it holds unscaled integers.
_LOUDEST = 16.0
# libsndfile reads what is left of a file that was cut short, and says so only in its log.
_SHORT_CHUNK = re.compile(
    r"^ *(?:data|SSND|BODY|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)", re.M
)
_NO_END = re.compile(r"lacks an end-of-stream|ended unexpectedly|[Ss]eems to be (a )?truncated")
# A program that writes to a pipe cannot go back to fill in the size, and puts a huge one.
_UNKNOWN_SIZE = 0x7F00_0000


@dataclass(frozen=True, eq=False)
class Audio:
    """A file, or an array and its rate. It is decoded each time that it is read.

    Attributes:
        name: The path, or the array's place among the inputs.
    """

    name: str
    array: Any = None
    rate: int | None = None

    def samples(self, rate: int) -> np.ndarray:
        """The whole of a clip, which has at most `MAX_SECONDS`."""
        return np.concatenate(list(self.blocks(rate, MAX_SECONDS)))

    def blocks(self, rate: int, seconds: float = math.inf) -> Iterator[np.ndarray]:
        """The samples in order, with no more than a block of a file in memory."""
        if self.rate is not None:
            samples = mono(self.array, self.name)
            self._require_within(seconds, len(samples) / self.rate)
            yield Resampler(self.rate, rate)(samples, last=True)
            return
        import soundfile

        path = Path(self.name)
        try:
            with path.open("rb") as stream:
                head = stream.read(_HEAD)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
        if not head:
            raise InputError(f"{path} is empty. Record or copy it again.")
        if path.suffix.lower() == ".raw":
            raise InputError(f"{path} has no header. Convert it to WAV, or pass (samples, rate).")
        try:
            # As bytes, a name that is not UTF-8 survives. Windows takes text.
            with soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path)) as file:
                yield from self._decoded(file, head, rate, seconds)
        except soundfile.LibsndfileError as error:
            raise InputError(
                f"{path} is truncated or damaged, or is not audio that libsndfile reads "
                f"({error.error_string.rstrip('.')}). Copy it again, or convert it to WAV or FLAC."
            ) from error

    def _require_within(self, seconds: float, length: float) -> None:
        if length > seconds:
            raise InputError(
                f"{self.name} is longer than {seconds:,} seconds, the limit for a clip. Cut it up, "
                "or find its commands with detect, which takes any length."
            )

    def _decoded(self, file: Any, head: bytes, rate: int, seconds: float) -> Iterator[np.ndarray]:
        truncated = InputError(f"{self.name} is truncated: its end is missing. Copy it again.")
        sizes = _SHORT_CHUNK.findall(file.extra_info)
        if any(int(found) + 1 < int(stated) < _UNKNOWN_SIZE for stated, found in sizes):
            raise truncated
        resampler, count = Resampler(checked_rate(file.samplerate, self.name), rate), 0
        while len(block := file.read(_BLOCK, "float32")):
            count += len(block)
            stated = file.frames if file.frames < _UNKNOWN_SIZE else 0
            self._require_within(seconds, max(count, stated) / file.samplerate)
            yield resampler(mono(block, self.name))
        if not count and len(head) == _HEAD:
            raise InputError(
                f"{self.name} holds data, but its header says that it has no samples, as when a "
                "recorder is interrupted. Convert it, with ffmpeg or sox --ignore-length."
            )
        # Without one of these two headers, an MP3's length is a guess.
        is_counted = file.format != "MP3" or b"Xing" in head or b"Info" in head
        if (is_counted and count < file.frames < _UNKNOWN_SIZE) or _NO_END.search(file.extra_info):
            raise truncated
        yield resampler(np.zeros(0, np.float32), last=True)


class Resampler:
    """Changes a stream's rate piece by piece, without aliasing, as if it had come whole."""

    def __init__(self, source: int, target: int) -> None:
        self._stream = None
        if source != target:
            import soxr

            self._stream = soxr.ResampleStream(source, target, 1)

    def __call__(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return samples if self._stream is None else self._stream.resample_chunk(samples, last)


def mono(array: Any, name: str) -> np.ndarray:
    """The mean of the channels of `(samples,)` or `(samples, channels)`, with full scale at 1."""
    try:
        samples = np.asarray(array)
    except ValueError as error:
        raise InputError(f"{name} is not an array of samples: {error}") from error
    kind, bits = samples.dtype.kind, 8 * samples.dtype.itemsize
    if not (kind == "f" or (kind == "i" and bits <= 32) or samples.dtype == np.uint8):
        raise InputError(
            f"{name} must hold floats from -1 to 1, or PCM as int16, int32 or uint8; got "
            f"{samples.dtype}. For raw bytes, use np.frombuffer(data, np.int16)."
        )
    if not (samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[1] <= _MOST_CHANNELS)):
        raise InputError(
            f"{name} must have the shape (samples,) or (samples, channels); got {samples.shape}. "
            "Transpose it if the channels come first, and give several clips as a list."
        )
    samples = samples.astype(np.float32)
    if kind != "f":
        samples = samples / 2 ** (bits - 1) - (kind == "u")
    if not (peak := np.abs(samples).max(initial=0)) <= _LOUDEST:
        raise InputError(
            f"{name} must hold samples from -1 to 1, and has {peak:g}. Remove any NaN, and divide "
            "16-bit values by 32768."
        )
    return samples if samples.ndim == 1 else samples.mean(axis=1)


def checked_rate(rate: Any, name: str) -> int:
    if not (isinstance(rate, numbers.Real) and _RATES[0] <= float(rate) <= _RATES[1]):
        raise InputError(
            f"The rate of {name} must be {_RATES[0]:,} to {_RATES[1]:,} samples a second, as in "
            f"16000; got {rate!r:.60}."
        )
    return round(float(rate))
