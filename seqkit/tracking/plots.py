"""The plots of a run that are drawn from numbers alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MOST_PANELS, _COLUMNS = 6, 3


def curves(scores: Mapping[str, Mapping[int, float]], best: int | None) -> Figure:
    """Each score by epoch, beside its `val_` twin. The loss and the validated ones come first."""
    names = list(dict.fromkeys(name.removeprefix("val_") for name in scores if "/" not in name))
    names.sort(key=lambda name: (name != "loss", f"val_{name}" not in scores, name == "seconds"))
    names = names[:_MOST_PANELS]
    columns, rows = min(len(names), _COLUMNS), math.ceil(len(names) / _COLUMNS)
    figure = Figure(figsize=(4 * columns, 3 * rows))
    figure.subplots_adjust(0.2 / columns, 0.17 / rows, 0.98, 1 - 0.1 / rows, 0.25, 0.4)
    for at, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, at)
        for key, label, colour in ((name, "training", "C0"), (f"val_{name}", "validation", "C1")):
            if key in scores:
                points = np.array(sorted(scores[key].items()))
                axes.plot(*points.T, ".-", color=colour, label=label)
        if best is not None:
            axes.axvline(best, color="0.6", linestyle=":", label="best epoch")
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.axes[0].legend()
    return figure


def surprise(log_probabilities: np.ndarray) -> Figure:
    """How many bits a language model needed for each token."""
    bits = -log_probabilities / math.log(2)
    figure, axes = _panel(xlabel="bits", ylabel="tokens")
    axes.hist(bits, bins=40, range=(0, max(1, bits.max())))
    axes.axvline(bits.mean(), color="C1", label=f"mean: {bits.mean():.2f}")
    axes.set_title(f"Surprise at {len(bits):,} validation tokens")
    axes.legend()
    return figure


def reach(clicks: np.ndarray, recommended: np.ndarray) -> Figure:
    """Whether recommendations go as far into the catalogue as clicks do. Both are item counts."""
    order = np.argsort(-clicks, kind="stable")
    figure, axes = _panel(xlabel="the most clicked items", ylabel="their share", xscale="log")
    for label, counts in (("of clicks", clicks), ("of recommendations", recommended)):
        axes.plot(np.arange(1, len(order) + 1), counts[order].cumsum() / counts.sum(), label=label)
    axes.set_title(f"{np.count_nonzero(recommended):,} of {len(clicks):,} items were recommended")
    axes.legend()
    return figure


def alignment(weights: np.ndarray) -> Figure:
    """Attention `(translation, source)` by position, so that no word of the data shows."""
    figure, axes = _panel(xlabel="source subword", ylabel="translated subword")
    figure.colorbar(axes.imshow(weights, cmap="Blues", vmin=0, vmax=1), label="weight")
    axes.locator_params(integer=True)
    axes.set_title("Attention for a validation sentence")
    return figure


def _panel(**settings: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6, 4), layout="constrained")
    return figure, figure.add_subplot(**settings)
