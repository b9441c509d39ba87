"""Checkpoint files come back as they were written, or not at all."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from seqkit.disk import checkpoints
from seqkit.errors import InputError

pytestmark = pytest.mark.once
PATH = Path("run/fit-1.zip")
STATE = {"weights": [np.arange(5000.0)], "wait": 3}

leaves = st.none() | st.integers() | st.floats() | st.text(max_size=4)
leaves |= arrays(st.sampled_from(["f4", "f2", "u4", "?"]), array_shapes(min_dims=0, min_side=0))
trees = st.recursive(
    leaves, lambda x: st.lists(x) | st.dictionaries(st.text("ab"), x), max_leaves=6
)


@settings(max_examples=12)
@given(trees)
def test_any_state_comes_back(state):
    checkpoints.write(PATH, {}, state)
    assert repr(checkpoints.read_state(PATH)) == repr(state)
    assert os.listdir("run") == [PATH.name]


def test_bfloat16_keeps_its_type():
    values = np.array([1.5, -3e38], ml_dtypes.bfloat16)
    checkpoints.write(PATH, {}, values)
    np.testing.assert_array_equal(checkpoints.read_state(PATH), values, strict=True)


def test_a_killed_write_leaves_the_last_one_and_the_next_clears_its_draft():
    checkpoints.write(PATH, {"step": 1}, STATE)
    code = f"""
import os, pathlib, numpy
from seqkit.disk import checkpoints
class Fatal:
    def __array__(self, *_, **__): os.kill(os.getpid(), 9)
checkpoints.write(pathlib.Path("{PATH}"), {{"step": 2}}, [numpy.ones(9000), Fatal()])"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert len(list(Path("run").rglob("*.zip"))) == 2
    assert checkpoints.found_in(Path("run")) == [PATH]
    assert checkpoints.read_header(PATH)["step"] == 1
    np.testing.assert_equal(checkpoints.read_state(PATH), STATE)
    checkpoints.write(PATH, {"step": 3}, STATE)
    assert os.listdir("run") == [PATH.name]


def test_a_full_disk_leaves_the_last_one_and_no_draft(full_disk):
    checkpoints.write(PATH, {}, STATE)
    with pytest.raises(OSError, match="too large"), full_disk(10_000):
        checkpoints.write(PATH, {}, [np.ones(5000)])
    np.testing.assert_equal(checkpoints.read_state(PATH), STATE)
    assert os.listdir("run") == [PATH.name]


@given(st.integers(300, 39_000), st.booleans())
def test_damage_is_noticed(place, cut):
    checkpoints.write(PATH, {}, STATE)
    content = bytearray(PATH.read_bytes())
    content[place] ^= 1
    PATH.write_bytes(content[:place] if cut else content)
    with pytest.raises(InputError, match="is damaged"):
        checkpoints.read_state(PATH)


def test_pickles_are_neither_written_nor_read():
    with pytest.raises(InputError, match="cannot hold a builtin_function"):
        checkpoints.write(PATH, {}, [print])
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    with zipfile.ZipFile("fit-1.zip", "w") as archive:
        archive.writestr("0.npy", pickled.getvalue())
        archive.writestr("state.json", json.dumps({"$array": "0.npy", "view": None}))
    with pytest.raises(InputError, match="allow_pickle"):
        checkpoints.read_state(Path("fit-1.zip"))


def test_another_format_is_named():
    checkpoints.write(PATH, {"format": 99, "seqkit": "9.0"}, None)
    with pytest.raises(InputError, match=r"format 99, from seqkit 9\.0"):
        checkpoints.read_header(PATH)
