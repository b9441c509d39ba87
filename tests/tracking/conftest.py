import os

import pytest


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """One SQLite store for all, since making its tables takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture(autouse=True)
def isolated(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.setenv("SEQKIT_TRACKING_DIR", str(tmp_path / "records"))


@pytest.fixture
def client(store, isolated):
    import mlflow

    return mlflow.MlflowClient(store)


@pytest.fixture
def runs(client, tmp_path):
    """The runs of this test."""
    return lambda: client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])


@pytest.fixture
def history(client):
    """The steps and values that the store holds for a metric."""
    return lambda run_id, name: sorted(
        (metric.step, metric.value) for metric in client.get_metric_history(run_id, name)
    )
