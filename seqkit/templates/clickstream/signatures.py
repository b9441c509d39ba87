"""What a clickstream model's file offers an app."""

from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.data.clicks.catalogue import Catalogue
from seqkit.data.clicks.visits import spelling
from seqkit.export import Signature, Spec
from seqkit.export.state import State
from seqkit.layers import full_precision
from seqkit.templates.clickstream.layers import Items, reading_half

_ITEM = "An id in UTF-8, or an integer's decimal digits. Pad it with zeros, or cut it, to fit."
_VISIT = "A visit's ids in UTF-8, oldest first, with one zero or more between them."
_ANSWER = {
    "best": "The ids likeliest to come next, best first. Each row is UTF-8, padded with zeros.",
    "best_probabilities": "The probability of each of those.",
    "probabilities": "That of every item, by its number. Number 0 is no item.",
    "known": "How many of the ids were known. The others are skipped.",
}
_EXAMPLE_CLICKS = 5
# A runtime that cannot resize an input has room for this many of the longest id.
_CAPACITY = 256


def signatures(model: keras.Model, catalogue: Catalogue) -> dict[str, Signature]:
    graph = _Graph(model, catalogue)
    width = max(map(len, graph.ids)) + 1
    # No one's visit: an id that is too long to be known, and then the most clicked items.
    visit = [b"?" * width, *graph.ids[:_EXAMPLE_CLICKS]]
    return {
        "step": Signature(
            graph.step,
            "Reads one click, and predicts the next.",
            {"item": Spec((width,), "uint8", _ITEM, may_cut=True)},
            _ANSWER | {"number": "The number of the item that was read, or 0 if it is unknown."},
            [{"item": list(item.ljust(width, b"\0"))} for item in visit[:3]],
            carries=True,
        ),
        "predict": Signature(
            graph.predict,
            "Predicts the click that follows a whole visit.",
            {"items": Spec((None,), "uint8", _VISIT, capacity=_CAPACITY * width)},
            _ANSWER,
            [{"items": list(b"\0".join(visit))}],
        ),
    }


class _Graph:
    """The functions to trace. They run only in the converter's process, on its own model."""

    def __init__(self, model: keras.Model, catalogue: Catalogue) -> None:
        self.model, self.memory = model, model.input.shape[-1]
        self.ids = list(map(spelling, catalogue.items))
        self.opening, self.top = catalogue.opening, min(catalogue.cutoff, len(self.ids))

    def step(self, state: State, item: Tensor) -> dict[str, Tensor]:
        number = self._lookup.numbers(ops.expand_dims(item, 0))
        recent = state.read(
            "recent", np.zeros(self.memory, np.int32), "The latest items' numbers, newest first."
        )
        blank = np.zeros(self._reader.output.shape[-1], np.float32)
        state.read("features", blank, "What the latest answer was made from.")
        recent = ops.concatenate([number, recent], axis=0)[: self.memory]
        state.write("recent", recent)
        features = state.run(self._reader, ops.reshape(recent, (1, 1, -1)))
        state.write("features", ops.reshape(features, (-1,)))
        state.undo_unless(number[0] > 0)
        answer = self._answer(state.new["features"], state.new["recent"])
        return answer | {"known": ops.minimum(number, 1), "number": number}

    def predict(self, items: Tensor) -> dict[str, Tensor]:
        from seqkit.export.text import codes

        numbers = self._lookup.numbers(self._lookup.split(items))
        clicks = codes.unclosed(codes.kept(numbers, numbers > 0))
        places = ops.arange(1, ops.shape(clicks)[0] + 1, dtype="int32")[:, None]
        places = ops.maximum(places - ops.arange(self.memory, dtype="int32"), 0)
        recent = codes.take(ops.pad(clicks, [[1, 0]]), places)
        answer = self._answer(self._reader(recent[None], training=False)[0, -1], recent[-1])
        return answer | {"known": ops.sum(ops.minimum(numbers, 1), keepdims=True)}

    def _answer(self, features: Tensor, recent: Tensor) -> dict[str, Tensor]:
        found = self._items(ops.expand_dims(features, 0), ops.expand_dims(recent, 0))
        with full_precision():
            # On a whole catalogue, two products are much quicker than one choice.
            begun = ops.cast(recent[:1] > 0, "float32")
            probabilities = ops.reshape(found, (-1,)) * begun + self.opening * (1 - begun)
        chances, places = ops.top_k(probabilities[1:], self.top)
        strings = self._lookup.strings
        best = ops.cast(strings.rows(places + 1, strings.longest), "uint8")
        return {"best": best, "best_probabilities": chances, "probabilities": probabilities}

    @cached_property
    def _lookup(self) -> Any:
        from seqkit.export.text.lookup import Lookup

        return Lookup(self.ids)

    @cached_property
    def _reader(self) -> keras.Model:
        self._items.is_constant = True
        return reading_half(self.model)

    @property
    def _items(self) -> Items:
        return self.model.get_layer("items")
