import os
import random
import sys
import threading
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


@pytest.fixture(scope="session", autouse=True)
def tracking_records(tmp_path_factory):
    """Keeps runs' records out of the user's state folder, and lets no sender outlive the tests."""
    os.environ["SEQKIT_TRACKING_DIR"] = str(tmp_path_factory.mktemp("records"))
    os.environ["SEQKIT_TRACKING_RETRY"] = "0"
    yield
    if runs := sys.modules.get("seqkit.tracking.run"):
        while left := runs._open:
            left[-1].close("KILLED")
        for thread in [each for each in threading.enumerate() if each.name == runs.REAPER]:
            thread.join(60)
            assert not thread.is_alive(), "A sender is still running."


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
