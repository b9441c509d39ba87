"""Moves a model from Keras's recurrent layers to seqkit's."""

import warnings
from typing import Any

import keras

from seqkit.errors import InputError
from seqkit.layers.bidirectional import Bidirectional
from seqkit.layers.recurrent import OPTIONS, Recurrent
from seqkit.layers.standard import GRU, LSTM, SimpleRNN, StandardLayer

_LAYERS = (keras.layers.RNN, keras.layers.SimpleRNN, keras.layers.LSTM, keras.layers.GRU)
_CELLS: dict[type, type[StandardLayer]] = {
    keras.layers.SimpleRNNCell: SimpleRNN,
    keras.layers.LSTMCell: LSTM,
    keras.layers.GRUCell: GRU,
}


def accelerate(model: keras.Model) -> keras.Model:
    """The same model with the same weights, on seqkit's recurrent layers.

        fast = seqkit.accelerate(keras.saving.load_model("model.keras"))

    The result is a copy: training it leaves `model` as it was. If `model` was compiled, so is the
    copy, with its optimizer's state. A recurrent layer that has no counterpart, such as one with a
    custom Keras cell, stays as it is, with a warning.
    """
    if not isinstance(model, keras.Model):
        raise InputError(f"accelerate takes a keras.Model, not {model!r}.")
    # Keras would compile a clone from its config, which fails on a loss that is not registered.
    compiled, model.compiled = model.compiled, False
    classes = {keras.saving.get_registered_name(type(x)): type(x) for x in model._flatten_layers()}
    try:
        with keras.saving.custom_object_scope(classes):
            fast = _convert(model)
    finally:
        model.compiled = compiled
    if fast.built:
        for new, old in zip(fast.weights, model.weights, strict=True):
            new.assign(old.numpy())  # JAX's trainer would free a buffer that the two shared.
            new.trainable = old.trainable
    for layer in fast._flatten_layers():
        if isinstance(layer, keras.layers.RNN):
            warnings.warn(f"{layer.name} has no seqkit counterpart and is unchanged.", stacklevel=2)
    if compiled:
        _compile_like(fast, model)
    return fast


def _convert(layer: keras.Layer) -> keras.Layer:
    """A copy of any layer, with new weights."""
    if counterpart := _counterpart(layer):
        return counterpart
    if isinstance(layer, keras.Sequential | keras.Function):
        return keras.models.clone_model(layer, clone_function=_copy_or_share)
    copy = type(layer).from_config(layer.get_config())
    if layer.built and not copy.built and (build := layer.get_build_config()):
        copy.build_from_config(build)
    _replace_children(copy)
    return copy


def _copy_or_share(layer: keras.Layer) -> keras.Layer:
    # A Lambda cannot be copied safely, and a layer without variables need not be.
    return layer if layer.built and not layer.variables else _convert(layer)


def _counterpart(layer: Any) -> Recurrent | Bidirectional | None:
    kind = type(layer)
    fast: Recurrent | Bidirectional
    if kind is keras.layers.Bidirectional:
        forward, backward = _counterpart(layer.forward_layer), _counterpart(layer.backward_layer)
        if not (isinstance(forward, Recurrent) and isinstance(backward, Recurrent)):
            return None
        config = keras.Layer.get_config(layer)
        fast = Bidirectional(forward, layer.merge_mode, backward_layer=backward, **config)
    elif kind in _LAYERS and type(layer.cell) in _CELLS:
        ours = _CELLS[type(layer.cell)]
        names = [*ours.cell_class.option_names(), *OPTIONS]
        # Keras keeps some options on the layer and some on its cell.
        options = {n: getattr(x, n) for x in (layer, layer.cell) for n in names if hasattr(x, n)}
        fast = ours(**keras.Layer.get_config(layer) | options)
    else:
        return None
    if layer.built and not fast.built and (build := layer.get_build_config()):
        fast.build_from_config(build)
    for new, old in zip(fast.states or (), layer.states or (), strict=False):
        new.assign(old.numpy())
    return fast


def _replace_children(parent: keras.Layer) -> None:
    """Convert, in place, the layers that a subclass made for itself."""
    for child in list(parent._layers):
        is_graph = isinstance(child, keras.Sequential | keras.Function)
        if not (new := _convert(child) if is_graph else _counterpart(child)):
            _replace_children(child)
            continue
        parent._tracker.replace_tracked_value("layers", child, new)
        # On torch, layers are kept apart from other attributes.
        for attributes in (vars(parent), vars(parent).get("_modules", {})):
            _substitute(attributes, child, new)


def _substitute(value: Any, old: keras.Layer, new: keras.Layer) -> Any:
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            if (item := _substitute(value[key], old, new)) is not value[key]:
                value[key] = item
    elif type(value) is tuple and any(item is old for item in value):
        return tuple(new if item is old else item for item in value)
    return new if value is old else value


def _compile_like(fast: keras.Model, model: keras.Model) -> None:
    arguments = dict(model._compile_config.config)
    if (optimizer := model.optimizer) is not None:
        arguments["optimizer"] = type(optimizer).from_config(optimizer.get_config())
    fast.compile(**arguments)
    if optimizer is not None and optimizer.built:
        fast.optimizer.build(fast.trainable_variables)
        for new, old in zip(fast.optimizer.variables, optimizer.variables, strict=True):
            new.assign(old.numpy())
