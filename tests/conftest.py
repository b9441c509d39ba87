import os
import random
import sys
from functools import cache, partial

import hypothesis
import pytest

os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Most of a test's time is compilation.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("SEQKIT_TRACKING", "off")

hypothesis.settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=25
)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Gives a test and its fixtures the same weights in every run. Keras draws from `random`."""
    random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    """Keeps MLflow's default store, and anything else relative, out of the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capfd):
    """Runs a seqkit command that must succeed, and returns what it printed."""
    from seqkit.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        printed = capfd.readouterr()
        assert not stopped.value.code, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def checked():
    """A template trained on its sample. It passes `check_template` on the way, once in a run."""
    from seqkit.testing import check_template

    return cache(partial(check_template, export=False))
