"""Equal data has one fingerprint, and any change gives another."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqkit.data.fingerprint import fingerprint
from seqkit.data.folders import label_folders

pytestmark = pytest.mark.once

ROWS = st.lists(st.tuples(st.text("ab,", max_size=2), st.integers(0, 1)), min_size=1, max_size=2)
FORMS = [list, lambda rows: pd.DataFrame(rows), lambda rows: np.array(rows)]


@given(ROWS, ROWS, st.sampled_from(FORMS))
def test_values_count_by_their_content(one, other, form):
    assert (fingerprint([form(one)]) == fingerprint([form(other)])) == (one == other)
    assert fingerprint([form(one)]) != fingerprint([], [form(one)])


def test_one_cell_of_many_counts_and_so_do_shapes_and_times():
    samples, changed = np.zeros((2, 30_000))
    changed[20_000] = 1e-9
    days = pd.date_range("2024-01-01", periods=3, tz="UTC")
    variants = [samples, changed, samples.reshape(2, -1), samples.tolist(), changed.tolist()]
    variants += [[((samples, 16_000), "up")], [((changed, 16_000), "up")]]
    variants += [pd.DataFrame({"y": [1, 2]}, index) for index in (days[:2], days[1:])]
    assert len({fingerprint([variant]) for variant in variants}) == len(variants)


@pytest.mark.parametrize(
    "form", [str, Path, lambda at: f"{at}/up/a.wav", lambda at: [(f"{at}/up/a.wav", "up")]]
)
def test_files_count_by_their_bytes_and_not_their_place(form):
    Path("here/up").mkdir(parents=True)
    Path("here/up/a.wav").write_bytes(b"one")
    shutil.copytree("here", "there")
    Path("there/.DS_Store").touch()
    assert fingerprint([form("here")]) == fingerprint([form("there")])
    Path("there/up/a.wav").write_bytes(b"two")
    assert fingerprint([form("here")]) != fingerprint([form("there")])


def test_a_text_is_no_folder_and_a_stream_is_not_used_up():
    before = fingerprint([["data", "."]])
    Path("data").mkdir()
    assert fingerprint([["data", "."]]) == before
    rows = iter([1, 2])
    fingerprint([rows])
    assert list(rows) == [1, 2]
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe.csv")
        assert len(fingerprint(["pipe.csv"])) == 32  # Opening it would block.


def test_the_default_store_is_no_part_of_the_folder_that_it_lands_in():
    for name in ("good/1.txt", "bad/1.txt", "mlflow.db", "mlruns/1/notes.txt"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(name)
        if name == "bad/1.txt":
            before = fingerprint(["."])
    assert fingerprint(["."]) == before
    assert [folder.name for folder in label_folders(Path(), "texts")] == ["bad", "good"]
