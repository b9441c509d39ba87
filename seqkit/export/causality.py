"""Finds out, before any conversion, whether a model can take one step at a time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from seqkit.errors import plain
from seqkit.export.state import State, remembers
from seqkit.layers import Recurrent
from seqkit.layers.explicit_state import ExplicitState, why_not_causal

#: Parts of the names of layers that usually read several steps at once.
_MIXING = ("Conv", "Pooling", "Attention", "Flatten", "Reshape", "Cropping", "Permute", "LogMel")
# Inputs tell enough once they move each output by this share of its size.
_TELLING = 0.01


class Obstacle(Exception):
    """Why a model cannot stream, as the end of a sentence."""


def require_fit(model: keras.Model) -> None:
    """Raises an `Obstacle` for what can be seen from the model's layers."""
    layers = model._flatten_layers()
    for layer in layers:
        if isinstance(layer, keras.layers.RNN):
            raise Obstacle(f"{layer.name!r} is Keras's own layer; export seqkit.accelerate(model)")
        if isinstance(layer, ExplicitState):
            raise Obstacle("its state is already among its inputs and outputs")
        if isinstance(layer, Recurrent) and (problem := why_not_causal(layer)):
            raise Obstacle(f"the layer {layer.name!r} {problem}")
    if not any(isinstance(layer, Recurrent) or remembers(layer) for layer in layers):
        raise Obstacle("it has no recurrent layer, and so no state")


class Probe(NamedTuple):
    """A sequence, its outputs, and by what share of their size another sequence moves each."""

    inputs: Any
    outputs: list[np.ndarray]
    responses: list[float]


def telling(model: keras.Model, pairs: Iterable[Iterable[Any]]) -> Probe:
    """From the first pair of sequences that the model tells apart, or else the nearest to that.

    On readings far from those that it was made for, a model gives one answer whatever it is asked,
    and so would seem to stream.
    """
    tried = []
    for one, other in pairs:
        outputs, others = (_arrays(model.predict_on_batch(x)) for x in (one, other))
        responses = [np.nan_to_num(_gap(*pair)) for pair in zip(others, outputs, strict=True)]
        tried.append(Probe(one, outputs, responses))
        if min(responses) >= _TELLING:
            break
    return max(tried, key=lambda probe: min(probe.responses))


def compare(model: keras.Model, steps: Iterable[Any], whole: Probe) -> list[bool]:
    """Raises an `Obstacle` unless `steps`, one after another, give the outputs of `whole`.

    Returns whether each output has a value for every step, and not only for the last.
    """
    layers, step, found = model._flatten_layers(), _Step(model), []
    carried: dict[str, Any] = {}
    tolerance = 0.05 if any(layer.compute_dtype.endswith("16") for layer in layers) else 1e-3
    suspects = [
        layer.name
        for layer in layers
        if any(word in type(layer).__name__ for word in _MIXING) and not remembers(layer)
    ]
    mixes = Obstacle(
        "its steps meet outside seqkit's recurrent layers and causal convolutions"
        + f", perhaps in {suspects}" * bool(suspects)
    )
    try:
        for now in steps:
            result = step.predict_on_batch({"inputs": now} | carried)
            found.append(_arrays(result["outputs"]))
            carried = {"state": result["state"]}
    except Exception as error:  # A layer that needs its whole sequence may raise anything.
        message = str(error).partition("Arguments received")[0]
        if "initial_state" in message:
            raise Obstacle("a recurrent layer is given an initial_state") from error
        cause = plain(message.strip().rpartition("\n")[2])
        raise Obstacle(f"{mixes} (a single step fails with {cause:.200})") from error
    timed = []
    for wanted, response, *parts in zip(whole.outputs, whole.responses, *found, strict=True):
        timed.append(parts[-1].shape != wanted.shape)
        got = np.concatenate(parts, axis=1) if timed[-1] and parts[0].ndim > 1 else parts[-1]
        # An output with a large offset hardly moves, and neither may its steps.
        limit = np.clip(response / 10, tolerance / 100, tolerance)
        if got.shape != wanted.shape or _gap(got, wanted) > limit:
            raise mixes
    return timed


def _arrays(outputs: Any) -> list[np.ndarray]:
    return [np.asarray(x, np.float32) for x in keras.tree.flatten(outputs)]


def _gap(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.abs(got - wanted).max() / (np.abs(wanted).max() or 1))


class _Step(keras.Model):
    """One compiled step. Without a state, it is the first."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(autocast=False, name="step")
        self.model, self.built, self.jit_compile = model, True, model.jit_compile

    def call(self, given: dict[str, Any]) -> Any:
        state = State(given.get("state"))
        return {"outputs": state.run(self.model, given["inputs"]), "state": state.new}
