"""What reaches a real SQLite store. To be quick, the sender works in this process."""

import json
import math
import os
import random
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from seqkit import tracking
from seqkit.tracking import Run, TrackingWarning
from seqkit.tracking.destination import Store
from seqkit.tracking.outbox import Outbox, default_root, prune

pytestmark = [
    pytest.mark.once,
    pytest.mark.filterwarnings("ignore::seqkit.tracking.TrackingWarning"),
]


@pytest.fixture(autouse=True)
def sender(store, isolated, monkeypatch):
    from seqkit.tracking.sender import Sender

    monkeypatch.setattr(tracking.run, "start_sender", lambda *_: None)
    monkeypatch.setattr(tracking.run, "_open", [])
    return Sender(Store.at(store), default_root())


@pytest.fixture
def drawn(monkeypatch):
    """The curves that were to be drawn, without the time that it takes."""
    curves = []

    class Blank:
        savefig = staticmethod(Path.touch)

    monkeypatch.setattr("seqkit.tracking.plots.curves", lambda *x: curves.append(x) or Blank)
    return curves


def train(run, losses, first=1):
    for epoch, loss in enumerate(losses, first):
        run.log_metrics({"val_loss": loss}, epoch, is_epoch=True)


def kill(run):
    """As the system does for a dead process, and halfway through a record."""
    with open(run._part.records, "ab") as records:
        records.write(b'{"kind": "metr')
    run._part.writing.release()


def refused(run):
    return run._outbox.status().get(run._part.folder.name, [])


def test_a_loss_that_is_not_finite_is_counted_and_the_run_goes_on(sender, runs, history):
    with Run() as run:
        train(run, [0.5, math.nan, math.inf, 0.25])
    assert sender.send_backlog()
    [seen] = runs()
    values = [value for _, value in history(run.run_id, "val_loss")]
    assert values == pytest.approx([0.5, math.nan, math.nan, 0.25], nan_ok=True)
    assert history(run.run_id, "non_finite") == [(2, 1), (3, 2)]
    assert (seen.info.status, seen.data.metrics["best_epoch"]) == ("FINISHED", 4)


@pytest.mark.parametrize("seed", range(2))
def test_all_arrives_once_through_lost_requests_and_replies(
    seed, sender, client, runs, drawn, monkeypatch
):
    chance, written, broken = random.Random(seed), [], set()

    class Flaky:
        """Each call fails once before the store has seen it, or once after."""

        def __getattr__(self, name):
            def call(*arguments, **options):
                fails = (name, *options) not in broken
                broken.add((name, *options))
                if fails and seed and chance.random() < 0.5:
                    raise ConnectionError
                result = getattr(client, name)(*arguments, **options)
                # The store would hide doubles, which not every store does.
                written.extend((metric.key, metric.step) for metric in options.get("metrics", ()))
                if fails:
                    raise ConnectionError
                return result

            return call

    monkeypatch.setattr("seqkit.tracking.sender.connect", Flaky)
    with Run() as run:
        run.log_params({"epochs": 3})
        run.log_data("ab" * 16)
        train(run, [3.0, 1.0, 2.0])
        run.log_model(Path.touch, "json", [])
    attempts = next(count for count in range(1, 50) if sender.send_backlog())
    [seen] = runs()
    assert attempts > 10
    epochs = [("val_loss", 1), ("val_loss", 2), ("val_loss", 3)]
    assert sorted(written) == [("best_epoch", 3), ("best_val_loss", 3), *epochs]
    [model] = client.search_logged_models([seen.info.experiment_id])
    whole = client.get_run(run.run_id)
    assert [output.model_id for output in whole.outputs.model_outputs] == [model.model_id]
    assert (model.status, model.model_uri) == ("READY", run.model_uri)
    assert [data.dataset.digest for data in whole.inputs.dataset_inputs] == ["ab" * 16]
    assert (seen.info.status, seen.data.params) == ("FINISHED", {"epochs": "3"})
    assert not Outbox.waiting(default_root())


@pytest.mark.parametrize("between", ["nothing is sent", "all is sent", "the machine is lost"])
def test_a_resumed_run_is_the_same_run_with_no_step_twice(between, sender, runs, history, drawn):
    first = Run()
    first.log_params({"progress": True})
    train(first, [math.nan, 1.0, 2.0])
    kill(first)
    if between != "nothing is sent":
        assert sender.send_backlog() and runs()[0].info.status == "KILLED"
    if between == "the machine is lost":
        shutil.rmtree(default_root())
    with Run(resume=first.key) as second:
        second.log_params({"progress": False})
        train(second, [0.5, 3.0, math.inf], first=3)  # The checkpoint was behind the log.
    assert sender.send_backlog() and not refused(second)
    [seen] = runs()
    assert (second.key, seen.info.status) == (first.key, "FINISHED")
    steps, values = zip(*history(second.run_id, "val_loss"), strict=True)
    assert (steps, values[1:4]) == ((1, 2, 3, 4, 5), (1.0, 2.0, 3.0))
    assert (seen.data.metrics["best_epoch"], seen.data.metrics["non_finite"]) == (2, 2)
    assert sorted(drawn[-1][0]["val_loss"]) == [1, 2, 3, 4, 5]


def test_a_run_that_is_still_open_is_left_to_its_own_sender(sender, runs):
    with Run() as run:
        assert tracking.sync() == [] and sender.send_backlog()
        assert run.run_id is None


def test_the_users_run_is_joined_and_stays_open(sender, runs, history, drawn):
    import mlflow

    with Run() as earlier:
        pass
    with mlflow.start_run() as own:
        mlflow.log_param("epochs", 1)
        with Run(resume=earlier.key) as run:
            run.log_params({"epochs": 2, "seed": 7})
            train(run, [0.5])
        assert sender.send_backlog()
        [seen] = [each for each in runs() if each.info.run_id != earlier.run_id]
    assert (run.run_id, seen.info.status) == (own.info.run_id, "RUNNING")
    assert seen.data.params == {"epochs": "1", "seed": "7"}
    assert seen.data.tags["changed.epochs"] == "2" and "epochs" in refused(run)[0]
    assert history(run.run_id, "val_loss") == [(1, 0.5)]


def test_an_amendment_keeps_the_status_and_makes_no_run(sender, runs):
    with pytest.raises(KeyboardInterrupt), Run() as run:
        raise KeyboardInterrupt
    for key, size in ((run.key, 1), (run.key, 2), ("0" * 32, 3)):
        with Run(resume=key, amend=True) as later:
            later.log_metrics({"bytes": size})
        assert sender.send_backlog()
    [seen] = runs()
    assert (seen.info.status, seen.data.metrics) == ("KILLED", {"bytes": 2})
    assert refused(later) == ["The model's run is not in the store."]


def test_sigterm_marks_the_run_as_killed():
    with pytest.raises(SystemExit), Run() as run:
        raise SystemExit(143)
    assert run._part.read()[0][-1]["status"] == "KILLED"


def test_only_runs_that_were_sent_long_ago_are_forgotten():
    old, recent, waiting = Run(), Run(), Run()
    for run in (old, recent, waiting):
        run.close()
    for run in (old, recent):
        run._part.remove()
    (foreign := default_root() / ("0" * 32)).mkdir()
    for folder in (old._outbox.folder, waiting._outbox.folder, foreign):
        os.utime(folder, (0, 0))
    prune(default_root())
    assert set(os.listdir(default_root())) == {recent.key, waiting.key, foreign.name}


def test_what_cannot_be_saved_or_taken_costs_nothing_else(sender, runs):
    def save(path):
        raise NotImplementedError("no get_config")

    with pytest.warns(TrackingWarning, match="no get_config"), Run() as run:
        run.log_model(save, "json", [])
        for step in range(400):
            run.log_metrics({"recall@20": 0.5, "a": 1, "b": step}, step)
        run.log_metrics({"c": 1, "x" * 300: 1})
    assert sender.send_backlog()
    assert runs()[0].data.metrics == {"recall_at_20": 0.5, "a": 1, "b": 399, "c": 1}
    assert len(refused(run)) == 1


def test_records_of_another_format_are_kept_and_named(sender):
    with Run() as run:
        pass
    header = default_root() / run.key / "run.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format": 2}))
    sender.send_backlog()
    [delivery] = tracking.sync()
    assert "has format 2" in delivery.problem and run._part.is_waiting


@example("?9=", False)
@example("a@b", False)
@given(st.text("aZ9:/@#?=&% ", min_size=1), st.booleans())
def test_an_address_is_kept_without_its_password(password, escaped):
    secret = f"s3{quote(password, safe='') if escaped else password}cr3t"
    for uri in (f"https://me:{secret}@127.0.0.1:1/x", f"mysql://127.0.0.1:1/x?password={secret}"):
        store = Store.at(uri)
        assert "s3" not in repr(store) and "cr3t" not in repr(store)
        assert store.settings(uri)["MLFLOW_TRACKING_URI"] == uri
        assert store.uri.endswith("://127.0.0.1:1/x") or not escaped


def test_one_servers_token_is_not_sent_to_another():
    store = Store.at("http://127.0.0.1:1")
    assert "MLFLOW_TRACKING_TOKEN" not in store.settings("http://127.0.0.1:1")
    settings = store.settings("http://me:secret@127.0.0.1:2")
    assert (settings["MLFLOW_TRACKING_URI"], settings["MLFLOW_TRACKING_TOKEN"]) == (store.uri, "")
