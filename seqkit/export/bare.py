"""The plan of an export for Keras models that have no front end."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np

from seqkit.data import Exported, Run
from seqkit.errors import InputError
from seqkit.export.gauge import Gauge
from seqkit.export.network import Network
from seqkit.export.pipeline import Plan, require_streaming

# A file's step is checked and calibrated on about so many steps, in whole sequences.
_STREAMED_STEPS = 20_000


class BareModels:
    """One model, or several by name. The arguments are those of `to_tflite`."""

    def __init__(
        self, models: Any, inputs: Any, samples: Any, stream: bool | None, target: str
    ) -> None:
        self._networks = _named(models, inputs, samples)
        self._reason: str | None
        if isinstance(models, Mapping):
            self._reason = "it is several models"
        elif stream is False:
            self._reason = "it was exported with stream=False"
        else:
            self._reason = self._networks["predict"].examine()
        require_streaming(self._reason, stream, target)
        self._signatures = {name: network.whole() for name, network in self._networks.items()}
        if not self._reason:
            network = self._networks["step"] = self._networks["predict"]
            self._signatures["step"] = network.step()
        if target == "micro":
            del self._networks["predict"]

    def plan(self, metric: Callable[[Any], float] | None = None) -> Plan:
        if metric is None:
            gauge = Gauge(self._trial)
        elif len(set(self._networks.values())) > 1:
            raise InputError("A metric scores one model. Export the models one by one.")
        else:
            names = [f"metric of {name}" for name in self._networks]
            gauge = Gauge(self._trial, partial(self._score, metric), names)
        return Plan(self._signatures, _keras, self._trial, gauge, self._reason)

    def streaming_too(self, run: Run) -> Run:
        """A file's `Run` that also takes each batch through its step, if it has one."""

        def both(batch: Any, signature: str | None = None) -> Any:
            network = self._networks[signature or "predict"]
            if "step" in self._networks and not self._reason:
                network.answer(run, "step", *network.flat([batch]))
            return run(batch, signature)

        return both

    def _trial(self, run: Run) -> dict[str, np.ndarray]:
        found = {}
        for name, network in self._networks.items():
            batches = _some_rows(network) if name == "step" else network.batches
            answers = [network.answer(run, name, batch) for batch in batches]
            for key in answers[0]:
                found[f"{name}: {key}"] = np.concatenate([np.ravel(a[key]) for a in answers])
        return found

    def _score(self, metric: Callable[[Any], float], run: Run) -> dict[str, float]:
        def predict(name: str, batch: Any) -> Any:
            network = self._networks[name]
            outputs = network.answer(run, name, *network.flat([batch]))
            return keras.tree.pack_sequence_as(network.layout, list(outputs.values()))

        def score(name: str) -> float:
            return float(metric(partial(predict, name)))

        if isinstance(run, Exported):
            return {f"metric of {name}": score(name) for name in self._networks}
        names = (f"metric of {name}" for name in self._networks)
        return dict.fromkeys(names, score(next(iter(self._networks))))


def _keras(*_: Any) -> None:
    """Stands for the Keras models, which each `Network` runs itself."""


def _some_rows(network: Network) -> Sequence[list[np.ndarray]]:
    """Leading rows of evenly spaced batches. They keep few shapes, since each is compiled."""
    steps = sum(len(batch[0]) * network.length(batch) for batch in network.batches)
    share = min(1.0, _STREAMED_STEPS / steps)
    if share * len(network.batches) >= 1:
        return network.batches[:: round(1 / share)]
    rows = max(1, round(share * len(network.batches) * len(network.batches[0][0])))
    return [[x[:rows] for x in network.batches[0]]]


def _named(models: Any, inputs: Any, samples: Any) -> dict[str, Network]:
    if not isinstance(models, Mapping):
        return {"predict": Network(models, inputs, samples)}
    if not models or not all(isinstance(name, str) and name.isidentifier() for name in models):
        raise InputError(f"Name each signature like a Python variable; got {list(models)}.")
    if {"init", "step"} & set(models):
        raise InputError("The signatures init and step are a stream's. Choose other names.")
    if not all(given is None or isinstance(given, Mapping) for given in (inputs, samples)):
        raise InputError(f"inputs and samples must be dicts with the keys {list(models)}.")
    return {
        name: Network(model, (inputs or {}).get(name), (samples or {}).get(name))
        for name, model in models.items()
    }
