"""The arguments of `TruncatedBPTT.fit`, checked against the model and against each other."""

from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np
from keras import tree

from seqkit.data.sequences import Column, as_arrays, rank
from seqkit.errors import InputError
from seqkit.layers.explicit_state import declared_inputs


@dataclass(frozen=True)
class Examples:
    """Inputs, targets and weights, each laid out as the model takes it.

    A leaf is a `Column` if it has a value for each step, and an array if one for each sequence.
    """

    inputs: Any
    lengths: np.ndarray
    form: str
    targets: Any = None
    weights: Any = None

    @classmethod
    def of_inputs(cls, model: keras.Model, x: Any) -> Self:
        declared = declared_inputs(model)
        names = [tensor.name for tensor in declared]
        if isinstance(x, dict) and isinstance(model, keras.Function):
            names = sorted(model.input) if isinstance(model.input, dict) else names
        if isinstance(x, dict) and declared and sorted(x) != sorted(names):
            raise InputError(f"The model takes the inputs {names}; got {list(x)}.")
        several = len(declared) > 1 if declared else isinstance(x, tuple)
        listed = isinstance(x, list | tuple | dict) and len(x) == len(declared)
        if several and declared and not listed:
            raise InputError(f"The model takes the inputs {names}. Give a list or dict of them.")

        def read(key: Any, data: Any) -> Column:
            name, arrays = _named("x", key), as_arrays(_named("x", key), data)
            if not declared:
                # A recurrent layer needs features, and only ids can be turned into them.
                ids = tree.flatten(arrays)[0].dtype.kind in "iu"
                return Column.read(name, arrays, rank(arrays) < (2 if ids else 3))
            shape = declared[names.index(key) if isinstance(key, str) else key or 0].shape[2:]
            column = Column.read(name, arrays, rank(arrays) <= len(shape) + 1)
            sizes = zip(shape, column.shape, strict=False)
            if len(shape) != len(column.shape) or any(a not in (None, b) for a, b in sizes):
                stream = ", ".join(map(str, ("steps", *shape)))
                raise InputError(
                    f"{name} must be a stream ({stream}), a list of them, or an array (sequences, "
                    f"{stream}). Read as a {column.form}, its steps have the shape {column.shape}."
                )
            return column

        inputs = _each(read, x, several)
        first, *others = tree.flatten(inputs)
        for other in others:
            _require_lengths("Each input", other, first.lengths)
        if not first.lengths.any():
            raise InputError("x has no steps. Give at least one sequence that is not empty.")
        return cls(inputs, first.lengths, first.form)

    def with_step_targets(self, y: Any, weights: Any, several: bool) -> Self:
        def read(name: str, key: Any, data: Any) -> Column:
            name, arrays = _named(name, key), as_arrays(_named(name, key), data)
            if self.form != "stream" and rank(arrays) == 1:
                if name.startswith("y"):
                    raise InputError(
                        f"{name} has one target for each sequence, and the model has an output at "
                        "each step. Give its last recurrent layer return_sequences=False."
                    )
                pairs = zip(self._by_sequence(name, arrays), self.lengths, strict=True)
                arrays = [np.broadcast_to(weight, (length,)) for weight, length in pairs]
            column = Column.read(name, arrays, self.form == "stream")
            _require_lengths(name, column, self.lengths)
            return column

        return self._with(read, y, weights, several)

    def with_end_targets(self, y: Any, weights: Any, several: bool) -> Self:
        def read(name: str, key: Any, data: Any) -> np.ndarray:
            return self._by_sequence(_named(name, key), data)

        return self._with(read, y, weights, several)

    def without_padding(self, model: keras.Model) -> Self:
        """Drops the trailing steps that the model masks, lest they use up the last window."""
        first = next(x for x in model.layers if not isinstance(x, keras.layers.InputLayer))
        value = 0 if getattr(first, "mask_zero", False) else getattr(first, "mask_value", None)
        if value is None or not isinstance(self.inputs, Column):
            return self
        return replace(self, lengths=self.inputs.without_padding(value))

    def split(self, share: float) -> tuple[Self, Self]:
        """Holds out the end of a stream, or the last sequences."""
        total = int(self.lengths[0]) if self.form == "stream" else len(self.lengths)
        kept = int(total * (1 - share))
        if not 0 < kept < total:
            unit = "steps" if self.form == "stream" else "sequences"
            raise InputError(
                f"validation_split={share} of {total} {unit} leaves one part empty. Change it, or "
                "give validation_data."
            )
        return self._part(0, kept), self._part(kept, total)

    def _part(self, start: int, stop: int) -> Self:
        def part(leaf: Any) -> Any:
            if leaf is None:
                return None
            return leaf.part(start, stop) if isinstance(leaf, Column) else leaf[start:stop]

        x, y, weights = tree.map_structure(part, (self.inputs, self.targets, self.weights))
        lengths = np.array([stop - start]) if self.form == "stream" else self.lengths[start:stop]
        return replace(self, inputs=x, lengths=lengths, targets=y, weights=weights)

    def _with(self, read: Any, y: Any, weights: Any, several: bool) -> Self:
        def each(name: str, data: Any) -> Any:
            return None if data is None else _each(lambda *a: read(name, *a), data, several)

        return replace(self, targets=each("y", y), weights=each("sample_weight", weights))

    def _by_sequence(self, name: str, data: Any) -> np.ndarray:
        try:
            values = np.asarray(data)
        except ValueError:  # They are ragged.
            values = np.array(None)
        if values.dtype == object or values.shape[:1] != self.lengths.shape:
            raise InputError(
                f"{name} must have one value for each of the {len(self.lengths)} sequences; got "
                f"the shape {values.shape}. For a target at each step, use return_sequences=True."
            )
        return values


def _each(read: Any, data: Any, several: bool) -> Any:
    """A list is several inputs or targets if the model has several, and otherwise sequences."""
    if isinstance(data, dict):
        return {key: read(key, value) for key, value in data.items()}
    if several and isinstance(data, list | tuple):
        return tuple(read(index, value) for index, value in enumerate(data))
    return read(None, data)


def _named(name: str, key: Any) -> str:
    return name if key is None else f"{name}[{key!r}]"


def _require_lengths(name: str, column: Column, lengths: np.ndarray) -> None:
    if len(column.lengths) != len(lengths):
        raise InputError(f"{name} must have {len(lengths)} sequences; got {len(column.lengths)}.")
    for index in np.flatnonzero(column.lengths != lengths)[:1]:
        raise InputError(
            f"{name} must have a value for each step. Sequence {index} has {lengths[index]} steps, "
            f"and {column.lengths[index]} values."
        )
