import csv
from typing import NamedTuple

import pytest

from seqkit.cli import main
from seqkit.templates import Sentiment


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def seqkit(capfd, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Done(stopped.value.code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder with the synthetic sample as train.csv and test.csv."""
    folder, sample = tmp_path_factory.mktemp("data"), Sentiment.sample()
    for name, (rows,) in {"train": sample.train, "test": sample.test}.items():
        with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    return folder
