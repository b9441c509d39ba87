"""Makes Keras's compiled losses and metrics count each target once, and padding never."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from keras import ops, tree
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from seqkit.cells.base import Tensor
from seqkit.errors import InputError
from seqkit.kernels.backends.steps import Shadow


def as_rows(output: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """An output with a row for each target, and which of its losses count."""
    mask = get_keras_mask(output)
    if mask is not None and len(mask.shape) == len(scored.shape):
        scored = ops.logical_and(scored, mask)
    shape = tuple(output.shape[len(scored.shape) :]) or (1,)
    scored = ops.reshape(scored, (-1, *[1] * (len(shape) - 1)))
    counted = ops.tile(scored, (1, *shape[:-1])) if len(shape) > 1 else scored
    return ops.reshape(output, (-1, *shape)), counted


@contextmanager
def counting(compiled: Any, y: Any, outputs: Any, counted: list[Tensor]) -> Iterator[Tensor]:
    """Within it, a model's compiled loss skips the rows that do not count. Yields their number."""
    for output, mask in zip(tree.flatten(outputs), counted, strict=True):
        set_keras_mask(output, mask)
    targets = ops.sum(ops.cast(counted[0], "float32"))

    def by_targets(update: Callable[..., Any]) -> Callable[..., Any]:
        return lambda value, sample_weight: update(value, targets)

    losses, trackers = [], []
    if compiled is not None:
        if not compiled.built:
            given = tree.flatten(y)
            complete = len(given) == len(counted)
            compiled.build(tree.pack_sequence_as(outputs, given) if complete else outputs, outputs)
        losses = [entry.loss for entry in compiled._flat_losses]
        trackers = compiled.metrics  # One for each output, if there are several.
    with (
        Shadow(losses, "call", [_by_row("loss", loss.call) for loss in losses]),
        Shadow(trackers, "update_state", [by_targets(t.update_state) for t in trackers]),
    ):
        yield targets


def update_metrics(
    compiled: Any, y: Any, weights: Any, outputs: Any, counted: list[Tensor]
) -> None:
    """Keras gives `metrics` no weights, and only some of them look for a mask."""
    if not compiled.built:
        compiled.build(y, outputs)
    masks = tree.pack_sequence_as(outputs, [ops.cast(mask, "float32") for mask in counted])
    y, outputs, masks, weights = map(compiled._flatten_y, (y, outputs, masks, weights))
    wrappers = [metric for metric in compiled.metrics if hasattr(metric, "_fn")]
    with Shadow(wrappers, "_fn", [_by_row("metric", metric._fn) for metric in wrappers]):
        for index, mask in enumerate(masks):
            weight = weights[min(index, len(weights) - 1)]
            weighted = mask if weight is None else mask * ops.cast(weight, "float32")
            groups = compiled._flat_metrics[index], compiled._flat_weighted_metrics[index]
            for group, share in zip(groups, (mask, weighted), strict=True):
                if group:
                    group.update_state(y[index], outputs[index], share)


def _by_row(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        values = function(*args, **kwargs)
        if not len(values.shape):
            raise InputError(
                f"A {kind} must give a value for each target, or padding would count. Reduce only "
                "the last axis, as in ops.mean(errors, axis=-1)."
            )
        return values

    return checked
