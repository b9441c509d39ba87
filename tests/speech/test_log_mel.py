"""The log-mel layer against its definition, written out in float64."""

import keras
import numpy as np
import pytest
from support.audio import log_mel_by_definition, raw_signals

from seqkit.errors import InputError
from seqkit.layers import LogMel


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sample_rate": 8000, "bands": 23, "window": 200, "hop": 80, "lowest": 0, "highest": 4000},
    ],
)
def test_features_follow_the_definition(options):
    signals, layer = raw_signals(4037), LogMel(**options)
    layer = LogMel.from_config(layer.get_config())
    found = keras.Sequential([keras.Input((None,)), layer]).predict_on_batch(signals)
    assert found.shape == layer.compute_output_shape(signals.shape)
    np.testing.assert_allclose(found, log_mel_by_definition(signals, **options), atol=0.01)
    np.testing.assert_allclose(found[0], np.log(1e-9), rtol=1e-6)
    # Where the sweep is in the middle of the band, the energies add up to its mean square.
    assert np.exp(found[1, found.shape[1] // 2]).sum() == pytest.approx(0.5**2 / 2, rel=0.01)


@pytest.mark.once
def test_what_cannot_work_is_refused():
    with pytest.raises(InputError, match="one frame of 480 samples; got 479"):
        LogMel()(np.zeros((1, 479), "float32"))
    with pytest.raises(InputError, match="fewer bands"):
        LogMel(bands=300)
    with pytest.raises(InputError, match="8000 Hz"):
        LogMel(highest=9000)
    with pytest.raises(InputError, match="hop=500"):
        LogMel(hop=500)
