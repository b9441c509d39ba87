"""Each kind of record as MLflow calls. Only the sender's process imports this."""

import os
from pathlib import Path
from typing import Any

import mlflow

EXPERIMENT = "seqkit"


class Store:
    """Has a method for each kind of record, and notes what MLflow assigns in `result`."""

    def __init__(self, folder: Path, result: dict[str, Any]) -> None:
        self.folder, self.result = folder, result
        self.joined = os.environ.get("MLFLOW_RUN_ID") or None

    def start(self, name: str | None, source: str) -> None:
        self.result["tracking_uri"] = mlflow.get_tracking_uri()
        if self.joined:
            run = mlflow.start_run(self.joined)
        else:
            if not any(map(os.environ.get, ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"))):
                mlflow.set_experiment(EXPERIMENT)
            run = mlflow.start_run(run_name=name, tags={"mlflow.source.name": source})
        self.result["run_id"] = run.info.run_id

    def params(self, params: dict[str, str]) -> None:
        mlflow.log_params(params, synchronous=True)

    def tags(self, tags: dict[str, str]) -> None:
        mlflow.set_tags(tags, synchronous=True)

    def metrics(self, metrics: dict[str, float], step: int, timestamp: int) -> None:
        mlflow.log_metrics(metrics, step, synchronous=True, timestamp=timestamp)

    def artifact(self, file: str) -> None:
        mlflow.log_artifact(file)

    def model(self, loader: str, requirements: list[str]) -> None:
        self.result["model_uri"] = mlflow.pyfunc.log_model(
            name="model",
            loader_module=loader,
            data_path=str(self.folder / "model"),
            pip_requirements=requirements,
        ).model_uri

    def end(self, status: str) -> None:
        if not self.joined:
            mlflow.MlflowClient().set_terminated(self.result["run_id"], status)
