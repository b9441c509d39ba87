"""Everything between audio and commands, except the network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from seqkit.data.audio.clips import (
    NOISE,
    SILENCE,
    UNKNOWN,
    Clip,
    ClipOptions,
    ClipReader,
    Part,
    as_audio,
    special,
)
from seqkit.data.audio.decoding import Audio
from seqkit.data.audio.detector import PIECE, Detector
from seqkit.data.audio.rule import Rule, softmax
from seqkit.data.classification import Classification
from seqkit.data.exported import Exported
from seqkit.data.labels import Label, label_key
from seqkit.data.metrics import classification_metrics, confusion_matrix
from seqkit.data.notices import report
from seqkit.data.preprocessor import Run, reads_files
from seqkit.errors import InputError
from seqkit.options import Options, option

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS = 32
_LONG_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Listening(Options):
    """How `predict` and `describe` answer."""

    detect: bool = option(False, "Give each recording's timed commands, in place of one label.")
    threshold: float | None = option(
        None, "The least probability of a detection. By default the model's.", at_least=0, at_most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and not self.detect:
            raise InputError("threshold applies to detections only. Set detect=true as well.")


@dataclass(frozen=True)
class CommandSpotting(Classification):
    """For a network from "input" samples, "reset" and "state", to "output" logits and "state".

    A class's evidence at a step is its logit less that of silence. A clip's probabilities are the
    softmax of each class's highest evidence. A file's signatures take the samples alone.

    Attributes:
        silence, unknown: The indices of those two classes in `labels`.
        open_ended: Whether a label that is not in `labels` counts as unknown.
        frame, context, stride, tail: In samples. A clip shorter than `frame` is silence. The
            network takes `context + steps * stride` at a time, and `tail` zeros after a clip.
    """

    kind = "speech-commands"
    Options, Reading = Listening, ClipOptions
    verbs = ("probabilities", "detect", "detector", "confusion", "plot_confusion")

    labels: list[Label]
    silence: int
    unknown: int
    open_ended: bool
    rate: int
    threshold: float
    reader: ClipReader = field(default_factory=ClipReader)
    frame: int = 0
    context: int = 0
    stride: int = 0
    tail: int = 0
    state_width: int = 0

    @property
    def rule(self) -> Rule:
        return Rule(len(self.labels), self.unknown, self.stride / self.rate)

    def steps(self, length: Any) -> Any:
        """Those of a clip of `length` samples, with its tail. The length may be a tensor."""
        return (length + (self.tail + self.stride - 1)) // self.stride

    def classes(self, clips: Sequence[Clip]) -> np.ndarray:
        """Each clip's index in `labels`. Noise is silence."""
        own = set(map(label_key, self.labels))
        aliases = {SILENCE: self.silence, NOISE: self.silence, UNKNOWN: self.unknown}
        spelled = {
            label: self.labels[aliases[special(label)]]
            for label in {clip.label for clip in clips}
            if special(label) in aliases and label_key(label) not in own
        }
        labels = [spelled.get(clip.label, clip.label) for clip in clips]
        return self.targets(labels, self.unknown if self.open_ended else None)

    def read(self, data: Sequence[Any], part: Part) -> list[Clip]:
        """The clips of `data` to score, which noise recordings are not."""
        clips = self.reader.read(data, part)
        if not (clips := [clip for clip in clips if special(clip.label) != NOISE]):
            raise InputError(f"There are no labelled clips for {part}. Add some.")
        return clips

    def advance(
        self, run: Run, audio: np.ndarray, state: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The evidence `(batch, steps, classes)` and the next state. A stream starts from None."""
        reset = np.zeros((len(audio), (audio.shape[1] - self.context) // self.stride), bool)
        if state is None:
            reset[:, 0], state = True, np.zeros((len(audio), self.state_width), np.float32)
        outputs = run({"input": audio, "reset": reset, "state": state})
        logits = np.asarray(outputs["output"], np.float32)
        return logits - logits[:, :, self.silence, None], np.asarray(outputs["state"])

    def evidence(self, run: Run, samples: np.ndarray) -> np.ndarray:
        """That of each step `(steps, classes)` of a new stream. Zeros fill the last one up."""
        steps = -(-len(samples) // self.stride)
        if isinstance(run, Exported):
            stream, audio = run.new_stream(), np.pad(samples, (0, -len(samples) % self.stride))
            return np.stack([stream.call(samples=x)["evidence"] for x in audio.reshape(steps, -1)])
        return np.concatenate(list(self._pieces(run, [samples], steps, 1)), axis=1)[0, :steps]

    def classify(self, run: Run, clips: Iterable[np.ndarray], count: int) -> np.ndarray:
        """The probabilities for `count` clips of samples, few of which are held at a time."""
        if isinstance(run, Exported):
            found = [self._from_file(run, clip) for clip in clips]
            return np.array(found, np.float32).reshape(count, len(self.labels))
        rows = 1 if count == 1 else _ROWS
        evidence, numbered = np.zeros((count, len(self.labels)), np.float32), enumerate(clips)
        while batch := dict(islice(numbered, rows)):
            # A long clip goes alone, or the whole batch would wait for it.
            for index in [i for i in batch if len(batch[i]) > _LONG_SECONDS * self.rate]:
                evidence[index] = self._pooled(run, [batch.pop(index)], 1)[0]
            evidence[list(batch)] = self._pooled(run, list(batch.values()), rows)
        return softmax(np, evidence)

    def probabilities(self, run: Run, inputs: Any) -> np.ndarray:
        return self._probabilities(run, self.reader.unlabelled(inputs))

    @reads_files
    def predict(self, run: Run, inputs: Any, **options: Any) -> list[Any]:
        if not (chosen := Listening.create(options)).detect:
            return super().predict(run, inputs)
        found = self.reader.unlabelled(inputs)
        return [self._detect(run, audio, chosen.threshold) for audio in found]

    @reads_files
    def describe(self, run: Run, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        chosen, found = Listening.create(options), self.reader.unlabelled(inputs)
        answers = (
            [self._detect(run, audio, chosen.threshold) for audio in found]
            if chosen.detect
            else [[self.verdict(row)] for row in self._probabilities(run, found)]
        )
        return [
            record if audio.rate else {"file": audio.name, **record}
            for audio, records in zip(found, answers, strict=True)
            for record in records
        ]

    def detect(
        self, run: Run, recording: Any, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """The timed commands in a file or in `(samples, rate)`."""
        return self._detect(run, as_audio(recording, "the recording"), threshold)

    def detector(self, run: Run, rate: int, threshold: float | None = None) -> Detector:
        """A new stream of `rate` samples a second."""
        threshold = Listening(detect=True, threshold=threshold).threshold
        return Detector(self, run, rate, self.threshold if threshold is None else threshold)

    @reads_files
    def evaluate(self, run: Run, *data: Any) -> dict[str, float]:
        return classification_metrics(*self._answers(run, data))

    def confusion(self, run: Run, *data: Any) -> np.ndarray:
        """Counts of clips, with true `labels` down and predicted ones across."""
        return confusion_matrix(*self._answers(run, data), len(self.labels))

    def plot_confusion(self, run: Run, *data: Any) -> "Figure":
        """`confusion` as a Matplotlib figure."""
        from seqkit.data.confusion import draw

        return draw(self.confusion(run, *data), self.labels)

    def synthetic_sounds(self) -> np.ndarray:
        """Silence, noise, and a sweep over faint noise, both quiet and clipped: a piece of each."""
        time = np.arange(PIECE * self.stride) / self.rate
        noise = np.random.default_rng(0).normal(0, 0.03, len(time))
        sweep = np.sin(2 * np.pi * (100 + 0.1 * self.rate * time / time[-1]) * time) + noise
        return np.array([0 * noise, noise, 0.1 * sweep, np.clip(4 * sweep, -1, 1)], np.float32)

    def trial(self, run: Run) -> dict[str, np.ndarray]:
        sounds = self.synthetic_sounds()
        clips = [*sounds[:3], sounds[3][: self.frame + 1], sounds[3][: self.frame - 1]]
        return {
            "probabilities": np.concatenate([self.classify(run, [clip], 1) for clip in clips]),
            "evidence": self.evidence(run, sounds.ravel()),
        }

    def for_apps(self) -> dict[str, Any]:
        names = ("labels", "silence", "unknown", "threshold", "stride", "tail")
        return {"sample_rate": self.rate, **{name: getattr(self, name) for name in names}}

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return replace(cls(**config), reader=ClipReader(**config["reader"]))

    def _from_file(self, file: Exported, clip: np.ndarray) -> np.ndarray:
        """A clip's probabilities. A file for a microcontroller has only its step."""
        if "predict" in file.signatures:
            samples = clip if len(clip) else np.zeros(1, np.float32)
            return file.call("predict", samples=samples)["probabilities"]
        if len(clip) < self.frame:
            return np.eye(len(self.labels))[self.silence]
        return softmax(np, self.evidence(file, np.pad(clip, (0, self.tail))).max(axis=0))

    def _pooled(self, run: Run, clips: list[np.ndarray], rows: int) -> np.ndarray:
        """Each class's highest evidence in each clip, from a batch of `rows`."""
        lengths = np.array([len(clip) for clip in clips], int)
        steps = np.where(lengths < self.frame, 0, self.steps(lengths))
        pooled = np.full((len(clips), len(self.labels)), -np.inf, np.float32)
        pooled[:, self.silence] = 0
        for index, evidence in enumerate(self._pieces(run, clips, steps.max(initial=0), rows)):
            real = (index * PIECE + np.arange(PIECE) < steps[:, None])[:, :, None]
            pooled = np.maximum(pooled, evidence.max(1, where=real, initial=-np.inf))
        return pooled

    def _pieces(
        self, run: Run, clips: list[np.ndarray], steps: int, rows: int
    ) -> Iterator[np.ndarray]:
        """The evidence `(clips, PIECE, classes)` of each piece in turn, until `steps` are taken."""
        starts, state = range(0, steps, PIECE), None
        audio = np.zeros((rows, self.context + len(starts) * PIECE * self.stride), np.float32)
        for row, clip in zip(audio, clips, strict=False):
            row[self.context :][: len(clip)] = clip[: len(row) - self.context]
        for start in starts:
            piece = audio[:, start * self.stride :][:, : self.context + PIECE * self.stride]
            evidence, state = self.advance(run, np.ascontiguousarray(piece), state)
            yield evidence[: len(clips)]

    def _probabilities(self, run: Run, found: list[Audio]) -> np.ndarray:
        short: list[str] = []
        long: list[str] = []

        def decoded() -> Iterator[np.ndarray]:
            for audio in found:
                samples = audio.samples(self.rate)
                if not self.frame <= len(samples) <= _LONG_SECONDS * self.rate:
                    (short if len(samples) < self.frame else long).append(audio.name)
                yield samples

        probabilities = self.classify(run, decoded(), len(found))
        report(short, f"Clips under one frame, {self.frame / self.rate:g} s, taken as silence")
        report(long, f"Clips over {_LONG_SECONDS} s given one label, where detect would list all")
        return probabilities

    def _answers(self, run: Run, data: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The true and the predicted classes."""
        clips = self.read(data, "testing")
        true = self.classes(clips)
        return true, self._probabilities(run, [clip.audio for clip in clips]).argmax(axis=1)

    def _detect(self, run: Run, audio: Audio, threshold: float | None) -> list[dict[str, Any]]:
        detector = self.detector(run, self.rate, threshold)
        found = [command for block in audio.blocks(self.rate) for command in detector.feed(block)]
        return found + detector.finish()
