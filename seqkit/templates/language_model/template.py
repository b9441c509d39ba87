"""Predicts the next token of any stream, and writes new text."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data import LanguageModelling, Run
from seqkit.data.corpus import read_texts, split_off_end
from seqkit.data.texts import MAX_CHARACTERS, TextOptions
from seqkit.data.vocabulary import VOCABULARIES, Vocabulary
from seqkit.errors import ExportError, InputError
from seqkit.options import option
from seqkit.templates.base import Sample, Template, require_plain
from seqkit.templates.config import Config
from seqkit.templates.language_model.sample import synthetic_sentences

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Report, Signature
    from seqkit.layers import TiedEmbedding

_PLOTTED = 2_000  # tokens
_CELLS = {"lstm": "LSTM", "gru": "GRU", "elman": "SimpleRNN"}
_VOCABULARY_SIZES = {"word": 20_000, "char": 20_000, "subword": 4_000}
_EMBEDDING_NORM, _EMBEDDING_SCALE = 1.5, 2.0
# Shares of the training text that a vocabulary lacks.
_FEW_LOST, _MOST_LOST = 0.02, 0.5
# Validation text is read in lanes of at least this many tokens, so that the cuts hardly show.
_VALIDATION_LANE, _VALIDATION_LANES = 4_096, 32
# The tokens on which an export is scored, and those that it takes a step at a time.
_SCORED, _STEPPED = 8_000, 2_000


@dataclass(frozen=True, kw_only=True)
class LanguageModelConfig(TextOptions, Config):
    """The options of `LanguageModel`."""

    epochs: int = option(12, "The most passes over the training data.", at_least=1)
    patience: int = option(4, "Stop after this many epochs without improvement.", at_least=1)
    learning_rate: float | None = option(  # type: ignore[assignment]
        None, "The largest step size. By default 0.008, or 0.002 for the Elman cell.", above=0
    )
    averaging: float = option(1.0, "Epochs to average the weights over; 0 for none.", at_least=0)
    tokens: str | None = option(
        None,
        "word, char or subword. By default words, or subwords if over 2% would be unknown.",
        choices=tuple(VOCABULARIES),
    )
    vocabulary_size: int | None = option(
        None, "The most tokens to know. By default 20,000, or 4,000 subwords.", at_least=300
    )
    cell: str = option("lstm", "The recurrent cell.", choices=tuple(_CELLS))
    layers: int = option(1, "Recurrent layers.", at_least=1)
    units: int | None = option(
        None, "Units in each layer. By default 64 to 512, by the data's size.", at_least=1
    )
    embedding_size: int | None = option(
        None, "Features for each token. By default by the vocabulary's size.", at_least=1
    )
    dropout: float | None = option(
        None, "The share dropped in training. By default by the data's size.", at_least=0, below=1
    )
    weight_decay: float | None = option(
        None, "AdamW's weight decay. By default by the steps in an epoch.", at_least=0
    )
    window: int = option(35, "The steps that a gradient goes back.", at_least=1)
    batch_size: int | None = option(
        None, "Lanes into which the text is cut. By default 4 to 64, by its length.", at_least=1
    )
    samples: int | None = option(
        1024, "Tokens scored beside the targets in training; none for all.", at_least=2
    )


class LanguageModel(Template):
    """A recurrent model of words, characters or subwords, with tied embeddings.

    `model` maps ids `(batch, steps)` to the logits of each next one.

    >>> task = LanguageModel(tokens="char").fit("tunes.abc")
    >>> task.generate("X:1\\n", temperature=0.8, stop="\\n\\n")
    """

    task = "language-model"
    Config = LanguageModelConfig
    config: LanguageModelConfig

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_sentences()

    @cached_property
    def deployed(self) -> keras.Model:
        """`model` with its state as an input and an output."""
        from seqkit.layers import with_state

        return with_state(self.model)

    def run(self, batch: Any, signature: str | None = None) -> Any:
        """A batch without "state" is given one of zeros."""
        shape = len(batch["input"]), self.deployed.input["state"].shape[1]
        return super().run({"state": np.zeros(shape, np.float32)} | batch, signature)

    def generate(self, prompt: Any = "", **options: Any) -> str:
        """The text that follows `prompt`.

        Args:
            **options: `length`, `temperature`, `top_k`, `top_p`, `seed` and `stop`.
        """
        return self.preprocessor.generate(self.run, prompt, **options)

    def stream(self, prompt: Any = "", **options: Any) -> Iterator[str]:
        """Like `generate`, a token at a time."""
        return self.preprocessor.stream(self.run, prompt, **options)

    def log_probabilities(self, text: str) -> np.ndarray:
        """The natural logarithm of each token's probability, given those before it."""
        return self.preprocessor.log_probabilities(self.run, text)

    def build_vocabulary(self, text: str) -> Vocabulary:
        """The vocabulary, of the kind that `tokens` names, given the training text."""
        return self._learn(self.config.tokens or "word", text)

    def build_embedding(self, train: np.ndarray) -> TiedEmbedding:
        """The layer that reads and predicts tokens, given the training text's ids."""
        from seqkit.layers import TiedEmbedding
        from seqkit.training.embeddings import cooccurrence_vectors

        config, tokens = self.config, len(self.preprocessor.vocabulary)
        layer = TiedEmbedding(tokens, config.embedding_size or 0, config.samples, _EMBEDDING_SCALE)
        layer.adapt(np.bincount(train, minlength=tokens))
        # Those vectors take id 0 for padding.
        vectors = cooccurrence_vectors([train + 1], tokens + 1, layer.size, config.seed)[1:]
        layer.embeddings.assign_add(_EMBEDDING_NORM * vectors)
        return layer

    def build_encoder(self) -> keras.Layer:
        """Maps a sequence of embeddings to a sequence. Steps may meet only in seqkit's layers."""
        import keras

        from seqkit import layers

        config, rate, stack = self.config, self.config.dropout or 0.0, []
        options = {"weight_dropout": rate / 2, "return_sequences": True}
        if config.cell == "lstm":
            options["unit_forget_bias"] = False  # Most of what predicts a token is recent.
        for index in range(1, config.layers + 1):
            # A new mask at each step, where the layer's own dropout has one for each lane.
            stack.append(keras.layers.Dropout(rate, seed=config.seed + index))
            stack.append(getattr(layers, _CELLS[config.cell])(config.units, **options))
        return keras.Sequential(stack)

    def build_optimizer(self) -> keras.optimizers.Optimizer:
        """A constant learning rate is the peak of a schedule that warms up and then decays."""
        import keras

        config = self.config
        # A large epsilon keeps rare tokens' tiny gradients from being blown up to whole steps.
        optimizer = keras.optimizers.AdamW(
            config.learning_rate, config.weight_decay, beta_2=0.99, epsilon=1e-5
        )
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer

    def build_network(self, train: np.ndarray) -> keras.Model:
        import keras

        embedding = self.build_embedding(train)
        tokens = keras.Input((None,), dtype="int32")
        x = self.build_encoder()(embedding(tokens))
        x = keras.layers.Dropout(self.config.dropout, seed=self.config.seed)(x)
        x = keras.layers.Dense(embedding.size, use_bias=False, name="features")(x)
        return keras.Model(tokens, embedding(x, reverse=True), name="language_model")

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[LanguageModelling, np.ndarray, np.ndarray]:
        train = "".join(read_texts(*data, options=self.config))
        if validation:
            held_out = "".join(read_texts(*validation, options=self.config))
        else:
            train, held_out = split_off_end(train, self.config.validation_share)
        if preprocessor is None:
            preprocessor = self._preprocessor_for(train)
        ids = preprocessor.encode(train)
        sized = partial(_sized, length=len(ids), tokens=len(preprocessor.vocabulary))
        self._size(sized, again=("batch_size", "weight_decay"))
        return preprocessor, ids, preprocessor.encode(held_out)

    def train(
        self, train: np.ndarray, validation: np.ndarray, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        import keras

        from seqkit.layers.tied import given_loss, tied_embedding
        from seqkit.training import TruncatedBPTT
        from seqkit.training.keep_best import KeepBest
        from seqkit.training.schedule import WarmThenDecay

        config, model = self.config, self.model
        targets = keras.Input((None,), dtype="int32")
        losses = tied_embedding(model)(model.get_layer("features").output, targets=targets)
        trainer = TruncatedBPTT(keras.Model([model.input, targets], losses), config.window)
        trainer.compile(self.build_optimizer(), given_loss)

        lanes = min(_VALIDATION_LANES, max(1, len(validation) // _VALIDATION_LANE))
        edges = list(pairwise(np.linspace(0, len(validation) - 1, lanes + 1, dtype=int)))
        held_out = [[validation[a + shift : b + shift] for a, b in edges] for shift in (0, 1)]

        def validate() -> dict[str, float]:
            loss = trainer.evaluate(held_out, held_out[1], verbose=0)
            return {"loss": loss, "perplexity": float(np.exp(loss))}

        keep_best = KeepBest(validate, config.patience, config.averaging)
        return trainer.fit(
            [train[:-1], train[1:]],
            train[1:],
            batch_size=config.batch_size,
            epochs=config.epochs,
            verbose=0,
            callbacks=[WarmThenDecay(), keep_best, *callbacks],
        ).history

    def plots(self, validation: np.ndarray) -> dict[str, Figure]:
        from seqkit.tracking.plots import surprise

        text = self.preprocessor.vocabulary.decode(validation[1:_PLOTTED])
        return {"surprise": surprise(self.preprocessor.log_probabilities(self.run, text))}

    def signatures(self) -> dict[str, Signature]:
        from seqkit.templates.language_model.signatures import signatures

        return signatures(self.model, self.preprocessor.vocabulary)

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        from seqkit.export import Gauge

        task = self.preprocessor
        text = "".join(read_texts(*validation or data, options=self.config))
        text = text if validation else split_off_end(text, self.config.validation_share)[1]
        text = text[:MAX_CHARACTERS]
        tokens = len(task.encode(text))
        long, short = (text[: math.ceil(len(text) * n / tokens)] for n in (_SCORED, _STEPPED))

        def perplexity(run: Run, text: str, stepwise: bool) -> float:
            scores = task.log_probabilities(run, text, stepwise=stepwise)
            return float(np.exp(-scores.mean(dtype=float)))

        def score(run: Run) -> dict[str, float]:
            """A file quantizes "read" and "step" apart, so each is judged."""
            read, stepped = perplexity(run, long, False), perplexity(run, short, True)
            return {"perplexity": read, "step_perplexity": stepped}

        return Gauge(
            lambda run: [perplexity(run, short, stepwise) for stepwise in (False, True)],
            score,
            ["perplexity", "step_perplexity"],
            max_loss=0.03,
            is_error=True,
            count=tokens,
        )

    def export(self, *arguments: Any, target: str = "phone", **options: Any) -> Report:
        """As `Template.export`, for phones alone."""
        if target == "micro":
            raise ExportError(
                'target="micro" holds only a step, and a language model also needs its tokenizer, '
                'which has loops. Use target="phone".'
            )
        return super().export(*arguments, target=target, **options)

    def _arguments(self, data: Any) -> tuple[Any, ...]:
        # A list is read as in `fit`: lines, unless they are all the names of files.
        return (data,) if isinstance(data, list) else super()._arguments(data)

    def _learn(self, tokens: str, text: str) -> Vocabulary:
        size = self.config.vocabulary_size or _VOCABULARY_SIZES[tokens]
        return VOCABULARIES[tokens].learn(text, size)

    def _preprocessor_for(self, text: str) -> LanguageModelling:
        if (tokens := self.config.tokens) is None:
            tokens = "word" if self._learn("word", text).lost(text) <= _FEW_LOST else "subword"
            self.config = replace(self.config, tokens=tokens)
        vocabulary = self.build_vocabulary(text)
        require_plain(f"With tokens={tokens}, build_vocabulary", vocabulary, VOCABULARIES[tokens])
        if (lost := vocabulary.lost(text)) > _MOST_LOST:
            raise InputError(
                f"With tokens={tokens}, {lost:.0%} of the text would be unknown, and little could "
                "be learned. Use tokens=subword or tokens=char, or a larger vocabulary_size."
            )
        return LanguageModelling(tokens, vocabulary, TextOptions.of(self.config).for_files())


def _sized(config: LanguageModelConfig, length: int, tokens: int) -> LanguageModelConfig:
    """Fills in the options that depend on the text's length and the vocabulary's size."""

    def rounded(size: float) -> int:
        return min(512, 64 * math.ceil(size / 64))

    units = config.units or rounded(math.sqrt(length) / 2)
    size = config.embedding_size or min(units, rounded(2.5 * math.sqrt(tokens)))
    parameters = tokens * size + 4 * units * (size + units + 2 * units * (config.layers - 1))
    lanes = config.batch_size or min(64, max(4, length // (100 * config.window)))
    rate = 2e-3 if config.cell == "elman" else 8e-3
    # At the default rate the weights forget in 1 / (rate * decay) steps: an epoch, or 500.
    decay = 1 / (rate * max(500, length / (lanes * config.window)))
    return config.filled(
        learning_rate=rate,
        units=units,
        embedding_size=size,
        batch_size=lanes,
        weight_decay=float(f"{decay:.2g}"),
        dropout=round(min(0.5, 0.05 + 0.2 * math.log1p(parameters / length)), 2),
    )
