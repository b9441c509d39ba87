"""Draws a `FlowReport`. Without pyplot, so it needs no display and leaves no global state."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqkit.callbacks.gradient_flow.report import FlowReport, LayerFlow

_MOST_EARLIER = 4
# Powers of ten below the floor that are shown. A curve may fall by thousands.
_DEPTH = 9


def draw(report: FlowReport, earlier: Sequence[FlowReport]) -> Figure:
    count = len(report.layers)
    figure = Figure(figsize=(13, 0.6 + 3.3 * count), layout="constrained")
    figure.suptitle(textwrap.fill(report.summary(), 130))
    grid = figure.subplots(count, 3, squeeze=False, width_ratios=(2, 1, 1))
    spaced = np.linspace(0, len(earlier) - 1, min(len(earlier), _MOST_EARLIER))
    shown = [earlier[round(index)] for index in spaced]
    for (norms, values, gates), layer in zip(grid, report.layers.values(), strict=True):
        _norms(norms, layer, report, [past for past in shown if layer.name in past.layers])
        _singular_values(values, layer)
        _gates(gates, layer)
    return figure


def _norms(axes: Axes, layer: LayerFlow, report: FlowReport, earlier: list[FlowReport]) -> None:
    floor, ceiling = math.log10(report.floor), math.log10(report.ceiling)
    curves = [past.layers[layer.name].log10_norm for past in earlier]
    values = np.concatenate([layer.log10_lowest, layer.log10_highest, *curves])
    bottom = np.clip(values.min(), floor - _DEPTH, floor) - 0.5
    top = max(values[np.isfinite(values)].max(), ceiling if layer.exploded else 0) + 0.5

    def visible(curve: np.ndarray) -> np.ndarray:
        return np.clip(curve, bottom - 100, top + 100)

    shades = colormaps["copper_r"](np.linspace(0, 0.7, len(earlier)))
    for past, curve, shade in zip(earlier, curves, shades, strict=True):
        axes.plot(visible(curve), color=shade, linewidth=1, label=_label(past, "earlier"))
    band = visible(layer.log10_lowest), visible(layer.log10_highest)
    axes.fill_between(range(layer.reach + 1), *band, alpha=0.15, label="all rows")
    label = _label(report, "final weights" if earlier else "median")
    axes.plot(visible(layer.log10_norm), color="C0", linewidth=2, label=label)
    axes.axhline(floor, color="gray", linestyle="--", linewidth=1, label="vanished")
    if ceiling < top:
        axes.axhline(ceiling, color="C3", linestyle="--", linewidth=1, label="exploded")
    if layer.horizon < layer.reach:
        axes.axvline(layer.horizon, color="C0", linestyle=":", label=f"horizon {layer.horizon}")
    if report.window is not None and report.window <= layer.reach + 1:
        axes.axvline(report.window - 1, color="C2", label=f"window {report.window}")
    axes.set(xlabel="steps back in time", ylabel="gradient norm", ylim=(bottom, top))
    axes.set_title(f"{layer.name} ({layer.cell}): the gradient {layer.verdict}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter("$10^{{{x:.0f}}}$")
    axes.legend(fontsize="small", ncols=2, loc="best")


def _singular_values(axes: Axes, layer: LayerFlow) -> None:
    axes.set_title("Largest singular value")
    if layer.singular_value is None:
        return _empty(axes, "no recurrent matrix")
    blocks = layer.block_singular_values if len(layer.block_singular_values) > 1 else {}
    bars = axes.barh(["all", *blocks], [layer.singular_value, *blocks.values()], 0.6, color="C0")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="gray", linestyle="--", linewidth=1, zorder=0)
    axes.set(xmargin=0.2, ylim=(max(len(bars), 3) - 0.5, -0.5))


def _gates(axes: Axes, layer: LayerFlow) -> None:
    axes.set_title("How open the gates are")
    if not layer.gates:
        return _empty(axes, "no gates")
    names, (mean, closed, opened) = list(layer.gates), np.array([*layer.gates.values()]).T
    axes.barh(names, closed, 0.6, color="dimgray", label="closed")
    axes.barh(names, 1 - closed - opened, 0.6, left=closed, color="gainsboro", label="between")
    axes.barh(names, opened, 0.6, left=1 - opened, color="gold", label="open")
    axes.plot(mean, names, "D", color="C0", markeredgecolor="white", label="mean")
    axes.set(xlim=(0, 1), ylim=(max(len(names), 3) - 0.5, -0.5))
    spacing = {"columnspacing": 0.8, "handlelength": 1, "handletextpad": 0.4}
    axes.legend(
        fontsize="small", ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.1), **spacing
    )


def _label(report: FlowReport, otherwise: str) -> str:
    if report.epoch is None:
        return otherwise
    return f"epoch {report.epoch}" if report.epoch else "before training"


def _empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color="gray", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])
