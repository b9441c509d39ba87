"""Each kind of record as MLflow calls. Only the sender's process imports this.

Every attempt starts from a part's first record, and leaves out what the run already holds. So
nothing is doubled, even if a reply was lost or the last sender was killed.
"""

import itertools
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import (
    Dataset,
    DatasetInput,
    InputTag,
    LoggedModelOutput,
    Metric,
    Param,
    RunTag,
)
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from seqkit.tracking import plots
from seqkit.tracking.destination import without_secrets
from seqkit.tracking.outbox import Outbox, Record

EXPERIMENT, KEY_TAG, _PART_TAG = "seqkit", "seqkit.key", "seqkit.part"
_METRICS_AT_ONCE, _OTHERS_AT_ONCE = 1000, 100
_PARAM_TYPES = {"bool": "boolean", "int": "long", "float": "double", "str": "string"}


def connect() -> Any:
    return mlflow.MlflowClient()


def signature(params: Sequence[Any]) -> Any:
    """It has no inputs, since a schema would allow only one of the forms that a task reads."""
    specs = [ParamSpec(name, _PARAM_TYPES[kind], default) for name, kind, default in params]
    return ModelSignature(params=ParamSchema(specs)) if specs else None


class Upload:
    """One attempt to send the part in `folder`. It has a method `_KIND` for each kind of record."""

    def __init__(self, client: Any, outbox: Outbox, folder: Path) -> None:
        self.client, self.outbox, self.folder = client, outbox, folder
        self.destination: Any = outbox.destination()
        self.run: Any = None
        self.start: Record = {}
        self.end: Record = {"status": "KILLED"}
        self.refused: list[str] = []
        self._held: dict[str, list[Any]] = {}
        self._seen: set[tuple[str, int, int | None]] = set()
        self._non_finite: set[tuple[str, int]] = set()
        self._curves: dict[str, dict[int, float]] = defaultdict(dict)
        self._summarized, self._latest, self._last_epoch = True, 0, 0

    @property
    def run_id(self) -> str:
        return self.run.info.run_id

    def send(self, records: Sequence[Record]) -> None:
        if records and not self._latest:
            self._open(records[0])
        self._latest = records[-1]["time"] if records else self._latest
        for kind, group in itertools.groupby(records if self.run else (), lambda r: r["kind"]):
            if kind == "metrics":
                self._log_metrics(list(group))
            elif kind != "start":
                for record in group:
                    getattr(self, f"_{kind}")(record)

    def finish(self) -> None:
        """Ends a training's run: as killed, if its process did not say how."""
        if self.run:
            self._summary({})
            if self.start and self.run_id != self.destination.joined:
                self.client.set_terminated(self.run_id, self.end["status"], self._latest)
        self.outbox.note(failure=None, **{self.folder.name: self.refused} if self.refused else {})

    def _open(self, first: Record) -> None:
        """Finds the run. Only a training makes one."""
        self.start = first if first["kind"] == "start" else {}
        self.run = self._joined() or self._tagged() or (self._created() if self.start else None)
        if self.run is None:
            self.refused.append("The model's run is not in the store.")
            return
        self.outbox.note(run_id=self.run_id, failure=None)
        if self.start and self.run_id == self.destination.joined:
            self.client.set_tag(self.run_id, KEY_TAG, self.outbox.key)
        elif self.start and self.run.info.status != "RUNNING":
            self.client.update_run(self.run_id, "RUNNING")

    def _joined(self) -> Any:
        if not (wanted := self.destination.joined):
            return None
        try:
            run = self.client.get_run(wanted)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        else:
            if run.info.lifecycle_stage == "active":
                return run
        self.refused.append(f"The store has no run {wanted}, so the records went to another.")
        return None

    def _tagged(self) -> Any:
        if self.start and not self.start["resumed"]:
            experiments = [self._experiment()]
        else:  # It may have begun on another machine, in any experiment.
            experiments = [found.experiment_id for found in self.client.search_experiments()]
        query = f"tags.`{KEY_TAG}` = '{self.outbox.key}'"
        return next(iter(self.client.search_runs(experiments, query, max_results=1)), None)

    def _created(self) -> Any:
        tags = {KEY_TAG: self.outbox.key, **self.start["tags"]}
        return self.client.create_run(
            self._experiment(), self.start["time"], tags, self.start["name"]
        )

    def _experiment(self) -> str:
        if self.destination.experiment_id:
            return self.destination.experiment_id
        name = self.destination.experiment_name or EXPERIMENT
        found = self.client.get_experiment_by_name(name)
        return found.experiment_id if found else self.client.create_experiment(name)

    def _params(self, record: Record) -> None:
        held, params = self.run.data.params, record["params"]
        new = {name: value for name, value in params.items() if name not in held}
        self._batches("params", [Param(*item) for item in new.items()], _OTHERS_AT_ONCE)
        held.update(new)
        if changed := {name: value for name, value in params.items() if held[name] != value}:
            self._tags({"tags": {f"changed.{name}": value for name, value in changed.items()}})
            if not self.start.get("resumed"):
                self.refused.append(
                    f"The run has other values of {', '.join(changed)}, so the new ones are in "
                    "the tags changed.*. Open a run for each training."
                )

    def _tags(self, record: Record) -> None:
        self._batches("tags", [RunTag(*item) for item in record["tags"].items()], _OTHERS_AT_ONCE)

    def _data(self, record: Record) -> None:
        dataset = Dataset("training", record["fingerprint"], "code", '{"tags": {}}')
        context = InputTag("mlflow.data.context", "training")
        self.client.log_inputs(self.run_id, [DatasetInput(dataset, [context])])

    def _log_metrics(self, records: Sequence[Record]) -> None:
        metrics = (metric for record in records for metric in self._metrics_of(record))
        self._batches("metrics", list(filter(self._is_new, metrics)), _METRICS_AT_ONCE)

    def _metrics_of(self, record: Record) -> Iterator[Any]:
        step, time, broken = record["step"], record["time"], False
        for given, value in record["metrics"].items():
            name = re.sub(r"[^/\w.\- ]", "_", given.replace("@", "_at_"))
            earlier = self._earlier(name)
            if not math.isfinite(value):  # A SQL store would turn an infinity into 1.8e308.
                value, broken = math.nan, True
                self._non_finite.add((name, step))
            if record.get("is_epoch"):
                if name not in self._curves:
                    self._curves[name] = {metric.step: metric.value for metric in earlier}
                self._curves[name].setdefault(step, value)
                self._summarized, self._last_epoch = False, time
            yield Metric(name, value, time, step)
        if broken:
            yield Metric("non_finite", len(self._non_finite), time, step)

    def _earlier(self, name: str) -> list[Any]:
        """A metric's values from before this part, if it resumes a training."""
        if name not in self._held:
            is_held = name in self.run.data.metrics
            held = self.client.get_metric_history(self.run_id, name) if is_held else []
            self._seen |= {(name, metric.step, metric.timestamp) for metric in held}
            began = self.start["time"] if self.start.get("resumed") else 0
            earlier = self._held[name] = [metric for metric in held if metric.timestamp < began]
            self._seen |= {(name, metric.step, None) for metric in earlier}
            self._non_finite |= {(name, m.step) for m in earlier if math.isnan(m.value)}
        return self._held[name]

    def _is_new(self, metric: Any) -> bool:
        self._earlier(metric.key)
        return self._seen.isdisjoint((metric.key, metric.step, t) for t in (None, metric.timestamp))

    def _summary(self, record: Record) -> None:
        """The best epoch and the curves. Made here, they cover killed and resumed trainings."""
        if self._summarized:
            return
        curves = self._curves
        losses = curves.get("val_loss", {})
        scored = [epoch for epoch in sorted(losses) if not math.isnan(losses[epoch])]
        if (best := min(scored, key=losses.__getitem__, default=None)) is not None:
            scores = {"best_epoch": float(best)} | {
                f"best_{name}": curve[best]
                for name, curve in curves.items()
                if name.startswith("val_") and not math.isnan(curve.get(best, math.nan))
            }
            self._log_metrics([{"metrics": scores, "step": max(losses), "time": self._last_epoch}])
        with tempfile.TemporaryDirectory() as scratch:
            plots.curves(curves, best).savefig(file := Path(scratch, "curves.png"))
            self.client.log_artifact(self.run_id, str(file))
        self._summarized = True

    def _artifact(self, record: Record) -> None:
        if self._has(file := self.folder / record["file"]):
            self.client.log_artifact(self.run_id, str(file))

    def _model(self, record: Record) -> None:
        # `log_model` would make another model at each attempt, and log some metrics again.
        if not self._has(data := self.folder / record["file"]):
            return
        client, experiment = self.client, self.run.info.experiment_id
        tags = {_PART_TAG: f"{self.outbox.key}/{self.folder.name}/{data.parent.name}"}
        found = client.search_logged_models(
            [experiment], f"tags.`{_PART_TAG}` = '{tags[_PART_TAG]}'"
        )
        model = next(iter(found), None) or client.create_logged_model(
            experiment, "model", self.run_id, tags, self.run.data.params
        )
        if model.status != "READY":
            with tempfile.TemporaryDirectory() as scratch:
                self._package(record, model, folder := f"{scratch}/model")
                client.log_model_artifacts(model.model_id, folder)
            outputs = self.run.outputs.model_outputs if self.run.outputs else []
            if all(output.model_id != model.model_id for output in outputs):
                client.log_outputs(self.run_id, [LoggedModelOutput(model.model_id, 0)])
            client.finalize_logged_model(model.model_id, "READY")
        self.outbox.note(model_uri=f"models:/{model.model_id}")

    def _package(self, record: Record, model: Any, folder: str) -> None:
        mlflow.pyfunc.save_model(
            folder,
            loader_module=record["loader"],
            data_path=str(self.folder / record["file"]),
            pip_requirements=record["requirements"],
            signature=signature(record["params"]),
            mlflow_model=Model(model.artifact_location, self.run_id, model_id=model.model_id),
        )

    def _end(self, record: Record) -> None:
        self.end = record

    def _has(self, path: Path) -> bool:
        if not path.exists():
            self.refused.append(f"{path} was deleted before it was sent.")
        return path.exists()

    def _batches(self, kind: str, items: list[Any], size: int) -> None:
        for start in range(0, len(items), size):
            self._batch(kind, items[start : start + size])

    def _batch(self, kind: str, items: list[Any]) -> None:
        """What the store will never take, such as too long a name, is left out alone."""
        try:
            self.client.log_batch(self.run_id, **{kind: items}, synchronous=True)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            if self.client.get_run(self.run_id).info.lifecycle_stage != "active":
                raise  # The next attempt makes a new run.
            if len(items) == 1:
                message = without_secrets(error.message)[:300]
                self.refused += [] if message in self.refused else [message]
                return
            self._batches(kind, items, math.ceil(len(items) / 2))
