"""Checks what is passed to a signature, since LiteRT would resize any input without a word."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqkit.errors import InputError


def checked(
    signature: str, specs: Sequence[Mapping[str, Any]], inputs: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The inputs as arrays of the signature's types."""
    if len(inputs) != len(specs) or not all(spec["name"] in inputs for spec in specs):
        names = [spec["name"] for spec in specs]
        raise InputError(f"{signature} takes the inputs {names}; got {list(inputs)}.")
    return {spec["name"]: _array(inputs[spec["name"]], spec) for spec in specs}


def _array(value: Any, spec: Mapping[str, Any]) -> np.ndarray:
    name, shape = spec["name"], spec["shape"]
    if isinstance(value, bytes):
        value = np.frombuffer(value or b"\0", np.uint8)
    given = np.asarray(value)
    if given.dtype.kind not in "biuf":
        wanted = "UTF-8 bytes" if spec["dtype"] == "uint8" else "numbers"
        raise InputError(f"The input {name!r} takes {wanted}; got {value!r:.60}.")
    with np.errstate(invalid="ignore"):
        array = given if given.dtype == spec["dtype"] else given.astype(spec["dtype"])
    if array is not given and array.dtype.kind != "f" and not np.array_equal(array, given):
        raise InputError(f"The input {name!r} takes {spec['dtype']}; got {value!r:.60}.")
    if list(array.shape) != shape and not (
        array.ndim == len(shape)
        and all(
            got and wanted in (None, got) for wanted, got in zip(shape, array.shape, strict=True)
        )
    ):
        raise InputError(
            f"The input {name!r} must have the shape {tuple(shape)}, with at least one step; "
            f"got {array.shape}."
        )
    return array
