"""One Keras model as signatures of a file, and the same answers from either."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import keras
import numpy as np

from seqkit.data import Exported, Run
from seqkit.errors import InputError
from seqkit.export import causality, inputs, transfer
from seqkit.export.signature import Signature, Spec
from seqkit.export.state import State
from seqkit.keras_imports import spare_tensorflow

Batch = Sequence[np.ndarray]

# Convolutions without padding, or a front end for audio, need more than the shortest probe.
_STRETCHES = (1, 4, 16, 64, 256)
# The sizes of readings that a model may be made for, from scaled ones to raw counts.
_LEVELS = [10.0**power for power in range(10)]


class Network:
    """A model, with its inputs and samples as `to_tflite` takes them.

    Attributes:
        batches: The samples, or else random ones, each as a list of arrays.
        layout: Its outputs as it arranges them, once it has answered.
    """

    def __init__(self, model: keras.Model, given: Any, samples: Sequence[Any] | None) -> None:
        if not isinstance(model, keras.Model):
            raise InputError(
                f"to_tflite takes a keras.Model; got {type(model).__name__}. "
                "For a template, call its `export` method."
            )
        spare_tensorflow()
        self._model, self._inputs = model, inputs.inputs_of(model) if given is None else given
        self._specs, self._timed = inputs.describe(self._inputs), inputs.timed(self._inputs)
        self._timed_outputs: list[bool] = []
        self.batches = [] if samples is None else self.flat(samples)
        probes = self._long_enough()
        self._example, self.batches = probes[0], self.batches or probes
        # Whole numbers take the least room in the file.
        self._stored = [np.copysign(np.ceil(np.abs(x)), x).astype(int) for x in self._example]
        self.layout: Any = None
        built = transfer.Built(model, self._arranged(self._example))
        self._function = partial(_outputs, built, self._arranged(list(self._specs)))

    def flat(self, samples: Sequence[Any]) -> list[list[np.ndarray]]:
        return inputs.flat_batches(self._inputs, samples)

    def length(self, batch: Batch) -> int:
        return batch[self._timed.index(True)].shape[1]

    def examine(self) -> str | None:
        """Why the model cannot stream, as the end of a sentence."""
        try:
            causality.require_fit(self._model)
            pairs = (map(self._arranged, self._probes(inputs.LENGTHS[:1] * 2, x)) for x in _LEVELS)
            probe = causality.telling(self._model, pairs)
            row = keras.tree.flatten(probe.inputs)
            steps = (self._arranged(list(now.values())) for now in self._steps(row))
            self._timed_outputs = causality.compare(self._model, steps, probe)
        except causality.Obstacle as obstacle:
            return str(obstacle)
        return None

    def whole(self) -> Signature:
        example = dict(zip(self._specs, self._stored, strict=True))
        description = "The model's outputs for one whole sequence."
        return Signature(self._function, description, self._specs, examples=[example])

    def step(self) -> Signature:
        specs = {
            name: Spec((1, 1, *spec.shape[2:]), *spec[1:]) if timed else spec
            for (name, spec), timed in zip(self._specs.items(), self._timed, strict=True)
        }
        examples = list(islice(self._steps(self._stored), 2))
        description = "The model's outputs after one more step, and the new state."
        return Signature(self._function, description, specs, examples=examples, carries=True)

    def answer(self, run: Run, signature: str, batch: Batch) -> dict[str, np.ndarray]:
        """The outputs for whole sequences: a file's, or for any other `run` the model's own."""
        if not isinstance(run, Exported):
            self.layout = self._model.predict_on_batch(self._arranged(batch))
            names = inputs.output_names(self.layout)
            return dict(zip(names, keras.tree.flatten(self.layout), strict=True))
        rows = [[x[row : row + 1] for x in batch] for row in range(len(batch[0]))]
        if signature == "step":
            outputs = [self._streamed(run, row) for row in rows]
        else:
            outputs = [run.call(signature, **dict(zip(self._specs, r, strict=True))) for r in rows]
        return {name: np.concatenate([row[name] for row in outputs]) for name in outputs[0]}

    def _probes(self, lengths: Sequence[int], level: float | None = None) -> list[list[np.ndarray]]:
        return self.flat(inputs.probes(self._inputs, self._model._flatten_layers(), lengths, level))

    def _long_enough(self) -> list[list[np.ndarray]]:
        """Random batches, from the least length that the model takes."""
        free = max(spec.shape.count(None) for spec in self._specs.values())
        for stretch in _STRETCHES if free == 1 else _STRETCHES[: 1 + bool(free)]:
            probes = self._probes([stretch * length for length in inputs.LENGTHS])
            try:
                self._model.predict_on_batch(self._arranged(probes[0]))
            except Exception as error:  # A layer may raise anything for too short a sequence.
                failure = error
            else:
                return probes
        raise InputError(
            f"The model fails on random inputs of the shapes {[x.shape for x in probes[0]]}. If it "
            f"needs a certain length, give that in keras.Input. {failure!s:.500}"
        ) from failure

    def _arranged(self, flat: Sequence[Any]) -> Any:
        return keras.tree.pack_sequence_as(self._inputs, flat)

    def _steps(self, row: Batch) -> Iterator[dict[str, np.ndarray]]:
        for time in range(self.length(row)):
            parts = zip(self._specs, row, self._timed, strict=True)
            yield {name: x[:, time : time + 1] if timed else x for name, x, timed in parts}

    def _streamed(self, run: Exported, row: Batch) -> dict[str, np.ndarray]:
        stream = run.new_stream()
        steps = [stream.call(**now) for now in self._steps(row)]
        return {
            name: np.concatenate([step[name] for step in steps], axis=1) if timed else last
            for (name, last), timed in zip(steps[-1].items(), self._timed_outputs, strict=True)
        }


def _outputs(
    built: Callable[[], keras.Model], layout: Any, state: State | None = None, /, **tensors: Any
) -> dict[str, Any]:
    """A signature's function. `layout` has the inputs' names, arranged as the model takes them."""
    model, given = built(), keras.tree.map_structure(tensors.get, layout)
    outputs = state.run(model, given) if state else model(given, training=False)
    return dict(zip(inputs.output_names(outputs), keras.tree.flatten(outputs), strict=True))
