"""Measures gradient flow during a `fit`, and sends it to the logs and to MLflow."""

import math
import sys
from numbers import Real
from typing import TYPE_CHECKING, Any

import keras
from keras import tree

from seqkit import tracking
from seqkit.callbacks.gradient_flow.probe import Probe
from seqkit.callbacks.gradient_flow.report import FlowReport
from seqkit.cells.base import positive_integer
from seqkit.errors import InputError, SeqkitError
from seqkit.training import TruncatedBPTT

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class GradientFlow(keras.callbacks.Callback):
    """Shows how far back in time gradients reach in each seqkit recurrent layer of a model.

    Before training and after each epoch, it measures the gradient's norm against distance, the
    recurrent matrix's largest singular value, and how open the gates are. Training is unchanged.

    >>> flow = GradientFlow(x[:32])
    >>> model.fit(x, y, callbacks=[flow])
    >>> flow.report.horizon
    >>> print(GradientFlow(x[:32]).measure(model))      # once, without training

    Args:
        sample: One batch of the model's inputs. Templates and `TruncatedBPTT` supply their own.
        every: The epochs between measurements. The last epoch is always measured.
        floor, ceiling: A gradient starts with norm 1. Below `floor` it has vanished, and above
            `ceiling` it has exploded.
        verbose: Whether to write to standard error when a layer first explodes, and at the end.

    Attributes:
        reports: The measurements of the latest `fit`, in order. If another callback changes the
            weights when training ends, one more describes those.
    """

    def __init__(
        self,
        sample: Any = None,
        *,
        every: int = 1,
        floor: float = 1e-3,
        ceiling: float = 1e3,
        verbose: bool = True,
    ) -> None:
        super().__init__()
        are_numbers = isinstance(floor, Real) and isinstance(ceiling, Real)
        if not (are_numbers and 0 < floor < 1 < ceiling < math.inf):
            raise InputError(
                f"floor must be between 0 and 1 and ceiling above 1, not {floor!r} and {ceiling!r}."
            )
        for part in [] if sample is None else tree.flatten(sample) or [sample]:
            if not len(getattr(part, "shape", ())):
                raise InputError(
                    "sample must be one batch of the model's inputs, as arrays, but holds a "
                    f"{type(part).__name__}. With a template, leave it out: GradientFlow()."
                )
        self.sample, self.every = sample, positive_integer("every", every)
        self.floor, self.ceiling, self.verbose = floor, ceiling, verbose
        self.reports: list[FlowReport] = []
        self._probe: Probe | None = None
        self._own_run: tracking.Run | None = None

    @property
    def report(self) -> FlowReport:
        """The latest measurement of the latest `fit`."""
        if not self.reports:
            raise SeqkitError("GradientFlow has no report yet. Pass it to fit, or call measure.")
        return self.reports[-1]

    def measure(self, model: keras.Model) -> FlowReport:
        """Measures a model as it stands. Nothing is logged or kept in `reports`."""
        return self._measure(model, self._sample_for(model), None)

    def plot(self) -> "Figure":
        """The plot of `report`, with the gradients of some earlier epochs."""
        return self.report.plot(self.reports[:-1])

    def on_train_begin(self, logs: Any = None) -> None:
        self._leave_own_run()  # An interrupted fit leaves one.
        self._inputs = self._sample_for(self.model)
        self.reports = []
        self._epoch: int | None = None
        self._run: tracking.Run | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._epoch is not None:
            return
        # Only now has every other callback opened its run, or restored its weights.
        self._epoch, self._run = epoch, tracking.current(self.params)
        if self._run is None and tracking.is_enabled() and tracking.user_has_run():
            self._run = self._own_run = tracking.Run(fit=self.params)
        if self._run:
            # Whoever owns the run may close it before `on_train_end`, or after an error.
            self._run.before_close(self._log_plot)
        # On TensorFlow, a model without an Input has no weights until its first batch.
        if _unwrap(self.model)[0].built:
            self._log(self._record())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1
        is_last = self.model.stop_training or self._epoch == self.params["epochs"]
        if self._epoch % self.every == 0 or is_last:
            self._log(self._record())
            logs.update(self.report.logs())

    def on_train_end(self, logs: Any = None) -> None:
        if self._epoch is None:
            return
        if not self.reports or self.report.epoch != self._epoch:
            self._log(self._record())
        else:
            # Early stopping may have restored other weights. As text, NaN equals NaN.
            final = self._measure(self.model, self._inputs, None)
            if repr(final.metrics()) != repr(self.report.metrics()):
                self.reports.append(final)
        self._log_plot()
        self._leave_own_run()
        if self.verbose:
            print(self.report, file=sys.stderr)

    def _sample_for(self, model: keras.Model) -> Any:
        if not isinstance(model, keras.Model):
            raise InputError(f"model must be a keras.Model, such as task.model, not {model!r}.")
        if self.sample is not None:
            return self.sample
        if not hasattr(model, "sample_inputs"):
            raise InputError(
                f"GradientFlow needs one batch of inputs for {model.name!r}, as in "
                "GradientFlow(x[:32]). Only templates and TruncatedBPTT supply their own, in fit."
            )
        return model.sample_inputs()

    def _measure(self, model: keras.Model, sample: Any, epoch: int | None) -> FlowReport:
        model, window = _unwrap(model)
        if not model.built:
            raise InputError(f"Build, call or train {model.name!r} before measuring it.")
        if self._probe is None or self._probe.model is not model:
            self._probe = Probe(model)
        layers = self._probe.measure(sample, self.floor, self.ceiling)
        return FlowReport(layers, self.floor, self.ceiling, window, epoch)

    def _record(self) -> FlowReport:
        report = self._measure(self.model, self._inputs, self._epoch)
        for name, layer in report.layers.items():
            before = (past.layers[name].verdict for past in self.reports if name in past.layers)
            if self.verbose and layer.verdict == "explodes" and "explodes" not in before:
                print(f"In {name} at epoch {report.epoch}, {layer.finding()}", file=sys.stderr)
        self.reports.append(report)
        return report

    def _log(self, report: FlowReport) -> None:
        if self._run:
            self._run.log_metrics(report.metrics(), report.epoch or 0)

    def _log_plot(self) -> None:
        """Logs the plot and the words, and is then done with the run."""
        run, self._run = self._run, None
        if run and self.reports:
            run.log_figure(self.plot(), "gradient_flow.png")
            run.set_tags({"gradient_flow": self.report.summary()})

    def _leave_own_run(self) -> None:
        run, self._own_run = self._own_run, None
        if run:
            run.close()


def _unwrap(model: keras.Model) -> tuple[keras.Model, int | None]:
    """The model that holds the layers, and the window that it is trained in."""
    return (model.model, model.window) if isinstance(model, TruncatedBPTT) else (model, None)
