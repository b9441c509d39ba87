import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import pytest
from support.batches import normal, randomize
from support.cells import MinimalGated
from support.gradients import assert_close, numpy

from seqkit.backend import BACKENDS
from seqkit.layers import GRU, Bidirectional, Recurrent


@pytest.mark.once
@pytest.mark.skipif(not all(map(find_spec, BACKENDS)), reason="needs all three backends")
def test_a_model_saved_on_one_backend_answers_alike_on_the_others():
    script = Path(__file__).with_name("saved_models.py")
    for action, backends in (("save", BACKENDS), ("load", BACKENDS[:2])):
        for backend in backends:
            environment = os.environ | {"KERAS_BACKEND": backend}
            subprocess.run([sys.executable, script, action], env=environment, check=True)
    for maker in BACKENDS:
        answers = [np.load(f"{maker} on {backend}.npy") for backend in BACKENDS]
        assert_close(answers, [answers[0]] * 3, 1e-5)


class Scaled(MinimalGated):
    def __init__(self, units, scales=(1, 1)):
        super().__init__(units)
        self.scales = scales

    def step(self, inputs, state):
        return super().step(inputs * self.scales[0], [state[0] * self.scales[1]])


def halved(x):
    return x / 2


def test_a_users_cell_and_activation_are_saved_with_their_options():
    first = Bidirectional(Recurrent(Scaled(3, scales=(2.0, 0.5)), return_sequences=True))
    model = keras.Sequential([keras.Input((None, 2)), first, Bidirectional(GRU(2, halved))])
    randomize(model).save("model.keras")
    loaded = keras.saving.load_model("model.keras", {"Scaled": Scaled, "halved": halved})
    assert tuple(loaded.layers[0].backward_layer.cell.scales) == (2.0, 0.5)
    assert_close(numpy(loaded(normal(2, 4, 2))), numpy(model(normal(2, 4, 2))), 0)
