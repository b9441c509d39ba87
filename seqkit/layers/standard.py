"""Keras's three recurrent layers: a `Recurrent` that makes its own cell."""

from typing import Any, ClassVar, Self

import keras

from seqkit.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell
from seqkit.layers.recurrent import Recurrent

# These choose among Keras's own implementations, which all compute the same thing.
_IGNORED = ("use_cudnn", "implementation")


class StandardLayer(Recurrent):
    """Takes the arguments of its `cell_class` and those of `Recurrent`."""

    cell_class: ClassVar[type[Cell]]

    def __init__(self, units: int, *args: Any, **kwargs: Any) -> None:
        kwargs = {name: value for name, value in kwargs.items() if name not in _IGNORED}
        options = {n: kwargs.pop(n) for n in self.cell_class.option_names() if n in kwargs}
        name = self.cell_class.__name__.replace("RNN", "_rnn").replace("Cell", "_cell").lower()
        cell = self.cell_class(units, *args, **options, dtype=kwargs.get("dtype"), name=name)
        super().__init__(cell, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in self.cell_class.option_names():
            return getattr(self.cell, name)
        # On torch a layer is a module, which finds its children in this way.
        return getattr(super(), "__getattr__", self.__getattribute__)(name)

    def get_config(self) -> dict[str, Any]:
        config, cell = super().get_config(), self.cell.get_config()
        del config["cell"]
        return config | {name: cell[name] for name in self.cell_class.option_names()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@keras.saving.register_keras_serializable("seqkit")
class SimpleRNN(StandardLayer):
    """`keras.layers.SimpleRNN`. See `SimpleRNNCell` and `Recurrent` for the arguments."""

    cell_class = SimpleRNNCell


@keras.saving.register_keras_serializable("seqkit")
class LSTM(StandardLayer):
    """`keras.layers.LSTM`. See `LSTMCell` and `Recurrent` for the arguments."""

    cell_class = LSTMCell


@keras.saving.register_keras_serializable("seqkit")
class GRU(StandardLayer):
    """`keras.layers.GRU`. See `GRUCell` and `Recurrent` for the arguments."""

    cell_class = GRUCell
