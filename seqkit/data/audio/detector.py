"""Turns an endless stream of audio into timed commands."""

from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.audio.decoding import Resampler, checked_rate, mono
from seqkit.data.audio.rule import Arrays
from seqkit.data.exported import Exported
from seqkit.data.preprocessor import Run
from seqkit.errors import SeqkitError

if TYPE_CHECKING:
    from seqkit.data.audio.spotting import CommandSpotting

PIECE = 32
"""Steps that the network takes in one call when there is enough audio."""


class Detector:
    """One stream. It holds the network's state and a fraction of a second of audio.

    Each word that `Rule` finds gives a detection, if it is a command that reaches the threshold.

    >>> detector = task.detector(rate=48_000)
    >>> detector.feed(chunk)  # [{"time": 3.28, "label": "stop", "probability": 0.97}]
    """

    def __init__(self, spotting: "CommandSpotting", run: Run, rate: int, threshold: float) -> None:
        self._spotting, self._run, self._threshold = spotting, run, threshold
        self._resampler = Resampler(checked_rate(rate, "the stream"), spotting.rate)
        self._stream = run.new_stream() if isinstance(run, Exported) else None
        # A file keeps the context in its own state.
        self._context = 0 if self._stream else spotting.context
        self._audio = np.zeros(self._context, np.float32)
        self._state: np.ndarray | None = None
        self._rule = spotting.rule
        self._memory: Arrays = self._rule.start()
        self._steps, self._samples, self._finished = 0, 0, False

    def feed(self, chunk: Any) -> list[dict[str, Any]]:
        """The commands that `chunk`, of any length, completes.

        Each has a `label`, a `probability` and a `time`: the seconds from the stream's start to
        where the network was surest, which is near the word's end.
        """
        return self._listen(mono(chunk, "The chunk"), last=False)

    def finish(self) -> list[dict[str, Any]]:
        """Ends the stream, and returns a command that its last moments hold."""
        found = self._listen(np.zeros(0, np.float32), last=True)
        last = self._rule.verdict(np, self._memory["pooled"], self._memory["since_peak"])
        return found + self._commands(last)

    def _listen(self, samples: np.ndarray, last: bool) -> list[dict[str, Any]]:
        if self._finished:
            raise SeqkitError("This stream is finished. Make another detector for the next one.")
        spotting, self._finished = self._spotting, last
        samples = self._resampler(samples, last)
        self._samples += len(samples)
        silence = np.zeros(last * (spotting.tail + spotting.stride - 1), np.float32)
        audio, found = np.concatenate([self._audio, samples, silence]), []
        while (ready := (len(audio) - self._context) // spotting.stride) > 0:
            steps = 1 if ready < PIECE or self._stream else PIECE
            for verdict in self._follow(audio[: self._context + steps * spotting.stride]):
                self._steps += 1
                found += self._commands(verdict)
            audio = audio[steps * spotting.stride :]
        self._audio = audio.copy()
        return found

    def _follow(self, audio: np.ndarray) -> list[Arrays | None]:
        """The rule's verdict at each step of `audio`. A file runs the rule itself."""
        if self._stream:
            outputs = self._stream.call(samples=audio)
            self._memory = self._stream.state
            return [outputs]
        evidence, self._state = self._spotting.advance(self._run, audio[None], self._state)
        verdicts: list[Arrays | None] = []
        for row in evidence[0]:
            verdict = None
            if not self._rule.is_idle(self._memory, row):
                verdict, self._memory = self._rule.follow(np, self._memory, row)
            verdicts.append(verdict)
        return verdicts

    def _commands(self, verdict: Arrays | None) -> list[dict[str, Any]]:
        """What the verdict at the latest step reports: one command, or none."""
        if not verdict or (index := int(verdict["candidate"][0])) < 0:
            return []
        if (probability := float(verdict["probability"][0])) < self._threshold:
            return []
        spotting = self._spotting
        peak = self._steps - round(float(verdict["seconds_ago"][0]) / self._rule.step_seconds)
        time = min(peak * spotting.stride, self._samples) / spotting.rate
        return [{"time": time, "label": spotting.labels[index], "probability": probability}]
