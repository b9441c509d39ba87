"""All that a training changes as it goes: variables, random generators and callbacks' memory."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR, global_seed_generator

from seqkit.errors import InputError
from seqkit.kernels.backends import steps

# Keras's own callbacks do not say what they remember.
_CHECKPOINTED = {
    keras.callbacks.EarlyStopping: ("best", "best_epoch", "best_weights", "stopped_epoch", "wait"),
    keras.callbacks.History: ("epoch", "history"),
    keras.callbacks.ModelCheckpoint: ("best",),
    keras.callbacks.ReduceLROnPlateau: ("best", "cooldown_counter", "wait"),
}


def read(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy().copy() for variable in variables]


def write(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    # A copy, since a backend may share an array's memory and then update it in place.
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value.copy())


def capture(model: keras.Model, callbacks: Sequence[Any]) -> dict[str, Any]:
    """The state for a checkpoint. It holds the variables themselves, so write it at once."""
    places = {id(variable): place for place, variable in enumerate(model.variables)}
    return {
        "variables": _variables(model),
        "optimized": [
            [places.get(id(v)) for v in optimizer._trainable_variables] if optimizer.built else []
            for optimizer in steps.optimizers_of(model)
        ],
        "callbacks": {
            name: each.get_state()
            if hasattr(each, "get_state")
            else {key: getattr(each, key) for key in _checkpointed(each)}
            for name, each in _remembering(callbacks)
        },
        "random": random_state(),
    }


def restore(model: keras.Model, callbacks: Sequence[Any], state: dict[str, Any]) -> None:
    """The reverse of `capture`. A callback that the state does not know is left as it is."""
    own = model.variables
    for optimizer, places in zip(steps.optimizers_of(model), state["optimized"], strict=False):
        # Keras builds only the optimizer that was compiled before the first step.
        if places and not optimizer.built and set(places) <= set(range(len(own))):
            steps.updated_variables(optimizer, [own[place] for place in places])
    variables = _variables(model)
    if [tuple(v.shape) for v in variables] != [value.shape for value in state["variables"]]:
        raise InputError(
            "The checkpoint is of another network, optimizer or metrics: its variables have other "
            "shapes. Use the code that began the run, or delete the checkpoints to start again."
        )
    write(variables, state["variables"])
    for name, each in _remembering(callbacks):
        if name in state["callbacks"] and hasattr(each, "get_state"):
            each.set_state(state["callbacks"][name])
        else:
            vars(each).update(state["callbacks"].get(name, {}))
    set_random_state(state["random"])


def random_state() -> dict[str, Any]:
    """That of the generators which belong to no layer."""
    # Asking Keras for its generator would make one, which draws from `random`.
    shared = get_global_attribute(GLOBAL_SEED_GENERATOR)
    return {
        "keras": read([shared.state]) if shared else [],
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "backend": steps.current().random_state(),
    }


def set_random_state(state: dict[str, Any]) -> None:
    if state["keras"]:
        write([global_seed_generator().state], state["keras"])
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(state["numpy"])
    steps.current().set_random_state(state["backend"])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds what layers draw from, for this block. Keras's `set_random_seed` imports TensorFlow.

    A layer takes its seed from `random`, but on torch plain dropout draws from torch's generator.
    """
    backend = steps.current()
    before = random.getstate(), backend.random_state()
    random.seed(seed)
    backend.set_random_state(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        backend.set_random_state(before[1])


def _variables(model: keras.Model) -> list[keras.Variable]:
    slots = [v for optimizer in steps.optimizers_of(model) for v in optimizer.variables]
    return [*model.variables, *slots, *model.metrics_variables]


def _checkpointed(callback: Any) -> Sequence[str]:
    known = (names for kind, names in _CHECKPOINTED.items() if isinstance(callback, kind))
    return [*next(known, ()), *getattr(callback, "checkpointed", ())]


def _remembering(callbacks: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Those with a state, each under a name that other kinds of callback do not shift."""
    seen: Counter[str] = Counter()
    for callback in callbacks:
        if hasattr(callback, "get_state") or _checkpointed(callback):
            seen[kind := type(callback).__name__] += 1
            yield f"{kind} {seen[kind]}", callback
