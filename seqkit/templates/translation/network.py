"""The encoder and decoder, for whole packed rows in training and for one step in a search."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import keras
from keras import ops

from seqkit.cells.base import Tensor
from seqkit.data.tokenizer import PAD
from seqkit.data.translation.packing import END
from seqkit.errors import InputError
from seqkit.layers import Bidirectional, Recurrent, StepDropout, TiedEmbedding
from seqkit.layers.dense import Dense
from seqkit.layers.explicit_state import Piece, carried_width
from seqkit.layers.tied import tied_embedding


class Wiring:
    """Joins the layers that a template's hooks return, with residual connections."""

    def __init__(self, width: int, dropout: float, seed: int) -> None:
        self.width, self.dropout = width, dropout
        self._seeds = count(seed)

    def network(
        self,
        embeddings: tuple[keras.Layer, TiedEmbedding],
        encoder: Any,
        decoder: Any,
        attention: keras.Layer | None,
    ) -> keras.Model:
        """From "source" and "target" ids to the logits of each next target id."""
        source, target = (keras.Input((None,), dtype="int32", name=n) for n in ("source", "target"))
        memory = self._encoder(embeddings[0], _stack("build_encoder", encoder))(source)
        reader = self._decoder(_stack("build_decoder", decoder, causal=True), attention)
        given = {"ids": target, "vectors": embeddings[1](target)}
        features = reader(given | memory | {"allowed": OwnSentence()(target, source)})["features"]
        features = keras.layers.Identity(name="features")(features)
        logits = embeddings[1](features, reverse=True)
        return keras.Model({"source": source, "target": target}, logits, name="translation")

    def _encoder(self, embedding: keras.Layer, stack: list[keras.Layer]) -> keras.Model:
        ids = keras.Input((None,), dtype="int32", name="source")
        before = ops.pad(ids, ((0, 0), (1, 0)))[:, :-1]
        flags = {"mask": ops.not_equal(ids, PAD), "reset": ops.equal(before, END)}
        x = embedding(ids) * self.width**0.5
        for layer in stack:
            x = self._add(x, self._dense(layer(self._drop(x), **flags)))
        memory = {"keys": self._dense(x), "values": x}
        return keras.Model(ids, memory, name="encoder")

    def _decoder(self, stack: list[keras.Layer], attention: keras.Layer | None) -> keras.Model:
        given = {name: keras.Input((None, self.width), name=name) for name in _VECTORS}
        ids = given["ids"] = keras.Input((None,), dtype="int32", name="ids")
        allowed = given["allowed"] = keras.Input((None, None), dtype="bool", name="allowed")
        flags = {"mask": ops.not_equal(ids, PAD), "reset": ops.equal(ids, END)}
        x, read = given["vectors"], attention or BothEnds()
        for layer in stack:
            # Attention comes between the recurrent layers and never inside one, so each sweeps
            # the whole sentence in the fused kernel. The next layer remembers what was read.
            x = self._add(x, self._dense(layer(self._drop(x), **flags)))
            queries = self._dense(x) if attention else x
            context, weights = read(queries, given["keys"], given["values"], allowed)
            # It begins by passing on what was read, which begins as the likely translation.
            x = self._add(x, self._dense(context, kernel_initializer="identity"))
        x = self._add(x, self._dense(Dense(2 * self.width, "relu")(x)))
        return keras.Model(given, {"features": x, "attention": weights}, name="decoder")

    def _add(self, x: Tensor, change: Tensor) -> Tensor:
        return keras.layers.LayerNormalization()(x + self._drop(change))

    def _dense(self, x: Tensor, **options: Any) -> Tensor:
        return Dense(self.width, **options)(x)

    def _drop(self, x: Tensor) -> Tensor:
        return StepDropout(self.dropout, seed=next(self._seeds))(x)


_VECTORS = ("vectors", "keys", "values")


def search_models(model: keras.Model) -> dict[str, keras.Model]:
    """The two models that a search runs on Keras, with the weights of `model`."""
    source, tokens = (keras.Input((None,), dtype="int32", name=n) for n in ("source", "tokens"))
    embedding = tied_embedding(model)
    given = {name: keras.Input((None, embedding.size), name=name) for name in ("keys", "values")}
    given |= {"source": source, "tokens": tokens}
    step = DecodeStep(embedding, model.get_layer("decoder"))
    given["state"] = keras.Input((None, step.state_width), name="state")
    first = ops.repeat(ops.zeros_like(source[:, :1, None], "float32"), step.state_width, axis=2)
    encoded = {**model.get_layer("encoder")(source), "state": first}
    return {
        "encode": keras.Model({"source": source}, encoded),
        "decode_step": keras.Model(given, step(**given)),
    }


def decoder_inputs(
    embedding: TiedEmbedding, tokens: Tensor, allowed: Tensor, keys: Tensor, values: Tensor
) -> dict[str, Tensor]:
    """For one step of the decoder, with a row for each beam."""
    ids = ops.reshape(tokens, (-1, 1))
    return dict(ids=ids, vectors=embedding(ids), keys=keys, values=values, allowed=allowed)


def predictions(embedding: TiedEmbedding, outputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """After that step, each row's log-probabilities, and the attention."""
    logits = embedding(ops.reshape(outputs["features"], (-1, embedding.size)), reverse=True)
    return ops.log_softmax(logits), ops.cast(outputs["attention"], "float32")


@keras.saving.register_keras_serializable("seqkit")
class OwnSentence(keras.Layer):
    """Booleans `(batch, target steps, source steps)`: which steps belong to the same pair."""

    def call(self, target: Tensor, source: Tensor) -> Tensor:
        starts, ends = (ops.cast(ops.equal(ids, END), "int32") for ids in (target, source))
        writing, reading = ops.cumsum(starts, axis=1) - 1, ops.cumsum(ends, axis=1) - ends
        same = ops.equal(writing[:, :, None], reading[:, None])
        return ops.logical_and(same, ops.not_equal(source, PAD)[:, None])

    def compute_output_spec(self, target: Any, source: Any) -> keras.KerasTensor:
        return keras.KerasTensor((*target.shape, source.shape[1]), "bool")


@keras.saving.register_keras_serializable("seqkit")
class BothEnds(keras.Layer):
    """In place of attention, one fixed vector: the mean of where the two directions ended."""

    def call(self, queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Any:
        steps = ops.cast(allowed, "float32")
        seen = ops.cumsum(steps, axis=2)
        ends = (ops.cast(ops.equal(seen, place), "float32") for place in (1, seen[:, :, -1:]))
        weights = ops.cast(steps * sum(ends) / 2, values.dtype)
        return ops.reshape(ops.matmul(weights, values), ops.shape(queries)), weights

    def compute_output_spec(self, queries: Any, keys: Any, values: Any, allowed: Any) -> Any:
        return tuple(keras.KerasTensor(x.shape, self.compute_dtype) for x in (queries, allowed))


class DecodeStep(keras.Layer):
    """One token further for each beam. A sentence's beams share its keys and values."""

    def __init__(self, embedding: TiedEmbedding, decoder: keras.Model, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.embedding, self.decoder = embedding, decoder
        recurrent = (layer for layer in decoder.layers if isinstance(layer, Recurrent))
        self.state_width = sum(map(carried_width, recurrent))
        self.built = True

    def call(
        self, tokens: Tensor, state: Tensor, source: Tensor, keys: Tensor, values: Tensor
    ) -> dict[str, Tensor]:
        shape, real = ops.shape(tokens), ops.not_equal(source, PAD)
        allowed = ops.broadcast_to(real[:, None], (*shape, ops.shape(source)[1]))
        given = decoder_inputs(self.embedding, tokens, allowed, keys, values)
        piece = Piece(ops.reshape(state, (-1, self.state_width)), ops.equal(given["ids"], END))
        outputs, state = piece.run(self.decoder, given)
        scores, attention = predictions(self.embedding, outputs)
        return {
            "log_probabilities": ops.reshape(scores, (*shape, self.embedding.tokens)),
            "state": ops.reshape(state, (*shape, self.state_width)),
            "attention": attention,
        }

    def compute_output_spec(self, tokens: Any, state: Any, source: Any, **_: Any) -> Any:
        widths = self.embedding.tokens, self.state_width, source.shape[1]
        names = ("log_probabilities", "state", "attention")
        return {
            n: keras.KerasTensor((*tokens.shape, w)) for n, w in zip(names, widths, strict=True)
        }


def _stack(hook: str, layers: Any, causal: bool = False) -> list[keras.Layer]:
    stack = list(layers) if isinstance(layers, Sequence) else [layers]

    def fits(layer: Any) -> bool:
        if not isinstance(layer, Recurrent if causal else Recurrent | Bidirectional):
            return False
        plain = layer.return_sequences and not (layer.return_state or layer.stateful)
        return plain and not getattr(layer, "go_backwards", False)

    if not stack or not all(map(fits, stack)) or len(set(map(id, stack))) < len(stack):
        kind = "forward recurrent layer" if causal else "recurrent or Bidirectional layer"
        raise InputError(
            f"{hook} must return a {kind} from seqkit.layers with return_sequences=True, or a "
            f"list of different ones, since a row holds several sentences; got {layers!r:.200}."
        )
    return stack
