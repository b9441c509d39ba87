"""Draws a confusion matrix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from seqkit.data.labels import Label

_MOST_NAMED = 50


def draw(counts: np.ndarray, labels: Sequence[Label]) -> Figure:
    """Shades each cell by its share of its row, and writes in it its count."""
    side = 3 + 0.32 * min(len(labels), _MOST_NAMED)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true label", shrink=0.8)
    if len(labels) <= _MOST_NAMED:
        ticks, names = range(len(labels)), list(map(str, labels))
        axes.set_xticks(ticks, names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(ticks, names, parse_math=False)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    title = f"{np.trace(counts):,} of {counts.sum():,} right"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure
