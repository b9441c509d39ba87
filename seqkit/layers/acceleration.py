"""Moves a model from Keras's recurrent layers to seqkit's."""

import warnings
from typing import Any

import keras

from seqkit.errors import InputError
from seqkit.layers.bidirectional import Bidirectional
from seqkit.layers.copying import Copier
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
    fast = Copier(_counterpart).copy(model)
    twins = list(zip(model.weights, fast.weights, strict=True))
    for old, new in twins:
        new.assign(old.numpy())  # JAX's trainer would free a buffer that the two shared.
        new.trainable = old.trainable
    for layer in fast._flatten_layers():
        if isinstance(layer, keras.layers.RNN):
            warnings.warn(f"{layer.name} has no seqkit counterpart and is unchanged.", stacklevel=2)
    if model.compiled:
        arguments = model._compile_config.config
        optimizer = model.optimizer and _copy_optimizer(model.optimizer, twins)
        fast.compile(**arguments | {"optimizer": optimizer})
    return fast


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


def _copy_optimizer(old: Any, pairs: list[tuple[Any, Any]]) -> Any:
    twins = {old._var_key(weight): twin for weight, twin in pairs}
    new = type(old).from_config(old.get_config())
    # Exclusions from weight decay are not in the config. Under loss scaling, they are one level in.
    inner_old, inner_new = (getattr(each, "inner_optimizer", each) for each in (old, new))
    if hasattr(inner_old, "_exclude_from_weight_decay"):
        excluded = [twins[key] for key in inner_old._exclude_from_weight_decay if key in twins]
        pattern = inner_old._exclude_from_weight_decay_pattern
        inner_new.exclude_from_weight_decay(excluded, pattern and [pattern.pattern])
    if old.built:
        new.build([twins[old._var_key(weight)] for weight in inner_old._trainable_variables])
        for copy, variable in zip(new.variables, old.variables, strict=True):
            copy.assign(variable.numpy())
    return new
