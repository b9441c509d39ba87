"""Templates clip by default, and survive a run of bad steps."""

import keras
import numpy as np
import pytest
from support.dictated import dictated, fit, flat, lengths, with_norms

from seqkit.callbacks import ClipByNorm
from seqkit.errors import SeqkitError
from seqkit.templates import Template
from seqkit.training.keep_best import KeepBest

pytestmark = pytest.mark.once


class Steps(Template):
    """Trains on given gradients, and validates best when the weights are nearest to zero."""

    def prepare(self, data, validation, preprocessor):
        return None, data[0], None

    def build_network(self, train):
        return dictated()

    def train(self, train, validation, callbacks):
        best = KeepBest(lambda: {"loss": lengths(flat(self.model.weights))}, patience=9)
        return fit(self.model, train, best, *callbacks, epochs=self.config.epochs)

    @classmethod
    def sample(cls):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("options", "callbacks", "length"),
    [({}, [], 5), ({"clip_norm": None}, [], 100), ({}, [ClipByNorm(20)], 20)],
)
def test_the_option_clips_unless_a_callback_does(options, callbacks, length):
    task = Steps(epochs=1, progress=False, **options).fit(with_norms(100), callbacks=callbacks)
    assert lengths(flat(task.model.weights)) == pytest.approx(length)


def test_a_run_of_bad_steps_is_explained_and_the_best_weights_are_kept():
    gradients = with_norms(1)

    def spoil(epoch, logs):
        if epoch == 2:
            gradients[:] = np.nan

    task = Steps(epochs=30, progress=False)
    task.build_clipping = lambda: ClipByNorm(5, patience=2)
    with pytest.warns(RuntimeWarning, match="Training stopped"):
        task.fit(gradients, callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=spoil)])
    assert task.history["val_loss"] == pytest.approx([1, 2, 2, 2])
    assert lengths(flat(task.model.weights)) == pytest.approx(1)


def test_a_fit_without_one_good_step_is_an_error():
    with pytest.raises(SeqkitError, match="Nothing was learned"):
        Steps(epochs=2, progress=False).fit(with_norms(np.nan))
