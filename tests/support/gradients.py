"""Comparing results and gradients, on whichever backend is in use."""

import numpy as np

from seqkit.testing.cells import as_arrays as numpy
from seqkit.testing.cells import results_and_gradients

__all__ = ["assert_close", "numpy", "results_and_gradients"]


def assert_close(found, expected, tolerance=1e-4):
    """Each array is within `tolerance` of its reference, scaled by any entry over 1."""
    assert len(found) == len(expected)
    for index, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert a.shape == b.shape and np.isfinite(b).all(), f"array {index}"
        limit = tolerance * max(1, np.abs(b).max(initial=0))
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, err_msg=f"array {index}")
