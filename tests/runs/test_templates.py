"""A template's run survives a stop, a crash and a full disk, and never costs other work."""

import os
import re
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import MagicMock

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import lines
from support.stopping import After, Crash, assert_same_weights, ctrl_c

import seqkit
from seqkit.cli import main
from seqkit.disk import checkpoints
from seqkit.errors import CheckpointWarning, InputError, SeqkitError

pytestmark = pytest.mark.once
OPTIONS = {"epochs": 5, "patience": 1, "averaging": 0.5, "clip_norm": 3.0, "progress": False}
MODEL = ["model.keras", "seqkit.json"]
# Early stopping ends the first fit after three epochs, and the second has one.
STEPS = 16


def new(**options):
    return lines.Lines(**OPTIONS | options)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    np.savetxt(path := tmp_path_factory.mktemp("data") / "x.txt", np.linspace(0.5, 1.5, 16))
    return path


@pytest.fixture(scope="module")
def unbroken(data):
    task = new().fit(data, callbacks=[counter := After()])
    assert counter.seen == STEPS
    return task


def stopped(task, data, steps, action=ctrl_c, error=KeyboardInterrupt, out="model", **arguments):
    with pytest.raises(error) as raised:
        task.fit(data, out=out, callbacks=[After(steps, action)], **arguments)
    return " ".join(getattr(raised.value, "__notes__", []))


def assert_resumes(task, data, unbroken, steps_left):
    task.fit(data, out="model", resume=True, callbacks=[counter := After()])
    assert counter.seen == steps_left
    assert task.history == unbroken.history
    assert_same_weights(task.model, unbroken.model)
    assert sorted(os.listdir("model")) == MODEL


def weight(task):
    return task.model.get_weights()[0].item()


def ruin(task):
    task.model.set_weights([np.full((1, 1), np.nan)])


def test_a_stop_in_mid_epoch_keeps_the_best_model_and_resumes_to_the_same_weights(data, unbroken):
    note = stopped(task := new(), data, 10)
    assert f"best model so far is in {Path('model').absolute()}." in note
    for kept in (task, seqkit.load("model")):
        assert kept.history == {name: values[:2] for name, values in unbroken.history.items()}
        assert abs(weight(kept) - 1) == min(unbroken.history["val_loss"])
    assert_resumes(new(), data, unbroken, STEPS - 10)
    assert_same_weights(seqkit.load("model").model, unbroken.model)
    assert_resumes(new(), data, unbroken, 0)


def test_crashes_in_either_fit_are_resumed_by_the_same_object(data, unbroken):
    task = new()
    for steps in (4, 11):  # Each loses the step after which it comes.
        stopped(task, data, steps, After().action, Crash, resume=True, checkpoint_seconds=0)
    assert abs(weight(task) - 1) == min(unbroken.history["val_loss"])
    assert [path.name for path in checkpoints.found_in(Path("model/unfinished"))] == [
        "fit-1.zip",
        "fit-2.zip",
    ]
    assert_resumes(task, data, unbroken, STEPS - 13)


def test_training_on_resumes_and_a_stop_leaves_the_earlier_model(data, unbroken):
    unbroken.save("model")
    expected = seqkit.load("model").fit(data, callbacks=[counter := After()])
    note = stopped(task := seqkit.load("model"), data, 5)
    assert "is unchanged" in note
    assert weight(seqkit.load("model")) == weight(unbroken)
    assert weight(seqkit.load("model/unfinished/best")) == weight(task) != weight(unbroken)
    with pytest.raises(InputError, match="the model that it starts from changed"):
        new().fit(data, out="model", resume=True)
    assert_resumes(task, data, expected, counter.seen - 5)


def test_a_stop_leaves_another_runs_stopped_model(data):
    stopped(kept := new(), data, 5)
    kept.save("kept")
    assert "is unchanged" in stopped(new(seed=1), data, 1, out="kept", resume=True)
    assert weight(seqkit.load("kept")) == weight(kept)


def test_files_that_appear_beside_a_run_cost_neither_resuming_nor_the_model(data):
    def log_and_crash():
        Path("model/log.csv").write_text("mine")
        Path("model/unfinished/.DS_Store").touch()
        raise Crash

    stopped(new(epochs=1), data, 2, log_and_crash, Crash, checkpoint_seconds=0)
    task = new(epochs=1).fit(data, out="model", resume=True)
    assert weight(seqkit.load("model")) == weight(task)
    assert Path("model/log.csv").read_text() == "mine"


def test_a_training_that_diverges_leaves_the_template_as_it_was(data, unbroken):
    unbroken.save("model")
    with pytest.raises(SeqkitError, match="diverged"):
        (task := seqkit.load("model")).fit(data, callbacks=[After(1, lambda: ruin(task))])
    assert (weight(task), task.history) == (weight(unbroken), unbroken.history)


def test_the_tracked_run_is_continued(data, monkeypatch):
    def run(*_, resume=None):
        given.append(resume)
        opened = MagicMock(key=resume or f"key {len(given)}")
        opened.__enter__.return_value = opened
        return opened

    given = []
    monkeypatch.setenv("SEQKIT_TRACKING", "on")
    monkeypatch.setattr("seqkit.tracking.Run", run)
    stopped(new(), data, 2)
    stopped(new(), data, 2, resume=True)
    assert given == [None, "key 1"]


def test_other_data_other_options_and_overwriting_are_refused(data):
    stopped(new(), data, 2)
    before = {path: path.read_bytes() for path in Path("model").rglob("*.*")}
    np.savetxt("other.txt", np.linspace(0.5, 1.6, 16))
    for task, given, resume, message in [
        (new(), data, False, "holds an unfinished run. Continue it with --resume"),
        (new(), "other.txt", True, "since the data changed"),
        (new(epochs=6, seed=1), data, True, "epochs was 5 and is 6; seed was 0 and is 1"),
    ]:
        with pytest.raises(InputError, match=message):
            task.fit(given, out="model", resume=resume)
    assert {path: path.read_bytes() for path in Path("model").rglob("*.*")} == before


def test_a_second_training_and_a_folder_of_other_files_are_refused(data, unbroken):
    def train_too():
        new().fit(data, out="model", resume=True)

    with pytest.raises(InputError, match="Another training"):
        new().fit(data, out="model", callbacks=[After(1, train_too)])
    assert not Path("model").exists()
    unbroken.save("model")
    with pytest.raises(InputError, match="nothing to resume"):
        train_too()
    Path("mine/unfinished").mkdir(parents=True)
    Path("mine/unfinished/novel.txt").touch()
    with pytest.raises(InputError, match="not a seqkit model"):
        new().fit(data, out="mine")
    with pytest.raises(InputError, match="within the data"):
        new().fit("mine", out="mine/model")


def test_a_full_disk_costs_neither_the_training_nor_the_last_checkpoint(
    data, unbroken, full_disk, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    task, filled = new(), ExitStack()
    filling = After(6, lambda: filled.enter_context(full_disk(2000)))
    with (
        pytest.warns(CheckpointWarning) as warned,
        pytest.raises(SeqkitError, match=r"Training finished.*too large.*add --resume"),
        filled,
    ):
        task.fit(data, out="model", callbacks=[filling], checkpoint_seconds=0)
    assert [warning.category for warning in warned].count(CheckpointWarning) == 1
    assert_same_weights(task.model, unbroken.model)
    assert_resumes(new(), data, unbroken, STEPS - 5)


def test_a_model_that_its_folder_has_no_room_for_is_saved_elsewhere(data, unbroken, monkeypatch):
    def save(path):
        if Path(path).name == "model":
            raise OSError(28, "No space left on device")
        lines.Lines.save(task, path)

    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    (task := new()).save = save
    with pytest.raises(SeqkitError, match="No space left") as raised:
        task.fit(data, out="model")
    assert weight(seqkit.load(re.search("It is in (.*) instead", str(raised.value))[1])) == weight(
        unbroken
    )
    assert_resumes(new(), data, unbroken, 0)


def test_an_interrupt_within_a_step_keeps_the_best_model_too(data, unbroken):
    class Twice(After):
        def on_train_batch_end(self, batch, logs=None):
            super().on_train_batch_end(batch, logs)
            if self.seen == self.steps:
                # As JAX leaves them while a step runs.
                for variable in self.model.variables:
                    getattr(variable.value, "delete", list)()
                ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        (task := new()).fit(data, callbacks=[Twice(10, ctrl_c)])
    assert abs(task.predict([1.0])[0] - 1) == pytest.approx(min(unbroken.history["val_loss"]))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_stop_before_the_first_step_leaves_the_template_untrained(data):
    with pytest.raises(KeyboardInterrupt):
        early = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: ctrl_c())
        (task := new()).fit(data, out="model", callbacks=[early])
    with pytest.raises(SeqkitError, match="not trained"):
        task.predict([1.0])
    assert not Path("model").exists()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_the_command_stops_and_resumes(data, unbroken, number, status, command, capfd, monkeypatch):
    counter = After(7, lambda: signal.raise_signal(number))
    monkeypatch.setattr(lines.Lines, "build_callbacks", lambda self: [counter])
    train = ["train", "lines", str(data), "--out", "model"]
    train += [f"--set={name}={value}" for name, value in OPTIONS.items()]
    with pytest.raises(SystemExit) as exited:
        main(train)
    assert exited.value.code == status
    assert re.search("Interrupted: The best model .* add --resume", capfd.readouterr().err)
    assert (
        "Resuming in epoch 2, after 3 steps" in command(*train, "--resume", "--set=progress=1").err
    )
    assert counter.seen == STEPS
    assert_array_equal(weight(seqkit.load("model")), weight(unbroken))
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
