"""The `Template` base: what every task shares. Keras is imported only once data has been read."""

from __future__ import annotations

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from seqkit import tracking
from seqkit.data import Preprocessor, Run
from seqkit.errors import InputError, SeqkitError
from seqkit.options import suggest
from seqkit.templates import storage
from seqkit.templates.config import Config as BaseConfig
from seqkit.templates.fitting import Fitting
from seqkit.templates.run_folder import RunFolder
from seqkit.templates.source import Source

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

    from seqkit.export import Gauge, Report, Signature

tasks: dict[str, type[Template]] = {}
"""The template of each task name. A class that sets a new `task` is added."""


@dataclasses.dataclass(frozen=True)
class Sample:
    """A small synthetic data set: arguments for `fit`, `evaluate` and `predict`, and options."""

    train: tuple[Any, ...]
    test: tuple[Any, ...]
    inputs: list[Any]
    options: dict[str, Any]


class Template(ABC):
    """A task from raw data to answers: a `preprocessor` and an ordinary Keras `model`.

    A new task sets `task` and `Config`, and implements `prepare`, `build_network`, `train` and
    `sample`. The `build_*` hooks return objects, so an override need not call its parent.

    Args:
        **options: Fields of the template's `Config`.
    """

    task: ClassVar[str]
    Config: ClassVar[type[BaseConfig]] = BaseConfig
    #: Modules that define the task's own Keras layers, imported before a saved model is loaded.
    layer_modules: ClassVar[tuple[str, ...]] = ()
    #: Why the task's own `signatures` carry no state, as the end of a sentence.
    not_streaming: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        if "task" in vars(cls):
            tasks.setdefault(cls.task, cls)

    def __init__(self, **options: Any) -> None:
        self.config: Any = self.Config.create(options)
        self.history: dict[str, list[float]] = {}
        self.tracked: tracking.Run | None = None
        self._tracked_key: str | None = None
        self._preprocessor: Preprocessor | None = None
        self._model: keras.Model | None = None
        self._chosen: dict[str, Any] = {}
        self._source: Source | None = None
        # For resuming: what the last `fit` with a folder was given, and where a broken one began.
        self._run: dict[str, Any] | None = None
        self._unfinished: Any = None

    @property
    def preprocessor(self) -> Any:
        """The vocabulary, labels and readers, learned by the first `fit`."""
        return self._fitted(self._preprocessor)

    @property
    def model(self) -> keras.Model:
        """The network, built by the first `fit`."""
        return self._fitted(self._model)

    @property
    def deployed(self) -> Any:
        """What answers: `model`, a model around it, or several by name."""
        return self.model

    @abstractmethod
    def prepare(
        self, data: tuple[Any, ...], validation: tuple[Any, ...], preprocessor: Any
    ) -> tuple[Preprocessor, Any, Any]:
        """Reads and checks the data; returns a preprocessor, training and validation examples.

        `validation` is empty if some is to be held out, and `preprocessor` None if it is to be
        learned.
        """

    @abstractmethod
    def build_network(self, train: Any) -> keras.Model:
        """The untrained network for `self.preprocessor`, sized for the training examples."""

    def assemble(self, network: keras.Model, train: Any) -> keras.Model:
        """`model`: the network with whatever the task puts around it."""
        return network

    @abstractmethod
    def train(
        self, train: Any, validation: Any, callbacks: list[keras.callbacks.Callback]
    ) -> dict[str, list[float]]:
        """Trains `self.model` on what `prepare` returned; returns each epoch's scores.

        Give `callbacks` to Keras's `fit`. They also keep the checkpoints, and resume from them.
        """

    @classmethod
    @abstractmethod
    def sample(cls) -> Sample:
        """Synthetic data on which the task trains in seconds."""

    def build_optimizer(self) -> keras.optimizers.Optimizer:
        """The optimizer for one `fit`."""
        import keras

        return keras.optimizers.Adam(self.config.learning_rate)

    def build_clipping(self) -> keras.callbacks.Callback | None:
        """The clipping callback for one `fit`, if any. One among the callbacks replaces it."""
        from seqkit.callbacks.clipping import ClipByNorm

        return None if self.config.clip_norm is None else ClipByNorm(self.config.clip_norm)

    def build_callbacks(self) -> list[keras.callbacks.Callback]:
        """Callbacks for one `fit`, beside clipping, early stopping, progress and tracking."""
        return []

    def plots(self, validation: Any) -> dict[str, Figure]:
        """A tracked run's figures by name, given the validation examples from `prepare`."""
        return {}

    def fit(
        self,
        *data: Any,
        validation: Any = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        out: str | os.PathLike | None = None,
        resume: bool = False,
        checkpoint_seconds: float | None = None,
    ) -> Self:
        """Trains on `data`. A trained or loaded template trains on, and keeps its vocabulary.

        After Ctrl-C the template holds the best model so far.

        Args:
            *data: Files, folders or Python values, as the task describes.
            validation: The same, with several arguments as a tuple. By default it is held out.
            callbacks: Further Keras callbacks.
            out: A folder to keep checkpoints in, and to save the model in at the end.
            resume: Whether to continue the run in `out`, if it has one.
            checkpoint_seconds: The time between checkpoints. By default 30, or more for a model
                that is slow to write.
        """
        if not data:
            raise InputError('fit needs training data, as in fit("train.csv").')
        if out is None and (resume or checkpoint_seconds is not None):
            raise InputError('Checkpoints need a folder, as in fit("train.csv", out="model").')
        folder = None if out is None else RunFolder(out, resume, checkpoint_seconds)
        Fitting(self, data, self._arguments(validation), callbacks, folder).run()
        return self

    def run(self, batch: Any, signature: str | None = None) -> Any:
        """The outputs for one padded batch of what is `deployed`, or of its model `signature`."""
        return (self.deployed[signature] if signature else self.deployed).predict_on_batch(batch)

    def predict(self, inputs: Any, **options: Any) -> list[Any]:
        """The answers for raw inputs. `options` are those of the preprocessor's `Options`."""
        return self.preprocessor.predict(self.run, inputs, **options)

    def describe(self, inputs: Any, **options: Any) -> list[dict[str, Any]]:
        """Like `predict`, as JSON-ready records that also hold the input and the scores."""
        return self.preprocessor.describe(self.run, inputs, **options)

    def evaluate(self, *data: Any, **options: Any) -> dict[str, float]:
        """The task's metrics on `data`, which takes the same forms as in `fit`."""
        return self.preprocessor.evaluate(self.run, *data, **options)

    def save(self, path: str | os.PathLike) -> None:
        """Writes a folder for `seqkit.load`. Replaces a saved model, and nothing else."""
        manifest = {
            "task": self.task,
            "class": type(self).__qualname__,
            "needs_class": self._needs_class(),
            "options": dataclasses.asdict(self.config),
            "chosen": self._chosen,
            "history": self.history,
            "tracked": self._tracked_key,
            "source": self._source and self._source.to_dict(),
            "run": self._run,
            "preprocessor": self.preprocessor.to_dict(),
        }
        storage.write(path, manifest, self.model)

    def signatures(self) -> dict[str, Signature] | None:
        """An exported file's entry points, which take raw input. None exports `deployed`."""
        return None

    def gauge(self, data: tuple[Any, ...], validation: tuple[Any, ...]) -> Gauge:
        """What an export calibrates and is scored on: `validation`, or what `fit` holds out."""
        from seqkit.export import Gauge

        def score(run: Run) -> dict[str, float]:
            return self.preprocessor.evaluate(run, *validation or data)

        return Gauge(score, score)

    def export(
        self,
        path: str | os.PathLike,
        quantize: str = "none",
        *,
        data: Any = None,
        target: str = "phone",
        max_loss: float | None = None,
    ) -> Report:
        """Writes a checked TFLite file, which takes raw input. Print the result for its figures.

        Args:
            quantize: "none" for float32, "dynamic" for 8-bit weights, or "int8" for integer
                activations too.
            data: Labelled data to calibrate and score on, as `fit` takes `validation`. By default
                it is what the last `fit` validated on, if that can still be read.
            target: "phone", or "micro" for a file with only a step, which tflite-micro runs.
            max_loss: Replaces the task's limit on what its metric may lose.
        """
        from seqkit.templates import exporting

        given = self._arguments(data)
        source = Source((), given) if given else self._source
        return exporting.export(self, path, quantize, target, source, max_loss)

    def _arguments(self, data: Any) -> tuple[Any, ...]:
        """`validation` as positional arguments: a tuple is several, and so is a list of paths."""
        if isinstance(data, list) and all(isinstance(item, str | os.PathLike) for item in data):
            return tuple(data)
        return () if data is None else data if isinstance(data, tuple) else (data,)

    def _size(self, sized: Callable[[Any], Any], again: Sequence[str]) -> None:
        """Lets `sized` fill in the options that are None, and choose those in `again` anew.

        Those suit the data of one `fit`, where the others are part of the network.
        """
        mine = [name for name, value in self._chosen.items() if getattr(self.config, name) == value]
        blank = dataclasses.replace(self.config, **dict.fromkeys(mine))
        self.config = sized(blank)
        self._chosen = {n: getattr(self.config, n) for n in again if getattr(blank, n) is None}

    def _needs_class(self) -> bool:
        """Whether the task's own template would answer differently with this one's network."""
        mine, stock = type(self), tasks[self.task]
        used = ("run", "predict", "describe", "evaluate", "signatures", "Config")
        return any(getattr(mine, name) is not getattr(stock, name) for name in used)

    def _fitted(self, part: Any) -> Any:
        if part is None:
            raise SeqkitError(f"This {type(self).__name__} is not trained. Call fit first.")
        return part


def require_plain(hook: str, found: Any, kind: type) -> Any:
    """Refuses a subclass where only data is saved, since its code would be lost."""
    if type(found) is not kind:
        raise InputError(
            f"{hook} must return a {kind.__name__} itself, since a saved model holds only its "
            f"pieces; got a {type(found).__name__}. Change the text before it is given instead."
        )
    return found


def find(task: str) -> type[Template]:
    """The template for a task's name."""
    if task not in tasks:
        raise InputError(f"There is no task {task!r}. {suggest(task, tasks)}")
    return tasks[task]


def load(path: str | os.PathLike) -> Template:
    """Loads a saved template on the current backend, whichever one trained it.

    A subclass comes back as itself if it has been imported. One that only changes how the
    network is built or trained also loads without, as its task's own template.
    """
    manifest = storage.read_manifest(path)
    saved = (manifest["task"], manifest["class"])
    imported = [
        cls
        for cls in storage.subclasses(Template)
        if (getattr(cls, "task", None), cls.__qualname__) == saved
    ]
    if not imported and (manifest["needs_class"] or manifest["task"] not in tasks):
        raise InputError(
            f"{path} was saved by the class {manifest['class']}. Import or define it, then load."
        )
    template = (imported[-1] if imported else tasks[manifest["task"]])(**manifest["options"])
    storage.restore(template, path)
    return template
