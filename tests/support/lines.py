"""A user's template that trains in moments, in two fits, with all that a checkpoint must hold."""

from dataclasses import dataclass

import keras
import numpy as np

from seqkit.data import Preprocessor
from seqkit.templates import Template
from seqkit.training.keep_best import KeepBest
from seqkit.training.schedule import WarmThenDecay


@dataclass
class Reader(Preprocessor):
    kind = "lines"
    count: int

    def predict(self, run, inputs):
        return run(np.float32(inputs)[:, None])[:, 0].tolist()

    describe = evaluate = None

    def get_config(self):
        return vars(self)


class Lines(Template):
    """Fits y = 2x in 4 steps an epoch. It validates against y = x, so an early epoch is best."""

    task = "lines"
    sample = None

    def prepare(self, data, validation, preprocessor):
        x = np.loadtxt(data[0], np.float32)
        return preprocessor or Reader(len(x)), x, x

    def build_network(self, train):
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        return keras.Sequential([keras.Input((1,)), keras.layers.Dropout(0.1), dense])

    def train(self, train, validation, callbacks):
        def validate():
            return {"loss": abs(self.model.get_weights()[0].item() - 1)}

        def fit(epochs, callbacks):
            options = {"batch_size": len(train) // 4, "epochs": epochs, "verbose": 0}
            return self.model.fit(train, 2 * train, callbacks=callbacks, **options).history

        # Eagerly, the many trainings in the tests share their compiled operations.
        self.model.compile(keras.optimizers.SGD(0.03, momentum=0.5), "mse", run_eagerly=True)
        best = KeepBest(validate, self.config.patience, self.config.averaging)
        history = fit(self.config.epochs, [WarmThenDecay(), best, *callbacks])
        self.model.optimizer.learning_rate = 1e-3
        fit(1, callbacks)
        return history
