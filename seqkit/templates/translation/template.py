"""Translates sentences with a recurrent encoder and decoder."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.notices import warn
from seqkit.data.splits import hold_out
from seqkit.data.translation.decoders import MAX_TOKENS
from seqkit.data.translation.packing import PackedPairs, Pairs
from seqkit.data.translation.pairs import Pair, PairOptions, PairReader
from seqkit.data.translation.sentences import Sentences
from seqkit.data.translation.translating import Translating
from seqkit.errors import InputError
from seqkit.options import option
from seqkit.templates.base import Sample, Template, require_plain
from seqkit.templates.config import Config
from seqkit.templates.translation.sample import synthetic_pairs

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Signature
    from seqkit.layers import TiedEmbedding

_MAX_HELD_OUT, _RATE = 2_000, 4e-3
# The source subwords on which an export is scored, and those on which it is calibrated.
_SCORED, _CALIBRATED = 7_000, 600
_CELLS = {"lstm": "LSTM", "gru": "GRU"}


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(PairOptions, Config):
    """The options of `Translation`."""

    epochs: int | None = option(  # type: ignore[assignment]
        None, "The most passes over the training data. By default 4 to 40, by its size.", at_least=1
    )
    patience: int = option(8, "Stop after this many epochs without improvement.", at_least=1)
    learning_rate: float = option(_RATE, "The largest step size.", above=0)
    clip_norm: float | None = option(
        1.0, "The largest norm of a step's gradient; none turns clipping off.", above=0
    )
    averaging: float = option(1.0, "Epochs to average the weights over; 0 for none.", at_least=0)
    vocabulary_size: int | None = option(
        None, "The most subwords of each language. By default by the data's size.", at_least=300
    )
    max_length: int = option(
        256, "Pairs with more subwords on a side are left out.", at_least=2, at_most=MAX_TOKENS
    )
    cell: str = option("lstm", "The recurrent cell.", choices=tuple(_CELLS))
    units: int | None = option(
        None, "The width of every layer. By default 64 to 256, by the data's size.", at_least=1
    )
    encoder_layers: int = option(1, "Bidirectional layers.", at_least=1)
    decoder_layers: int = option(2, "Recurrent layers, each followed by attention.", at_least=1)
    heads: int = option(4, "Attention heads; 0 for one fixed summary of the source.", at_least=0)
    dropout: float | None = option(
        None, "The share dropped in training. By default by the data's size.", at_least=0, below=1
    )
    label_smoothing: float = option(
        0.1, "The share of each target spread over all subwords.", at_least=0, below=1
    )
    weight_decay: float | None = option(
        None, "AdamW's weight decay. By default by the steps in an epoch.", at_least=0
    )
    batch_tokens: int | None = option(
        None, "Target subwords in a batch. By default 256 to 4,096, by the data's size.", at_least=1
    )
    samples: int | None = option(
        1024, "Subwords scored beside the targets in training; none for all.", at_least=2
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.heads and (self.units or 64) % self.heads:
            raise InputError(
                f"heads must divide units, which is {self.units or 'a multiple of 64'}; "
                f"got {self.heads}."
            )


class Translation(Template):
    """A bidirectional encoder, and a recurrent decoder that attends to it.

    `model` maps the ids "source" and "target" to the logits of each next target id.

    >>> task = Translation().fit("train.de", "train.en")
    >>> task.predict(["Ein Hund rennt."], beam=5)
    """

    task = "translation"
    Config = TranslationConfig
    config: TranslationConfig
    layer_modules = ("seqkit.templates.translation.network",)

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_pairs()

    @cached_property
    def deployed(self) -> dict[str, keras.Model]:
        """The models "encode" and "decode_step"."""
        from seqkit.templates.translation.network import search_models

        return search_models(self.model)

    def n_best(self, inputs: Any, **options: Any) -> list[list[tuple[str, float]]]:
        """For each input, up to `n_best` different translations with their scores, best first."""
        return self.preprocessor.n_best(self.run, inputs, **options)

    def attention(self, sentence: str, **options: Any) -> tuple[list[str], list[str], np.ndarray]:
        """A sentence's subwords, its translation's, and the weights `(translation, source)`."""
        return self.preprocessor.attention(self.run, sentence, **options)

    def plot_attention(self, sentence: str, **options: Any) -> Figure:
        """`attention` as a Matplotlib figure."""
        return self.preprocessor.plot_attention(self.run, sentence, **options)

    def build_tokenizer(self, sentences: list[str]) -> Sentences:
        """The subwords of one language, given its training sentences."""
        characters = sum(map(len, sentences))
        size = self.config.vocabulary_size or min(16_000, 300 + int(3 * math.sqrt(characters)))
        return Sentences.learn((f" {sentence}" for sentence in sentences), size)

    def build_embeddings(self, train: Pairs) -> tuple[keras.Layer, TiedEmbedding]:
        """The layer that reads source ids, and the one that reads and predicts target ids.

        Both give `units` features, in vectors about 1 long.
        """
        import keras

        from seqkit.layers import TiedEmbedding
        from seqkit.templates.translation.lexicon import translation_table
        from seqkit.training.embeddings import cooccurrence_vectors

        config, width = self.config, self.config.units or 0
        sizes = len(self.preprocessor.source), len(self.preprocessor.target)
        target = TiedEmbedding(
            sizes[1], width, config.samples, math.sqrt(width), smoothing=config.label_smoothing
        )
        target.adapt(np.bincount(np.concatenate(train.targets), minlength=sizes[1]))
        vectors = 1.5 * target.embeddings.numpy()
        vectors += 0.7 * cooccurrence_vectors(train.targets, sizes[1], width, config.seed)
        target.embeddings.assign(vectors)
        # A source subword starts near its likely translations, so attending to it pays at once.
        vectors = translation_table(train, sizes, config.seed) @ vectors
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
        small = keras.initializers.RandomUniform(-0.03, 0.03)
        source = keras.layers.Embedding(sizes[0], width, small)
        source.build()
        source.embeddings.assign_add(0.8 * vectors)
        return source, target

    def build_encoder(self) -> Any:
        """A seqkit recurrent layer that returns sequences, or a list of them."""
        from seqkit.layers import Bidirectional

        return [Bidirectional(self._recurrent()) for _ in range(self.config.encoder_layers)]

    def build_decoder(self) -> Any:
        """Likewise, but forward only. Attention follows each layer."""
        return [self._recurrent() for _ in range(self.config.decoder_layers)]

    def build_attention(self) -> keras.Layer | None:
        """A layer called like `seqkit.layers.Attention`, or None for the classic design."""
        from seqkit.layers import Attention

        return Attention(self.config.heads) if self.config.heads else None

    def build_optimizer(self) -> keras.optimizers.Optimizer:
        """A constant learning rate is the peak of a schedule that warms up and then decays."""
        import keras

        config = self.config
        optimizer = keras.optimizers.AdamW(
            config.learning_rate, config.weight_decay, beta_2=0.98, epsilon=1e-6
        )
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        return optimizer

    def build_network(self, train: Pairs) -> keras.Model:
        from seqkit.templates.translation.network import Wiring

        config = self.config
        return Wiring(config.units or 0, config.dropout or 0.0, config.seed).network(
            self.build_embeddings(train),
            self.build_encoder(),
            self.build_decoder(),
            self.build_attention(),
        )

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[Translating, Pairs, Pairs]:
        reader = PairReader.of(self.config)
        pairs = reader.pairs(*data)
        pairs, held_out = (pairs, reader.pairs(*validation)) if validation else self._split(pairs)
        is_new = preprocessor is None
        if is_new:
            made = (self.build_tokenizer([pair[side] for pair in pairs]) for side in (0, 1))
            source, target = (require_plain("build_tokenizer", one, Sentences) for one in made)
            preprocessor = Translating(source, target, reader.for_files())
        train = self._encode(preprocessor, pairs, "training")[1]
        if is_new:
            preprocessor = replace(preprocessor, ratio=train.tokens / sum(map(len, train.sources)))
        self._size(partial(_sized, tokens=train.tokens), ("epochs", "batch_tokens", "weight_decay"))
        return preprocessor, train, self._encode(preprocessor, held_out, "validation")[1]

    def train(
        self, train: Pairs, validation: Pairs, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        import keras

        from seqkit.layers.tied import given_loss, tied_embedding
        from seqkit.training.dataset import fit_batches
        from seqkit.training.keep_best import KeepBest
        from seqkit.training.schedule import WarmThenDecay

        config, model = self.config, self.model
        wanted = keras.Input((None,), dtype="int32", name="next")
        losses = tied_embedding(model)(model.get_layer("features").output, targets=wanted)
        trainer = keras.Model({**model.input, "next": wanted}, losses)
        trainer.compile(self.build_optimizer(), given_loss)
        batches, held_out = (
            PackedPairs(pairs, config.batch_tokens or 0, config.seed)
            for pairs in (train, validation)
        )

        def validate() -> dict[str, float]:
            parts = (held_out[index] for index in range(len(held_out)))
            total = sum(float(trainer.predict_on_batch(x)[w > 0].sum()) for x, _, w in parts)
            loss = total / validation.tokens
            return {"loss": loss, "perplexity": float(np.exp(loss))}

        keep_best = KeepBest(validate, config.patience, config.averaging)
        callbacks = [WarmThenDecay(), keep_best, *callbacks]
        return fit_batches(trainer, batches, config.epochs or 0, callbacks)

    def plots(self, validation: Pairs) -> dict[str, Figure]:
        from seqkit.tracking.plots import alignment

        task, middling = (
            self.preprocessor,
            sorted(validation.sources, key=len)[len(validation) // 2],
        )
        weights = task.attention(self.run, task.source.text(middling), beam=1)[2]
        return {"attention": alignment(weights)}

    def signatures(self) -> dict[str, Signature]:
        from seqkit.templates.translation.signatures import signatures

        task = self.preprocessor
        return signatures(self.model, task.source, task.target, task.ratio)

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        from seqkit.export import Gauge

        task = self.preprocessor
        pairs = PairReader.of(self.config).pairs(*validation or data)
        pairs = pairs if validation else self._split(pairs)[1]
        pairs = random.Random(0).sample(pairs, min(len(pairs), _MAX_HELD_OUT))
        pairs, encoded = self._encode(task, pairs, "validation")
        ends = np.cumsum(list(map(len, encoded.sources)))
        scored, few = (pairs[: 1 + np.searchsorted(ends, n)] for n in (_SCORED, _CALIBRATED))
        return Gauge(
            lambda run: task.predict(run, [source for source, _ in few]),
            lambda run: task.evaluate(run, scored),
            ["bleu"],
            max_loss=0.7,
            count=len(scored),
        )

    def _recurrent(self) -> Any:
        from seqkit import layers

        options = {"unit_forget_bias": False} if self.config.cell == "lstm" else {}
        kind = getattr(layers, _CELLS[self.config.cell])
        return kind(self.config.units, return_sequences=True, **options)

    def _encode(
        self, preprocessor: Translating, pairs: list[Pair], role: str
    ) -> tuple[list[Pair], Pairs]:
        """The pairs that are not too long, and their ids."""
        sources = preprocessor.source.ids(source for source, _ in pairs)
        targets = preprocessor.target.ids(target for _, target in pairs)
        limit = self.config.max_length
        fits = [max(len(s), len(t)) <= limit for s, t in zip(sources, targets, strict=True)]
        if not any(fits):
            raise InputError(
                f"Every {role} pair has over {limit} subwords on a side. Split them into "
                "sentences, or raise max_length."
            )
        if not all(fits):
            warn(
                f"Left out {fits.count(False):,} of {len(pairs):,} {role} pairs, for having over "
                f"max_length={limit} subwords on a side."
            )
        encoded = Pairs(list(compress(sources, fits)), list(compress(targets, fits)))
        return list(compress(pairs, fits)), encoded

    def _split(self, pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
        share = min(self.config.validation_share, _MAX_HELD_OUT / len(pairs))
        # All the translations of one source stay on one side.
        sources = [source.casefold().encode(errors="replace") for source, _ in pairs]
        held = hold_out([0] * len(pairs), sources, share, self.config.seed)
        if not held.any():
            raise InputError("One sentence is too few to hold any out. Give more pairs.")
        return list(compress(pairs, ~held)), list(compress(pairs, held))


def _sized(config: TranslationConfig, tokens: int) -> TranslationConfig:
    """Fills in the options that depend on the number of target tokens."""
    batch = config.batch_tokens or min(4096, max(256, 256 * round(math.sqrt(tokens) / 110)))
    # At the default rate the weights forget in 1 / (rate * decay) steps: four epochs, or 500.
    decay = 1 / (_RATE * max(500, 4 * tokens / batch))
    return config.filled(
        epochs=min(40, max(4, round(5e6 / tokens))),
        units=min(256, 64 * math.ceil(math.sqrt(tokens) / 128)),
        batch_tokens=batch,
        weight_decay=float(f"{decay:.2g}"),
        dropout=round(min(0.35, max(0.05, 0.25 - 0.06 * math.log(tokens / 4e5))), 2),
    )
