"""The test vectors in a file: calls with synthetic inputs, and the start of each answer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seqkit.data import Exported

Arrays = dict[str, np.ndarray]

_KEPT = 8
#: For floats, by `quantize`. Processors round differently, and 8-bit products magnify that.
TOLERANCES = {"none": 1e-3, "dynamic": 0.05, "int8": 0.1}


def shortened(outputs: Arrays, quantize: str) -> dict[str, list[Any]]:
    """The first values of each output, with floats to six digits and None for NaN.

    Integers beside a quantized network's floats are left out, since rounding may tip a ranking.
    """

    def short(value: Any) -> Any:
        if not isinstance(value, float):
            return value
        return float(f"{value:.6g}") if np.isfinite(value) else None

    floats = {name for name, x in outputs.items() if x.dtype.kind == "f"}
    kept = floats if floats and quantize != "none" else outputs
    return {
        name: list(map(short, x.ravel()[:_KEPT].tolist())) if name in kept else []
        for name, x in outputs.items()
    }


def replayed(
    model: Exported, tests: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[Arrays, Arrays]]:
    """The inputs and outputs of each call. An input that is not given is the latest such output."""
    latest = model.first_state()
    for test in tests:
        specs, known = model.signatures[test["signature"]]["inputs"], latest | test["inputs"]
        inputs = {spec["name"]: np.array(known[spec["name"]], spec["dtype"]) for spec in specs}
        outputs = model.call(test["signature"], **inputs)
        latest = latest | outputs
        yield inputs, outputs


def failure(model: Exported, metadata: Mapping[str, Any]) -> str | None:
    """The first stored answer that the file does not give here."""
    tests, quantize = metadata["tests"], metadata["quantize"]
    for test, (_, outputs) in zip(tests, replayed(model, tests), strict=True):
        for name, found in shortened(outputs, quantize).items():
            got, wanted = (np.array(values, float) for values in (found, test["outputs"][name]))
            largest = max(1, np.abs(np.nan_to_num(wanted)).max(initial=0))
            limit = TOLERANCES[quantize] * largest * (outputs[name].dtype.kind == "f")
            if got.shape != wanted.shape or not np.allclose(got, wanted, 0, limit, equal_nan=True):
                return f"{test['signature']} gives {found} for {name}, not {test['outputs'][name]}"
    return None
