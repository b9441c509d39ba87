import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from seqkit.errors import InputError, SeqkitError
from seqkit.templates import Sentiment, find, tasks

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "epochs must be a whole number that is at least 1; got 0"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"epochs": None}, "whole number"),
        ({"dropout": 1}, "below 1"),
        ({"learning_rate": float("nan")}, "above 0"),
        ({"progress": "no"}, "true or false"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        Sentiment(**options)


def test_settings_are_parsed_by_the_option_type():
    settings = ["epochs=3", "learning-rate=1e-2", "progress=No", "batch_size=", "text_column=0=1"]
    assert Sentiment.Config.parse(settings) == {
        "epochs": 3,
        "learning_rate": 0.01,
        "progress": False,
        "batch_size": None,
        "text_column": "0=1",
    }
    for bad in ("epochs", "epochs=many", "progress=maybe", "unit=3"):
        with pytest.raises(InputError):
            Sentiment.Config.parse([bad])


def test_options_are_frozen_plain_values_with_help():
    config = Sentiment(epochs=np.int64(2)).config
    assert type(config.epochs) is int
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.epochs = 3
    for template in tasks.values():
        assert all(field.metadata["help"] for field in dataclasses.fields(template.Config))


def test_a_subclass_does_not_take_over_the_task():
    class Mine(Sentiment):
        task = "sentiment"

    assert find("sentiment") is Sentiment
    with pytest.raises(InputError, match="Did you mean 'sentiment'"):
        find("sentimnet")


def test_use_before_fit():
    with pytest.raises(SeqkitError, match="Call fit first"):
        Sentiment().predict(["a"])


def test_bad_data_is_refused_before_a_backend_loads():
    script = """
import sys, pytest
from seqkit.templates import Sentiment
texts = ["a", "b", "c", "d"]
with pytest.raises(ValueError, match="two classes"):
    Sentiment().fit(texts, [1, 1, 1, 1])
with pytest.raises(ValueError, match="not in the training data"):
    Sentiment().fit(texts, [1, 1, 0, 0], validation=(["a"], [2]))
assert not {"keras", "jax", "torch", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
