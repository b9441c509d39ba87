"""What `GradientFlow` found, as numbers and in words."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Gate(NamedTuple):
    """A gate's values, over its units and the real steps of the sample."""

    mean: float
    #: The shares of values below 0.1 and above 0.9.
    closed: float
    open: float


@dataclass(frozen=True, eq=False)
class LayerFlow:
    """One recurrent layer, or one direction of a bidirectional one.

    A gradient of norm 1 enters at the output of each row's last real step. Entry `d` of each array
    is about its norm at the state `d` real steps earlier. Norms are kept as powers of ten, since
    they can leave the range of any float.
    """

    name: str
    cell: str
    #: The median row, of those that are long enough, and the two extremes.
    log10_norm: np.ndarray = field(repr=False)
    log10_lowest: np.ndarray = field(repr=False)
    log10_highest: np.ndarray = field(repr=False)
    #: How many rows are long enough.
    rows: np.ndarray = field(repr=False)
    #: The distance up to which the median norm stays at the floor or above.
    horizon: int
    #: The rows in which the norm passes the ceiling, and those whose state is not finite.
    exploded: int
    overflowed: int
    #: Of the whole recurrent matrix, or None if the cell has none; and of each gate's block.
    singular_value: float | None
    block_singular_values: dict[str, float]
    gates: dict[str, Gate]

    @property
    def reach(self) -> int:
        """The longest distance in the sample."""
        return len(self.rows) - 1

    @property
    def log10_peak(self) -> float:
        """The largest norm in any row."""
        return float(self.log10_highest.max())

    @property
    def verdict(self) -> Literal["explodes", "vanishes", "holds"]:
        if self.exploded or self.overflowed:
            return "explodes"
        return "vanishes" if self.horizon < self.reach else "holds"

    def metrics(self) -> dict[str, float]:
        found = {"horizon": self.horizon, "log10_peak": self.log10_peak}
        if self.singular_value is not None:
            found["singular_value"] = self.singular_value
        if len(self.block_singular_values) > 1:
            found |= {f"{n}/singular_value": v for n, v in self.block_singular_values.items()}
        for name, gate in self.gates.items():
            found |= {f"{name}/{key}": value for key, value in gate._asdict().items()}
        return found

    def finding(self) -> str:
        """What happens to the gradient, in a sentence."""
        rows = self.rows[0]
        if self.overflowed:
            return (
                f"the state is not finite in {self.overflowed} of {rows} rows. Check the inputs "
                "for NaN, then lower the learning rate or use a bounded activation."
            )
        if self.exploded:
            peak, distance = _power(self.log10_peak), int(self.log10_highest.argmax())
            return (
                f"gradients explode in {self.exploded} of {rows} rows, to {peak} times their size "
                f"{_steps(distance)} back. Clip them, as with ClipByNorm."
            )
        if self.verdict == "vanishes":
            distance = self.horizon + 1
            return (
                f"gradients vanish, to {_power(self.log10_norm[distance])} of their size "
                f"{_steps(distance)} back."
            )
        if not self.reach:
            return "no sequence of the sample has a second step, so there is nothing to follow."
        return (
            f"gradients hold, with {_power(self.log10_norm[-1])} times their size "
            f"{_steps(self.reach)} back."
        )

    def __str__(self) -> str:
        lines = [f"{self.name} ({self.cell}): {self.finding()}"]
        if self.singular_value is not None:
            blocks = ", ".join(f"{n} {v:.2f}" for n, v in self.block_singular_values.items())
            each = f" ({blocks})" if len(self.block_singular_values) > 1 else ""
            lines.append(f"Largest singular value: {self.singular_value:.2f}{each}.")
        lines += [
            f"Gate {name}: mean {gate.mean:.2f}, {gate.closed:.0%} closed, {gate.open:.0%} open."
            for name, gate in self.gates.items()
        ]
        return "\n  ".join(lines)


@dataclass(frozen=True, eq=False)
class FlowReport:
    """One measurement of a model. `str(report)` says it in words."""

    #: By name, in the order in which the model calls them.
    layers: dict[str, LayerFlow]
    #: The norms below and above which a gradient counts as vanished and as exploded.
    floor: float
    ceiling: float
    #: The window of `TruncatedBPTT`, if the model trains under it.
    window: int | None = None
    #: The epochs trained before the measurement, or None if the weights are not an epoch's.
    epoch: int | None = None

    @property
    def horizon(self) -> int:
        """How many steps back the model can learn: as far as any layer carries a gradient."""
        furthest = max(layer.horizon for layer in self.layers.values())
        return furthest if self.window is None else min(furthest, self.window - 1)

    @property
    def limit(self) -> Literal["window", "sample", "cell"]:
        """What sets `horizon`."""
        if self.window is not None and self.horizon == self.window - 1:
            return "window"
        ends = (layer.horizon == layer.reach == self.horizon for layer in self.layers.values())
        return "sample" if any(ends) else "cell"

    def summary(self) -> str:
        """How far back the model can learn, in a sentence or two."""
        layers, far = self.layers.values(), _steps(self.horizon)
        if any(layer.overflowed for layer in layers):
            return "The model cannot learn as it stands: its state is not finite."
        sentence = {
            "window": f"The model can learn from {far} back. The window of {self.window}, not the "
            "cell, is the limit: lengthen it to learn from further back.",
            "sample": f"The model can learn from at least {far} back, the length of the sample.",
            "cell": f"As it stands, the model can learn from about {far} back. Beyond that, "
            "gradients vanish.",
        }[self.limit]
        exploding = ", ".join(layer.name for layer in layers if layer.exploded)
        if exploding:
            return f"Gradients explode in {exploding}, so training needs clipping. {sentence}"
        return sentence

    def logs(self) -> dict[str, float]:
        """The numbers for the whole model, which join an epoch's logs."""
        layers = self.layers.values()
        logs = {"flow_horizon": float(self.horizon)}
        logs["flow_log10_peak"] = max(layer.log10_peak for layer in layers)
        if values := [n.singular_value for n in layers if n.singular_value is not None]:
            logs["flow_singular_value"] = float(np.max(values))
        return logs

    def metrics(self) -> dict[str, float]:
        """The numbers for each layer, under names that MLflow accepts."""
        return {
            re.sub(r"[^\w/-]", "_", f"flow/{name}/{key}"): float(value)
            for name, layer in self.layers.items()
            for key, value in layer.metrics().items()
        }

    def plot(self, earlier: Sequence["FlowReport"] = ()) -> "Figure":
        """A row of panels for each layer. The gradients of `earlier` reports are drawn faintly."""
        from seqkit.callbacks.gradient_flow.plot import draw

        return draw(self, earlier)

    def __str__(self) -> str:
        return "\n".join([self.summary(), *map(str, self.layers.values())])


def _steps(count: int) -> str:
    return f"{count:,} step" + "s" * (count != 1)


def _power(log10: float) -> str:
    if math.isfinite(log10) and abs(log10) > 30:
        return f"1e{log10:+.0f}"
    return f"{10.0**log10:.2g}"
