"""The transform that a microcontroller's file uses, against NumPy's."""

import keras
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

pytestmark = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="Elsewhere, importing it would take seconds."
)


@given(st.integers(1, 600), st.none() | st.integers(1, 600), st.sampled_from([(), (3,), (2, 3)]))
@example(480, 512, (1, 4))
def test_any_length_is_transformed_as_numpy_does(size, length, batch):
    from seqkit.export.fourier import rfft

    x = np.random.default_rng(size).normal(size=(*batch, size)).astype("float32")
    real, imaginary = map(np.asarray, rfft(x, length))
    wanted = np.fft.rfft(x.astype(float), length)
    np.testing.assert_allclose(real + 1j * imaginary, wanted, atol=1e-5 * np.abs(wanted).max())
