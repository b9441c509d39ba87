"""A saved template as an `mlflow.pyfunc` model."""

from typing import Any

from seqkit.templates.base import load


class _Model:
    def __init__(self, path: str) -> None:
        self.template = load(path)

    def predict(self, model_input: Any, params: Any = None) -> list[Any]:
        return self.template.predict(model_input)

    def get_raw_model(self) -> Any:
        return self.template


def _load_pyfunc(path: str) -> _Model:
    """MLflow looks this name up."""
    return _Model(path)
