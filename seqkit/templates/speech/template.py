"""Recognizes spoken commands, in clips and in streams, with one causal network."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqkit.data.audio.clips import Clip, ClipReader
from seqkit.data.audio.detector import Detector
from seqkit.data.audio.spotting import CommandSpotting
from seqkit.data.labels import Label
from seqkit.data.metrics import classification_metrics, confusion_matrix, cross_entropy
from seqkit.errors import InputError
from seqkit.templates.base import Sample, Template
from seqkit.templates.speech import corpus
from seqkit.templates.speech.config import SpeechCommandsConfig
from seqkit.templates.speech.sample import synthetic_commands

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Signature
    from seqkit.layers import LogMel

# By default, training takes this many scenes, times the number of clips to this power.
_SCENES, _GROWTH = 5_110, 0.6


class SpeechCommands(Template):
    """Tells spoken commands from each other, from other words and from noise.

    `model` maps samples `(batch, samples)` to logits `(batch, steps, classes)`. It is trained on
    endless noisy streams, to fire once near the end of each word.

    >>> task = SpeechCommands(words="yes,no").fit("speech_commands/")
    >>> task.predict(["clip.wav"]), task.detect("kitchen.flac")
    """

    task = "speech-commands"
    Config = SpeechCommandsConfig
    config: SpeechCommandsConfig

    @classmethod
    def sample(cls) -> Sample:
        return synthetic_commands()

    @cached_property
    def deployed(self) -> keras.Model:
        """`model` with its state as an input and an output."""
        from seqkit.templates.speech.layers import streamed

        return streamed(self.model, self.preprocessor.state_width)

    @property
    def labels(self) -> list[Label]:
        """The commands, silence and unknown, sorted."""
        return self.preprocessor.labels

    def probabilities(self, inputs: Any) -> np.ndarray:
        """An array `(inputs, classes)`, with the columns in the order of `labels`."""
        return self.preprocessor.probabilities(self.run, inputs)

    def detect(self, recording: Any, threshold: float | None = None) -> list[dict[str, Any]]:
        """The `time`, `label` and `probability` of each command in a file or `(samples, rate)`."""
        return self.preprocessor.detect(self.run, recording, threshold)

    def detector(self, rate: int, threshold: float | None = None) -> Detector:
        """A new stream, to `feed` with live chunks of `rate` samples a second."""
        return self.preprocessor.detector(self.run, rate, threshold)

    def confusion(self, *data: Any) -> np.ndarray:
        """Counts of clips, with true `labels` down and predicted ones across."""
        return self.preprocessor.confusion(self.run, *data)

    def plot_confusion(self, *data: Any) -> Figure:
        """`confusion` as a Matplotlib figure."""
        return self.preprocessor.plot_confusion(self.run, *data)

    def build_log_mel(self) -> LogMel:
        """The layer from samples to features."""
        from seqkit.layers import LogMel

        return LogMel(self.config.sample_rate, self.config.bands)

    def build_front(self) -> keras.Layer:
        """Maps `(batch, frames, bands)` to `(batch, steps, features)`, with no padding in time."""
        import keras
        from keras import layers

        filters = self.config.filters
        features = keras.Input((None, self._log_mel.bands))
        x = layers.Reshape((-1, features.shape[2], 1))(layers.Rescaling(0.25, 3.0)(features))
        for shape in ((2 * filters // 3, (5, 4), 2), (filters, 3, 2), (filters, 3, 1)):
            x = layers.Conv2D(*shape, use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.95)(x))
        return keras.Model(features, layers.Reshape((-1, x.shape[2] * filters))(x), name="front")

    def build_encoder(self) -> keras.Layer:
        """Maps the steps to a sequence. They may meet only in seqkit's recurrent layers."""
        from seqkit.layers import GRU

        return GRU(self.config.units, return_sequences=True)

    def build_head(self) -> keras.Layer:
        """Maps each step to the logits of `labels`."""
        import keras

        return keras.layers.Dense(len(self.labels))

    def build_optimizer(self) -> keras.optimizers.Optimizer:
        """A constant learning rate is the peak of a schedule that warms up and then decays."""
        import keras

        config = self.config
        optimizer = keras.optimizers.AdamW(config.learning_rate, config.weight_decay, beta_2=0.99)
        optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
        return optimizer

    def build_network(self, train: list[Clip]) -> keras.Model:
        """Maps log-mel features `(batch, frames, bands)` to logits `(batch, steps, classes)`."""
        import keras

        rate, seed = self.config.dropout, self.config.seed
        features = keras.Input((None, self._log_mel.bands))
        x = keras.layers.Dropout(rate, seed=seed)(self.build_front()(features))
        x = keras.layers.Dropout(rate, seed=seed + 1)(self.build_encoder()(x))
        return keras.Model(features, self.build_head()(x), name="network")

    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[CommandSpotting, list[Clip], list[Clip]]:
        config, reader = self.config, ClipReader.of(self.config)
        train = reader.read(data, "training")
        spotting = preprocessor or corpus.spotting_for(train, config)
        if np.isin(spotting.classes(train), (spotting.silence, spotting.unknown)).all():
            raise InputError("There are no clips of commands. Add a folder of clips for each one.")
        corpus.require_every_command(train, spotting)
        train = corpus.usable(train, spotting)
        if held_out := corpus.listed(data, validation, spotting, reader):
            corpus.report_overlap(train, held_out)
            return spotting, train, held_out
        return spotting, *corpus.split(train, spotting, config.validation_share, config.seed)

    def assemble(self, network: keras.Model, train: list[Clip]) -> keras.Model:
        import keras

        samples = keras.Input((None,))
        return keras.Model(samples, network(self._log_mel(samples)), name="speech_commands")

    def train(
        self, train: list[Clip], validation: list[Clip], callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        from seqkit.templates.speech import streaming
        from seqkit.templates.speech.layers import KeepLate, Lanes, firing_loss
        from seqkit.templates.speech.scenes import Scenes
        from seqkit.templates.speech.studio import Material
        from seqkit.training.dataset import fit_batches
        from seqkit.training.schedule import WarmThenDecay

        config, (log_mel, network) = self.config, self.model.layers[1:]
        geometry, spotting = streaming.measured(self.model, self.preprocessor)
        self._preprocessor = spotting
        streaming.require_streaming(spotting, self.run)
        material = Material.record(train, spotting, log_mel, config)
        scenes = Scenes(material, geometry, spotting, config)
        wanted = _SCENES * len(train) ** _GROWTH / (len(scenes) * config.batch_size)
        epochs = config.epochs or max(1, round(wanted))

        true = spotting.classes(validation)
        clips = [clip.audio.samples(spotting.rate) for clip in validation]

        def validate() -> dict[str, float]:
            probabilities = spotting.classify(self.run, clips, len(clips))
            scores = classification_metrics(true, probabilities.argmax(axis=1))
            return {"loss": cross_entropy(true, probabilities), **scores}

        lanes = Lanes(network, config.batch_size, spotting.state_width)
        lanes.compile(self.build_optimizer(), firing_loss(spotting.silence))
        keep_best = KeepLate(validate, config.patience, config.averaging)
        return fit_batches(lanes, scenes, epochs, [WarmThenDecay(), keep_best, *callbacks])

    def plots(self, validation: list[Clip]) -> dict[str, Figure]:
        from seqkit.data.confusion import draw

        spotting = self.preprocessor
        clips = (clip.audio.samples(spotting.rate) for clip in validation)
        predicted = spotting.classify(self.run, clips, len(validation)).argmax(axis=1)
        counts = confusion_matrix(spotting.classes(validation), predicted, len(self.labels))
        return {"confusion": draw(counts, self.labels)}

    def signatures(self) -> dict[str, Signature]:
        from seqkit.templates.speech.signatures import signatures

        return signatures(self.model, self.preprocessor)

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        from seqkit.templates.speech.gauge import gauge

        spotting = self.preprocessor
        clips = corpus.listed(data, validation, spotting, ClipReader.of(self.config))
        return gauge(spotting, clips or self.prepare(data, (), spotting)[2])

    @cached_property
    def _log_mel(self) -> LogMel:
        from seqkit.layers import LogMel

        layer = self.build_log_mel()
        if type(layer).call is not LogMel.call:
            raise InputError(
                "build_log_mel must return a LogMel whose call is unchanged, since training mixes "
                "its energies. Change the features in build_front."
            )
        if layer.sample_rate != self.config.sample_rate:
            raise InputError(
                f"build_log_mel must return a layer for {self.config.sample_rate} Hz; got one for "
                f"{layer.sample_rate}. Set the option sample_rate."
            )
        return layer
