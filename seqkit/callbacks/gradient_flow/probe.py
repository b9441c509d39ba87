"""Runs a sample through a model, and measures each recurrent layer on what reaches it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from seqkit.callbacks.gradient_flow.report import Gate, LayerFlow
from seqkit.errors import InputError
from seqkit.kernels import anatomy, backends, engine
from seqkit.kernels.sweep import Options, Tensors
from seqkit.kernels.walk import Walk, walk
from seqkit.layers import Recurrent, carry


class Probe:
    """Measures one model again and again. It compiles once, and changes nothing in the model."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self._capture = backends.current().observer(self._sweeps, model.variables)
        #: Each layer that has been seen, and its compiled walk, by a key that a graph can return.
        self._layers: dict[str, tuple[Recurrent, Callable[..., Walk]]] = {}

    def measure(self, sample: Any, floor: float, ceiling: float) -> dict[str, LayerFlow]:
        try:
            sweeps = self._capture(tree.map_structure(ops.convert_to_tensor, sample))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"GradientFlow needs one batch of inputs for {self.model.name!r}, without targets, "
                f"but the model refused the sample: {error}"
            ) from error
        if not sweeps:
            raise InputError(
                f"GradientFlow found no seqkit recurrent layer with steps to take in "
                f"{self.model.name!r}. If it has Keras's own, use seqkit.accelerate(model)."
            )
        seen = [(*pair, sweeps[key]) for key, pair in self._layers.items() if key in sweeps]
        names = anatomy.distinct(layer.name for layer, _, _ in seen)
        flows = {}
        for name, (layer, compiled, calls) in zip(names, seen, strict=True):
            width = layer.cell.output_size
            walks = [compiled(given, directions(given.inputs.shape[0], width)) for given in calls]
            walks = tree.map_structure(ops.convert_to_numpy, walks)
            if any(found.taken.any() or found.overflowed.any() for found in walks):
                flows[name] = _summarize(name, layer, walks, floor, ceiling)
        if not flows:
            raise InputError("GradientFlow needs a sample with real steps, but all are masked.")
        return flows

    def _sweeps(self, sample: Any) -> dict[str, list[Tensors]]:
        """What each layer is given. One that is shared, or under TimeDistributed, has several."""
        sweeps: dict[str, list[Tensors]] = {}

        def record(layer: Recurrent, given: Tensors, options: Options) -> Any:
            key = str(id(layer))
            if key not in self._layers:
                function = partial(walk, layer.cell, options)
                self._layers[key] = layer, backends.current().observer(function, layer.variables)
            if 0 not in given.inputs.shape:
                sweeps.setdefault(key, []).append(given)
            return engine.run(layer.cell, given, options)

        with carry.intercept(record):
            self.model(sample, training=False)
        return sweeps


def directions(rows: int, width: int) -> np.ndarray:
    """A unit vector for each row, the same at every measurement."""
    vectors = np.random.default_rng(0).normal(size=(rows, width))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("float32")


def _summarize(
    name: str, layer: Recurrent, walks: Sequence[Walk], floor: float, ceiling: float
) -> LayerFlow:
    curves = [curve for found in walks for curve in _curves(found)]
    table = np.full((len(curves), max(map(len, curves))), np.nan)
    for row, curve in zip(table, curves, strict=True):
        row[: len(curve)] = curve
    rows, distances = (~np.isnan(table)).sum(axis=0), np.arange(table.shape[1])
    # NaN sorts last. The median is a row's own value, since infinities cannot be averaged.
    ordered = np.sort(table, axis=0)
    median = ordered[rows // 2, distances]
    lost = np.flatnonzero(median < math.log10(floor))

    steps = sum(int(found.taken.sum()) for found in walks)
    totals: Counter[str] = Counter()
    for found in walks if steps else ():
        totals.update(found.gates)
    whole, blocks = _singular_values(layer)
    return LayerFlow(
        name=name,
        cell=type(layer.cell).__name__,
        log10_norm=median,
        log10_lowest=ordered[0],
        log10_highest=ordered[rows - 1, distances],
        rows=rows,
        horizon=int(lost[0] - 1 if len(lost) else distances[-1]),
        exploded=int((table > math.log10(ceiling)).any(axis=1).sum()),
        overflowed=sum(int(found.overflowed.sum()) for found in walks),
        singular_value=whole,
        block_singular_values=blocks,
        gates={gate: Gate(*map(float, np.divide(total, steps))) for gate, total in totals.items()},
    )


def _curves(found: Walk) -> list[np.ndarray]:
    """For each row that is not empty, log10 of the norm at each distance in its last sequence."""
    curves = []
    columns = found.taken.T, found.reset.T, found.growth.T, found.overflowed
    for taken, reset, growth, overflowed in zip(*columns, strict=True):
        if taken.any() or overflowed:
            sequence = np.cumsum(reset)[taken]
            # The sequence's first step leads back to a state that no input wrote.
            factors = growth[taken][sequence == sequence.max(initial=0)][:0:-1]
            with np.errstate(invalid="ignore"):
                curve = np.cumsum([0, *factors], dtype="float64") / math.log(10)
            curves.append(np.where(np.isnan(curve), np.inf, curve))
    return curves


def _singular_values(layer: Recurrent) -> tuple[float | None, dict[str, float]]:
    named = layer.cell.named_weights()
    weights = list(named.values())
    blocks = anatomy.recurrent_blocks(layer.cell, layer.input_spec.axes[-1])
    matrices = {index: weights[index].numpy() for index in {b.weight for b in blocks.values()}}
    values = {
        name: _largest(matrices[block.weight][np.ix_(block.rows, block.columns)])
        for name, block in blocks.items()
    }
    if values and "recurrent_kernel" in named:
        return _largest(*matrices.values()), values
    return (float(np.max([*values.values()])) if values else None), values


def _largest(matrix: np.ndarray) -> float:
    matrix = matrix.astype("float64")
    if not np.isfinite(matrix).all():
        return math.nan
    # Several times as fast as a singular value decomposition, and as exact for the largest value.
    return math.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1])
