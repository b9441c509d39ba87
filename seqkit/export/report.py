"""What an export wrote, and what it measured on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measures:
    """One version of a model.

    Attributes:
        size: The file's bytes.
        latency: Seconds for each signature's fastest call on its test vector, on one thread here.
        scores: The task's metrics, if there was data to score.
    """

    size: int
    latency: Mapping[str, float]
    scores: Mapping[str, float]


@dataclass(frozen=True)
class Report:
    """Print it for a table.

    Attributes:
        ops: The builtin ops that the file uses.
        error: Its difference from the model, as `to_tflite` defines it.
        before, after: In float32, with the Keras model's scores; and as written.
        metrics: The names of the scores that the file had to keep.
        not_streaming: Why the file has no state to carry, or None if it has.
        arena: The bytes of working memory that it took in tflite-micro, if it ran there.
    """

    path: Path
    quantize: str
    target: str
    ops: tuple[str, ...]
    error: float
    before: Measures
    after: Measures
    metrics: tuple[str, ...]
    not_streaming: str | None
    arena: int | None

    @property
    def size(self) -> int:
        """The file's bytes."""
        return self.after.size

    def __str__(self) -> str:
        names = self.metrics or tuple(self.after.scores)
        columns = [["", "size", *(f"time of {name}" for name in self.after.latency), *names]]
        versions = {
            "float32": self.before,
            "file" if self.quantize == "none" else self.quantize: self.after,
        }
        for title, measures in versions.items():
            times = (f"{seconds * 1e6:,.0f} µs" for seconds in measures.latency.values())
            scores = (f"{measures.scores[name]:.4g}" for name in names)
            columns.append([title, f"{measures.size / 1000:,.0f} kB", *times, *scores])
        if self.quantize == "none":
            columns[1][0] = "Keras"
            columns[1][1 : 2 + len(self.after.latency)] = [""] * (1 + len(self.after.latency))
        gap = f"differ from the Keras model's by {self.error:.1%} of their spread"
        if self.quantize == "none":
            gap = f"are within {self.error:.1e} of the Keras model's"
        lines = [f"Wrote {self.path}. In LiteRT its outputs {gap}."]
        width = max(map(len, columns[0]))
        lines += (f"  {a:{width}} {b:>11} {c:>11}" for a, b, c in zip(*columns, strict=True))
        if self.quantize != "none" and not names:
            lines.append("It was not scored, for want of labelled data.")
        if self.target == "micro":
            lines.append(
                f"It ran in tflite-micro, with an arena of {self.arena:,} bytes."
                if self.arena
                else 'It was not run in tflite-micro. For that, pip install "seqkit[micro]".'
            )
        return "\n".join(lines)
