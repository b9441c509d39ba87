"""Truncated backpropagation through time, under Keras's own `fit`, `evaluate` and `predict`."""

import random
from dataclasses import dataclass, field
from typing import Any, Self

import keras
import numpy as np
from keras import ops, tree

from seqkit.cells.base import positive_integer
from seqkit.errors import InputError
from seqkit.layers.explicit_state import Piece
from seqkit.training import scoring
from seqkit.training.checkpoint import Checkpoint
from seqkit.training.examples import Examples
from seqkit.training.probe import Probe, probe
from seqkit.training.windows import EndWindows, StepWindows, Windows

_LANES = 32
# Each lane of a cut stream begins from nothing, so by default it gets at least this many windows.
_LEAST_WINDOWS = 16


@dataclass
class _Memory:
    """Out of Keras's sight, so that the state is not among the weights."""

    probe: Probe | None = None
    #: `(lanes, width)`: for evaluation and prediction, then for training.
    states: list[keras.Variable] = field(default_factory=list)
    examples: Examples | None = None


@keras.saving.register_keras_serializable("seqkit")
class TruncatedBPTT(keras.Model):
    """Trains a model on sequences of any length, a window at a time (Williams and Peng 1990).

    The state passes from each window to the next, and the gradient stops at the window's edge.
    Afterwards `model` has the trained weights.

    >>> trainer = TruncatedBPTT(model, window=64)
    >>> trainer.compile("adam", "mse")
    >>> trainer.fit(x, y, epochs=3)

    `x` is one stream `(steps, ...)`, a list of sequences, or an array `(sequences, steps, ...)`.
    Any array may be a memory map, an HDF5 dataset or the path of a `.npy` file. `y` has a target
    for each step or, if the model has one output for a sequence, one for each sequence.

    Args:
        model: A model in which steps meet only in seqkit's recurrent layers, read forwards.
        window: The steps that a gradient goes back at most (k2).
        stride: The steps between updates (k1). By default the window.
    """

    def __init__(
        self, model: keras.Model, window: int, stride: int | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(model, keras.Model):
            raise InputError(f"model must be a keras.Model, not {model!r}.")
        super().__init__(**{"dtype": model.dtype_policy, **kwargs, "autocast": False})
        self.model = model
        self.window = positive_integer("window", window)
        self.stride = self.window if stride is None else positive_integer("stride", stride)
        if self.stride > self.window:
            raise InputError(f"stride must be at most the window, {window}, not {stride}.")
        if hasattr(model, "output_names"):
            self.output_names = model.output_names
        self._mean_loss = keras.metrics.Mean(name="loss")
        self._memory = _Memory()
        self.built = True

    @property
    def state(self) -> np.ndarray | None:
        """What training carries to its next window: a row for each lane, or None before `fit`."""
        return self._memory.states[True].numpy().copy() if self._memory.states else None

    @property
    def variables(self) -> list[Any]:
        # JAX's trainer carries only what is listed here from one batch to the next.
        return super().variables + self._memory.states

    @property
    def metrics(self) -> list[Any]:
        # Keras's own loss tracker weighs a window by its rows, and not by its targets.
        return [self._mean_loss, *(m for m in super().metrics if m.name != "loss")]

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_batch_size: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """As in Keras. `batch_size` is the number of lanes, into which one stream is cut."""
        examples, held_out = self._labelled(x, y, sample_weight), None
        if validation_data is not None:
            held_out = self._labelled(*keras.utils.unpack_x_y_sample_weight(validation_data))
        elif validation_split:
            examples, held_out = examples.split(validation_split)
        callbacks = tree.flatten(callbacks or [])
        # Seeded from `random`, as Keras's own layers are. A resumed fit keeps the order it had.
        seed = random.getrandbits(32) if shuffle else None
        for callback in callbacks:
            if shuffle and isinstance(callback, Checkpoint):
                seed = callback.notes.setdefault("order", seed)
        windows = self._for_training(examples, batch_size, seed)
        steps = steps_per_epoch or windows.count
        windows.start = initial_epoch * steps
        lanes = validation_batch_size or batch_size
        validation = self._for_reading(held_out, lanes) if held_out else None
        self._memory.examples = examples
        return super().fit(
            windows,
            epochs=epochs,
            verbose=verbose,
            callbacks=[_ReadEarlier(windows, validation), *callbacks],
            validation_data=validation,
            shuffle=False,
            initial_epoch=initial_epoch,
            steps_per_epoch=steps,
            **kwargs,
        )

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        **kwargs: Any,
    ) -> Any:
        """As in Keras. No sequence is cut, so the window and the batch size change no score."""
        if not isinstance(x, Windows):  # Those come from `fit`, with its callbacks.
            x = self._for_reading(self._labelled(x, y, sample_weight), batch_size)
            callbacks = [_ReadEarlier(None, x), *tree.flatten(callbacks or [])]
        return super().evaluate(x, verbose=verbose, steps=steps, callbacks=callbacks, **kwargs)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto", callbacks: Any = None
    ) -> Any:
        """What the model gives for each whole sequence, in the form that `x` has."""
        windows = self._for_reading(self._examples(x), batch_size)
        callbacks = [_ReadEarlier(None, windows), *tree.flatten(callbacks or [])]
        outputs, _ = super().predict(windows, verbose=verbose, callbacks=callbacks)
        pairs = zip(tree.flatten(outputs), self._probe.scalars, strict=True)
        flat = [windows.arranged(rows[:, 0] if scalar else rows) for rows, scalar in pairs]
        return tree.pack_sequence_as(outputs, flat) if tree.is_nested(outputs) else flat[0]

    def sample_inputs(self) -> Any:
        """A batch for `model` from the latest `fit`: a few pieces of up to four windows."""
        if (examples := self._memory.examples) is None:
            raise InputError("There are no inputs to sample before fit.")
        length = min(4 * self.window, int(examples.lengths.max()))
        rng = np.random.default_rng(0)
        rows = rng.choice(np.flatnonzero(examples.lengths >= length), 8)
        places = list(zip(rows, rng.integers(examples.lengths[rows] - length + 1), strict=True))
        return tree.map_structure(
            lambda column: np.stack(
                [column.steps(*at, length) for at in places], dtype=column.dtype
            ),
            examples.inputs,
        )

    def call(self, window: Any, training: bool = False) -> tuple[Any, list[Any]]:
        """The outputs with a row for each target, and for each output which rows count."""
        if not (isinstance(window, dict) and "reset" in window):
            raise InputError("Use fit, evaluate or predict. To run one batch, call its `model`.")
        variable, lanes = self._memory.states[bool(training)], ops.shape(window["real"])[0]
        # A copy, because on torch the assignment below overwrites what the gradient still needs.
        stored = ops.copy(variable.value)
        piece = Piece(
            stored[:lanes],
            window["reset"],
            window["running"],
            keep=self.stride if training and self.stride < self.window else None,
            real=window["real"] if self._probe.normalizes_batches else None,
        )
        outputs, state = piece.run(self.model, window["inputs"], training)
        state = ops.stop_gradient(state)
        state = piece.cleaned(state) if training else state
        variable.assign(ops.concatenate([state, stored[lanes:]]))

        scored = window.get("scored", window["real"])
        pairs = [scoring.as_rows(output, scored) for output in tree.flatten(outputs)]
        rows, counted = zip(*pairs, strict=True)
        return tree.pack_sequence_as(outputs, rows), list(counted)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        if sample_weight is not None:
            # On torch, Keras 3.15's loss rescales the weights in place, before metrics see them.
            sample_weight = keras.tree.map_structure(
                lambda weights: weights if weights is None else ops.copy(weights), sample_weight
            )
        with scoring.counting(self._compile_loss, y, *y_pred) as targets:
            loss = super().compute_loss(x, y, y_pred[0], sample_weight, training)
        self._mean_loss.update_state(ops.stop_gradient(loss), sample_weight=targets)
        return loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if self._compile_metrics is not None:
            scoring.update_metrics(self._compile_metrics, y, sample_weight, *y_pred)
        return self.get_metrics_result()

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(self.model)
        return {"name": self.name, "model": model, "window": self.window, "stride": self.stride}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        model = keras.saving.deserialize_keras_object(config["model"], custom_objects)
        return cls(**config | {"model": model})

    def get_build_config(self) -> None:
        """`model` has its own."""

    @property
    def _probe(self) -> Probe:
        assert self._memory.probe
        return self._memory.probe

    def _labelled(self, x: Any, y: Any = None, weights: Any = None) -> Examples:
        if y is None and self.loss is not None:
            raise InputError("The loss needs targets. Give y beside x.")
        return self._examples(x, y, weights)

    def _examples(self, x: Any, y: Any = None, weights: Any = None) -> Examples:
        if self.steps_per_execution != 1:
            raise InputError("TruncatedBPTT takes one window at a time: use steps_per_execution=1.")
        examples = Examples.of_inputs(self.model, x)
        found = self._memory.probe = self._memory.probe or probe(self.model, examples)
        several = len(found.scalars) > 1
        if not found.at_end:
            return examples.with_step_targets(y, weights, several)
        if self.stride < self.window:
            raise InputError("With targets only at the end there is one update, and no stride.")
        return examples.without_padding(self.model).with_end_targets(y, weights, several)

    def _for_training(
        self, examples: Examples, batch_size: int | None, seed: int | None
    ) -> Windows:
        lanes = _lanes(batch_size)
        if self._probe.at_end:
            return self._with_room(EndWindows(examples, self.window, lanes, seed))
        if examples.form == "stream" and batch_size is None:
            lanes = min(lanes, max(1, int(examples.lengths[0]) // (_LEAST_WINDOWS * self.window)))
        return self._with_room(StepWindows(examples, self.window, self.stride, lanes, seed))

    def _for_reading(self, examples: Examples, batch_size: int | None) -> Windows:
        lanes, lengths = _lanes(batch_size), examples.lengths
        if self._probe.at_end:
            return self._with_room(EndWindows(examples, self.window, lanes))
        # More lanes than the longest sequence leaves work for would hold only padding. Fewer get
        # longer windows, in the same memory and in few distinct shapes.
        useful, span = min(lanes, -(-int(lengths.sum()) // int(lengths.max()))), self.window
        while 2 * span * useful <= lanes * self.window and span < lengths.max():
            span *= 2
        return self._with_room(StepWindows(examples, span, span, useful))

    def _with_room(self, windows: Windows) -> Windows:
        old = [state.numpy() for state in self._memory.states]
        if not old or len(old[0]) < windows.lanes:
            shape = 2, max(_LANES, windows.lanes), self._probe.state_width
            values = np.zeros(shape, np.float32)
            for new, kept in zip(values, old, strict=False):
                new[: len(kept)] = kept
            self._memory.states = [
                keras.Variable(v, trainable=False, autocast=False) for v in values
            ]
            if old:  # TensorFlow's compiled steps hold the variables themselves.
                for name in ("train", "test", "predict"):
                    if getattr(self, f"{name}_function") is not None:
                        getattr(self, f"make_{name}_function")(force=True)
        return windows


class _ReadEarlier(keras.callbacks.Callback):
    """Runs the steps before a window that begins in mid-sequence, with the latest weights."""

    def __init__(self, training: Windows | None, reading: Windows | None) -> None:
        super().__init__()
        self.training, self.reading, self._trained = training, reading, 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._read(self.training, self._trained):
            reached, state = self.model._memory.states
            state.assign(ops.copy(reached.value))
        self._trained += 1

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._read(self.reading, batch)

    on_predict_batch_begin = on_test_batch_begin

    def _read(self, windows: Windows | None, index: int) -> bool:
        found = False
        for window in windows.earlier(index) if windows else ():
            self.model.predict_on_batch(window)
            found = True
        return found


def _lanes(batch_size: int | None) -> int:
    return _LANES if batch_size is None else positive_integer("batch_size", batch_size)
