"""Turns an endless stream of audio into timed commands."""

from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.audio.decoding import Resampler, checked_rate, mono
from seqkit.data.exported import Exported
from seqkit.data.preprocessor import Run
from seqkit.errors import SeqkitError

if TYPE_CHECKING:
    from seqkit.data.audio.spotting import CommandSpotting

PIECE = 32
"""Steps that the network takes in one call when there is enough audio."""
# Seconds. A word is over when the network has been quiet this long, or this long after its peak.
_QUIET, _LONGEST = 0.22, 0.8
# Evidence that counts as firing. Music and knocks often pass silence by less, and words seldom do.
_FIRING = 2.0


class Detector:
    """One stream. It holds the network's state and a fraction of a second of audio.

    The network fires near the end of each word. The steps of one firing are pooled as those of a
    clip are, and give a detection if a command reaches the threshold.

    >>> detector = task.detector(rate=48_000)
    >>> detector.feed(chunk)  # [{"time": 3.28, "label": "stop", "probability": 0.97}]
    """

    def __init__(self, spotting: "CommandSpotting", run: Run, rate: int, threshold: float) -> None:
        self._spotting, self._run, self._threshold = spotting, run, threshold
        self._resampler = Resampler(checked_rate(rate, "the stream"), spotting.rate)
        self._audio = np.zeros(spotting.context, np.float32)
        self._state: np.ndarray | None = None
        self._step_seconds = spotting.stride / spotting.rate
        self._pooled: np.ndarray | None = None
        self._steps = self._samples = self._peak = 0
        self._fired, self._armed, self._finished = 0, True, False

    def feed(self, chunk: Any) -> list[dict[str, Any]]:
        """The commands that `chunk`, of any length, completes.

        Each has a `label`, a `probability` and a `time`: the seconds from the stream's start to
        where the network was surest, which is near the word's end.
        """
        return self._listen(mono(chunk, "The chunk"), last=False)

    def finish(self) -> list[dict[str, Any]]:
        """Ends the stream, and returns a command that its last moments hold."""
        return self._listen(np.zeros(0, np.float32), last=True) + self._close()

    def _listen(self, samples: np.ndarray, last: bool) -> list[dict[str, Any]]:
        if self._finished:
            raise SeqkitError("This stream is finished. Make another detector for the next one.")
        spotting, self._finished = self._spotting, last
        samples = self._resampler(samples, last)
        self._samples += len(samples)
        silence = np.zeros(last * (spotting.tail + spotting.stride - 1), np.float32)
        audio, found = np.concatenate([self._audio, samples, silence]), []
        while (ready := (len(audio) - spotting.context) // spotting.stride) > 0:
            # A quantized convolution rounds by the loudest sound in a call, so a file always
            # takes one step. Otherwise its answers would depend on the chunks.
            steps = 1 if ready < PIECE or isinstance(self._run, Exported) else PIECE
            piece = audio[None, : spotting.context + steps * spotting.stride]
            evidence, self._state = spotting.advance(self._run, piece, self._state)
            found += [command for row in evidence[0] for command in self._take(row)]
            audio = audio[steps * spotting.stride :]
        self._audio = audio.copy()
        return found

    def _take(self, evidence: np.ndarray) -> list[dict[str, Any]]:
        """Follows the network by one step."""
        self._steps += 1
        if evidence.max() > _FIRING:
            self._fired = self._steps
            if self._armed:
                pooled = evidence if self._pooled is None else self._pooled
                self._peak = self._steps if evidence.max() >= pooled.max() else self._peak
                self._pooled = np.maximum(pooled, evidence)
        is_quiet = (self._steps - self._fired) * self._step_seconds > _QUIET
        is_stuck = (self._steps - self._peak) * self._step_seconds > _LONGEST
        if not (is_quiet or is_stuck):
            return []
        # A firing that goes on is still the same word.
        self._armed = is_quiet
        return self._close()

    def _close(self) -> list[dict[str, Any]]:
        from scipy.special import softmax

        pooled, self._pooled = self._pooled, None
        spotting = self._spotting
        if pooled is None or pooled.argmax() == spotting.unknown:
            return []
        probability = float(softmax(pooled).max())
        if probability < self._threshold:
            return []
        time = min(self._peak * spotting.stride, self._samples) / spotting.rate
        label = spotting.labels[pooled.argmax()]
        return [{"time": time, "label": label, "probability": probability}]
