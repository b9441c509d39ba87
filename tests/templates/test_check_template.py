"""Every template passes `check_template`, and each check can fail."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest

from seqkit.data import Preprocessor
from seqkit.templates import Config, Forecast, LanguageModel, Sentiment, Template, tasks
from seqkit.templates.base import Sample
from seqkit.testing import check_template

OURS = [kind for kind in tasks.values() if kind.__module__.startswith("seqkit.")]


@pytest.mark.parametrize("kind", OURS)
def test_our_templates_pass(kind, checked):
    if kind in (Sentiment, LanguageModel, Forecast) and keras.backend.backend() != "torch":
        pytest.skip("its own tests train, save and load it on this backend")
    assert type(checked(kind)) is kind


@dataclass
class Numbers(Preprocessor):
    kind = "numbers"
    offset: float = 0.0

    def predict(self, run, inputs):
        return [float(run(np.float32([[x]]))[0, 0]) + self.offset for x in inputs]

    def describe(self, run, inputs):
        return [{"answer": answer} for answer in self.predict(run, inputs)]

    def evaluate(self, run, numbers):
        return {"error": float(np.abs(self.predict(run, numbers) - 2 * numbers).mean())}

    def probes(self):
        return [np.float32([[1]])]

    def get_config(self):
        return vars(self)


class Doubling(Template):
    task = "doubling"

    @classmethod
    def sample(cls):
        numbers = np.arange(4.0)
        return Sample((numbers,), (numbers,), [1.0, 2.0, 5.0], {"epochs": 3})

    def prepare(self, data, validation, preprocessor):
        return preprocessor or Numbers(), data[0], None

    def build_network(self, train):
        return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    def train(self, train, validation, callbacks):
        self.model.compile(self.build_optimizer(), "mse")
        return self.model.fit(train, 2 * train, epochs=self.config.epochs, verbose=0).history


@dataclass(frozen=True, kw_only=True)
class Bare(Config):
    width: int = 3


def centred(self, inputs):
    return [{"answer": x - sum(inputs) / len(inputs)} for x in inputs]


def first_only(self, train, validation, callbacks):
    return self.history or Doubling.train(self, train, validation, callbacks)


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Config": Bare}, "no help text.*\nIt is width"),
        ({"build_optimizer": lambda self: keras.optimizers.SGD(1.0)}, "does not learn"),
        ({"evaluate": lambda self, data: {"error": np.nan}}, "not finite"),
        ({"describe": lambda self, inputs: [{"answer": np.float32(1)}]}, "not JSON"),
        ({"describe": centred}, "depends on the other inputs"),
        ({"predict": lambda self, inputs: [max(inputs)]}, "empty list"),
        (
            {"predict": lambda self, xs: [self.__dict__.setdefault("n", id(self)) for _ in xs]},
            "saved model",
        ),
        ({"train": first_only}, "does not train on"),
    ],
)
def test_a_faulty_template_is_named(change, message):
    with pytest.raises(AssertionError, match=f"Faulty: .*{message}"):
        check_template(type("Faulty", (Doubling,), change), export=False)


@pytest.mark.once
def test_a_file_that_lacks_an_override_is_caught():
    class Shifted(Doubling):
        def run(self, batch):
            return super().run(batch) + 1

    with pytest.raises(AssertionError, match=r"the file answers differently\.\nGot"):
        check_template(Shifted)
