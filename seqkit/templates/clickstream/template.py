"""Predicts a visit's next click, and says how unusual each click is."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data import Run
from seqkit.data.clicks.catalogue import Catalogue
from seqkit.data.clicks.recommending import Recommending, Visit
from seqkit.data.clicks.visits import Visits
from seqkit.data.notices import warn
from seqkit.errors import InputError
from seqkit.templates.base import Sample, Template
from seqkit.templates.clickstream.config import ClickstreamConfig
from seqkit.templates.clickstream.sample import synthetic_visits

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Signature
    from seqkit.templates.clickstream.layers import Items
    from seqkit.training import TruncatedBPTT

_MOST_HELD_OUT, _COMMON = 10_000, 10  # clicks
# The closing passes: the share of the clicks that they read, and of the learning rate.
_NEWEST, _REFRESH_RATE = 0.2, 0.4
# Training cuts a visit that is longer than so many windows, and than one part of all the clicks.
_LEAST_WINDOWS, _PARTS = 4, 1000
# The newest held-out clicks on which an export is scored, and calibrated.
_SCORED, _CALIBRATED = 5000, 400


@dataclass(frozen=True)
class Training:
    """Encoded visits: those for the validated epochs, and all that may be learned from."""

    older: Visits
    whole: Visits


class Clickstream(Template):
    """A recurrent model of visits, which knows that people return to what they have seen.

    `model` maps rows of the latest items `(batch, steps, memory)` to each item's probability of
    coming next.

    >>> task = Clickstream().fit("events.csv")
    >>> task.predict([["sku-17", "sku-4"]], top=5)
    """

    task = "clickstream"
    Config = ClickstreamConfig
    config: ClickstreamConfig
    layer_modules = ("seqkit.templates.clickstream.layers",)

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_visits()

    @cached_property
    def deployed(self) -> dict[str, keras.Model]:
        """`model` in two halves, so that only the clicks that are asked about are scored."""
        import keras

        from seqkit.layers import with_state
        from seqkit.templates.clickstream.layers import reading_half

        reader = reading_half(self.model)
        inputs = {
            "features": keras.Input(reader.output.shape[1:], name="features"),
            "recent": keras.Input(self.model.input.shape[1:], dtype="int32", name="recent"),
        }
        return {
            "read": with_state(reader),
            "score": keras.Model(inputs, self._items(inputs["features"], inputs["recent"])),
        }

    def run(self, batch: Any, signature: str | None = None) -> Any:
        if signature == "read" and "state" not in batch:
            width = self.deployed["read"].input["state"].shape[-1]
            batch = batch | {"state": np.zeros((1, width), np.float32)}
        return super().run(batch, signature)

    def visit(self, items: Iterable[Any] = ()) -> Visit:
        """A visit to update click by click, which begins with `items`."""
        return self.preprocessor.visit(self.run, items)

    def surprises(self, inputs: Any) -> list[list[dict[str, Any]]]:
        """How unusual each click of each visit is: its `surprise` in nats, `rank` and `known`."""
        return self.preprocessor.surprises(self.run, inputs)

    def build_embedding(self, train: Training) -> Items:
        """The layer that reads and scores items."""
        from seqkit.templates.clickstream.layers import Items
        from seqkit.training.embeddings import cooccurrence_vectors

        config, catalogue, visits = self.config, self.preprocessor.catalogue, train.older
        layer = Items(
            len(catalogue),
            config.embedding_size,
            config.samples,
            sharpness=config.sharpness,
            bpr_max=config.score_regularization if config.loss == "bpr-max" else None,
        )
        layer.adapt(catalogue.counts)
        layer.bias.assign(np.zeros(len(catalogue)))
        sequences = np.split(visits.clicks, np.cumsum(visits.lengths))
        vectors = cooccurrence_vectors(sequences, len(catalogue), layer.size, config.seed)
        layer.embeddings.assign_add(vectors)
        return layer

    def build_encoder(self) -> keras.Layer:
        """Maps a sequence of clicks to a sequence. Steps may meet only in seqkit's layers."""
        from seqkit.layers import GRU

        return GRU(self.config.units, return_sequences=True)

    def build_optimizer(self) -> keras.optimizers.Optimizer:
        """A constant learning rate is the peak of a schedule that warms up and then decays."""
        import keras

        return keras.optimizers.Adam(self.config.learning_rate, beta_2=0.99, epsilon=1e-6)

    def build_network(self, train: Training) -> keras.Model:
        import keras
        from keras import layers, ops

        from seqkit.layers import Recurrent
        from seqkit.templates.clickstream.layers import MeanCell, Revisits, unit

        config, items = self.config, self.build_embedding(train)
        items.name = "items"
        recent = keras.Input((None, config.memory), dtype="int32", name="recent")
        click = items(recent[:, :, 0])
        repeats = ops.cast(ops.equal(recent, recent[:, :, :1]), click.dtype)
        # Given a rare item's vector, the encoder would learn its few visits by heart.
        common = int(np.sum(self.preprocessor.catalogue.counts >= _COMMON))
        shown = click * ops.cast(recent[:, :, :1] <= common, click.dtype) * (items.size**0.5 / 2)
        shown = _dropout(config.embedding_dropout)(shown)
        summary = self.build_encoder()(ops.concatenate([shown, repeats], axis=-1))
        if len(getattr(summary, "shape", ())) != 3:
            raise InputError(
                "build_encoder must give one output, with a vector for each click; got "
                f"{summary!r:.120}. Set return_sequences=True, and not return_state."
            )

        # The query begins as a mean of the visit's items, and the encoder learns what to add.
        gates = layers.Dense(3, "sigmoid", bias_initializer="ones")(summary)
        kept, added, latest = ops.split(gates, 3, axis=-1)
        terms = ops.concatenate([added * click, kept * ops.ones_like(click)], axis=-1)
        mean = Recurrent(MeanCell(items.size), return_sequences=True, name="mean")(terms)
        offset = layers.Dense(items.size, kernel_initializer="zeros")(summary) / items.size**0.5
        query = _dropout(config.dropout)(unit(mean + latest * click + offset))

        revisits = Revisits(common, config.memory)(summary, recent)
        features = layers.Concatenate(name="features")([query, revisits])
        return keras.Model(recent, items(features, recent), name="clickstream")

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[Recommending, Training, Visits]:
        config = self.config
        reader = config.reader
        visits = _learnable(reader.visits(*data))
        if preprocessor is None:
            preprocessor = Recommending(
                reader.for_files(), Catalogue.learn(visits, config.cutoff), config.memory
            )
        visits = _known(preprocessor.catalogue.encode(visits))
        if validation:
            train = Training(visits, visits)
            held_out = preprocessor.catalogue.encode(reader.visits(*validation))
        else:
            older, held_out = self._split(visits)
            train = Training(older, visits if config.refresh else older)
            if self._model is None:  # The epochs are validated on what they could have learned.
                learned = np.isin(held_out.clicks, older.clicks)
                held_out = replace(held_out, clicks=held_out.clicks * learned)
        if not (train.older.targets and held_out.clicks[held_out.steps > 0].any()):
            raise InputError(
                "Training and validation each need a visit with a second click on a known item, "
                f"and there are {visits.targets:,} such clicks to train on. Give more visits."
            )
        sizes = visits.targets, len(preprocessor.catalogue)
        self._size(lambda blank: blank.sized(*sizes), again=("epochs", "batch_size"))
        return preprocessor, train, held_out

    def train(
        self, train: Training, validation: Visits, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        import keras

        from seqkit.callbacks import Clipping
        from seqkit.layers.tied import given_loss
        from seqkit.templates.clickstream import polish
        from seqkit.training import TruncatedBPTT
        from seqkit.training.interruptible import Interruptible
        from seqkit.training.keep_best import KeepBest

        config, model = self.config, self.model
        targets = keras.Input((None,), dtype="int32")
        losses = self._items(model.get_layer("features").output, model.input, targets)
        trainer = TruncatedBPTT(keras.Model([model.input, targets], losses), config.window)
        trainer.compile(optimizer := self.build_optimizer(), given_loss)
        rate = float(keras.ops.convert_to_numpy(optimizer.learning_rate))

        def validate() -> dict[str, float]:
            scores = self.preprocessor.scores(self.run, validation)
            # MLflow allows no @ in a metric's name.
            return {name.replace("@", "_at_"): score for name, score in scores.items()}

        keep_best = KeepBest(validate, config.patience, config.averaging)
        history = self._passes(trainer, train.older, config.epochs, [keep_best, *callbacks])

        # Whether a correction helps is settled while some visits are still unseen.
        weights = {polish.smooth: config.smoothing, polish.follow_trend: config.trend}
        tried = [partial(correct, weight=weight) for correct, weight in weights.items() if weight]
        corrections = polish.helpful(tried, self._items, train.older, lambda: validate()["loss"])
        if train.whole is not train.older:
            if isinstance(optimizer.learning_rate, keras.Variable):
                optimizer.learning_rate = _REFRESH_RATE * rate
            kept = [each for each in callbacks if isinstance(each, Clipping | Interruptible)]
            _, newest = train.whole.split(max(_NEWEST, config.validation_share))
            self._passes(trainer, newest, config.refresh, kept)
        for correction in corrections:
            correction(self._items, train.whole)
        return history

    def plots(self, validation: Visits) -> dict[str, Figure]:
        """It shows no accuracy, since the closing passes have read these visits."""
        from seqkit.tracking.plots import reach

        catalogue, few = self.preprocessor.catalogue, _newest(validation, _CALIBRATED)
        visits = Visits(["", *catalogue.items], few.clicks, few.lengths).keeping(few.clicks > 0)
        records = self.preprocessor.describe(self.run, visits)
        numbers = [catalogue.number(item) for record in records for item in record["items"]]
        recommended = np.bincount(numbers, minlength=len(catalogue))
        return {"reach": reach(catalogue.counts[1:], recommended[1:])}

    def signatures(self) -> dict[str, Signature]:
        from seqkit.templates.clickstream.signatures import signatures

        return signatures(self.model, self.preprocessor.catalogue)

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        from seqkit.export import Gauge

        task = self.preprocessor
        visits = task.catalogue.encode(self.config.reader.visits(*validation or data))
        if not validation:
            _, visits = self._split(_known(_learnable(visits)))
        visits = task.scorable(_newest(visits.with_targets(), _SCORED))
        few = _newest(visits, _CALIBRATED)
        # End to end, they also show where the state goes in a long visit.
        lengths = np.r_[few.lengths, len(few.clicks)]
        few = Visits(["", *task.catalogue.items], np.tile(few.clicks, 2), lengths)
        few = few.keeping(few.clicks > 0)

        def exercise(run: Run) -> None:
            task.describe(run, few)
            task.surprises(run, few)

        # On a catalogue no larger than the cutoff, the recall is 1 whatever the file answers.
        metrics = [f"{name}@{task.catalogue.cutoff}" for name in ("recall", "mrr")]
        return Gauge(exercise, partial(task.scores, visits=visits), metrics, count=visits.targets)

    def _split(self, visits: Visits) -> tuple[Visits, Visits]:
        return visits.split(min(self.config.validation_share, _MOST_HELD_OUT / len(visits.clicks)))

    def _arguments(self, data: Any) -> tuple[Any, ...]:
        # A list of strings may be lines, which the reader tells from the names of files.
        return (data,) if isinstance(data, list) and data else super()._arguments(data)

    @property
    def _items(self) -> Items:
        return self.model.get_layer("items")

    def _passes(
        self, trainer: TruncatedBPTT, visits: Visits, epochs: int | None, callbacks: list[Any]
    ) -> dict[str, list[float]]:
        from seqkit.training.schedule import WarmThenDecay

        # One long visit, as a system's log is, would fill one lane and teach one beginning.
        visits = visits.cut(max(_LEAST_WINDOWS * self.config.window, visits.targets // _PARTS))
        windows, rows = visits.recent(self.preprocessor.memory)
        inputs, targets = [], []
        for start, stop in pairwise([0, *np.cumsum(visits.lengths).tolist()]):
            inputs.append(windows[rows[start] : rows[stop - 1]])
            targets.append(visits.clicks[start + 1 : stop])
        return trainer.fit(
            [inputs, targets],
            targets,
            batch_size=self.config.batch_size,
            epochs=epochs or 1,
            verbose=0,
            callbacks=[WarmThenDecay(), *callbacks],
        ).history


def _dropout(rate: float) -> keras.Layer:
    import keras

    # Without a seed of its own, it would draw from torch's global generator. `fit` seeds `random`.
    return keras.layers.Dropout(rate, seed=random.randint(1, 10**9))


def _newest(visits: Visits, clicks: int) -> Visits:
    return visits.split(clicks / len(visits.clicks))[1] if clicks < len(visits.clicks) else visits


def _known(visits: Visits) -> Visits:
    """Encoded visits without their clicks on unknown items."""
    if not (unknown := np.count_nonzero(visits.clicks == 0)):
        return visits
    warn(
        f"{unknown:,} of the {len(visits.clicks):,} clicks are on items that the first fit "
        "did not see, and are left out. To learn new items, train a new model."
    )
    return _learnable(visits.keeping(visits.clicks > 0))


def _learnable(visits: Visits) -> Visits:
    if not visits.targets:
        raise InputError(
            f"None of the {len(visits):,} visits has a second click, so there is nothing to learn. "
            "Give each visit as a list or a line of ids, or check the option session_column."
        )
    if short := np.count_nonzero(visits.lengths < 2):
        warn(f"{short:,} of the {len(visits):,} visits have no second click, and are left out.")
    return visits.with_targets()
