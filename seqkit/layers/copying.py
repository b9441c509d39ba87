"""Copies a Keras layer as it stands.

Keras copies a layer by rebuilding it from its config. That fails for most subclassed models, and
loses whatever was set after construction, such as an adapted mean or a frozen sublayer.
"""

from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Any

import keras

# Every layer has these. The rest of what every layer has is bookkeeping, which a copy does anew.
_SETTINGS = (
    "_allow_non_tensor_positional_args",
    "_auto_config",
    "_build_shapes_dict",
    "_convert_input_args",
    "activity_regularizer",
    "autocast",
    "input_spec",
    "supports_jit",
    "supports_masking",
)


class Copier:
    """Copies layers, with weights of their own. What the originals share, the copies share.

    Args:
        substitute: Gives a layer to use in place of a copy, or None. Its weights are left to it.
    """

    def __init__(self, substitute: Callable[[Any], Any]) -> None:
        self._substitute = substitute
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, keras.Layer | keras.Metric | keras.random.SeedGenerator):
            return self._copies.setdefault(id(value), self._copy_object(value))
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.copy(value.__self__))
        if not any(isinstance(leaf, _HOLDERS) for leaf in keras.tree.flatten(value)):
            return value
        if isinstance(value, dict):
            return {key: self.copy(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.copy, value))
        return value

    def _copy_object(self, old: Any) -> Any:
        if isinstance(old, keras.Metric):
            return type(old).from_config(old.get_config())
        if isinstance(old, keras.random.SeedGenerator):
            generator = keras.random.SeedGenerator(0)
            generator.state.assign(old.state.numpy())
            return generator
        if isinstance(old, keras.layers.TorchModuleWrapper):
            return old  # Its weights belong to a module that Keras does not own.
        return self._substitute(old) or self._copy_layer(old)

    def _copy_layer(self, old: keras.Layer) -> keras.Layer:
        is_graph = isinstance(old, keras.Sequential | keras.Function)
        new = self._clone_graph(old) if is_graph else self._blank(old)
        self._copies[id(old)] = new
        # On torch, sublayers are kept apart from other attributes.
        attributes = vars(old) | vars(old).get("_modules", {})
        taken = {*vars(new), *(_compiled_names() if isinstance(old, keras.Model) else ())}
        for name in [name for name in attributes if name not in taken | {"_torch_params"}]:
            setattr(new, name, self.copy(attributes[name]))
        if not is_graph:
            for name in _SETTINGS:
                if hasattr(old, name):
                    object.__setattr__(new, name, getattr(old, name))
            new.built = old.built
        # Not the property, which would overrule the sublayers' own flags.
        new._trainable = old.trainable
        return new

    def _clone_graph(self, old: keras.Model) -> keras.Model:
        # Keras would compile the clone from a config, which fails on a loss that is not registered.
        compiled, old.compiled = old.compiled, False
        try:
            new = keras.models.clone_model(old, clone_function=self.copy)
        finally:
            old.compiled = compiled
        new.__class__ = type(old)
        return new

    def _blank(self, old: keras.Layer) -> keras.Layer:
        """A layer of the same class with its weights and sublayers, in the same order."""
        base = keras.Model if isinstance(old, keras.Model) else keras.Layer
        new = keras.Layer.__new__(type(old))
        base.__init__(new, name=old.name, dtype=old.dtype_policy)
        self._copies[id(old)] = new
        for weight in (*old._trainable_variables, *old._non_trainable_variables):
            if id(weight) not in self._copies:
                self._copies[id(weight)] = _copy_weight(weight)
            new._track_variable(self._copies[id(weight)])
        for child in old._layers:
            new._tracker.track(self.copy(child))
        return new


_HOLDERS = (keras.Layer, keras.Metric, keras.Variable, keras.random.SeedGenerator)


def _copy_weight(old: keras.Variable) -> keras.Variable:
    settings = {name: getattr(old, name) for name in ("dtype", "trainable", "aggregation", "name")}
    new = keras.Variable(old.numpy(), autocast=old._autocast, **settings)
    new.regularizer, new.constraint = old.regularizer, old.constraint
    new.overwrite_with_gradient = old.overwrite_with_gradient
    return new


@cache
def _compiled_names() -> set[str]:
    """The attributes that compiling and training give a model."""
    model = keras.Model()
    model.compile(loss="mse", metrics=["mse"])
    return {*vars(model), "history", "_eval_epoch_iterator", "_jax_state"}
