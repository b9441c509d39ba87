"""Tracking against the real MLflow, whose servers this starts on loopback.

    python benchmarks/tracking.py outage
    python benchmarks/tracking.py cost TASK DATA... [--set KEY=VALUE]...
    python benchmarks/tracking.py serve [TASK...]

`outage` ends, and then freezes, a tracking server in the middle of a training. `cost` times what
tracking does during one training. `serve` registers each task's model and queries it over HTTP.
It needs POSIX signals.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "SEQKIT_TRACKING": "on",
    "SEQKIT_TRACKING_RETRY": "600",
}

EPOCHS = 8
OWN = """
import seqkit
from keras import ops
from seqkit.templates import Sentiment
from wording import loud

class LeakyCell(seqkit.cells.Cell):
    def build(self, input_shape):
        self.add_gates(input_shape, 1)

    def step(self, inputs, state):
        (h,) = state
        h = h / 4 + ops.tanh(self.project(inputs) + ops.matmul(h, self.recurrent_kernel))
        return h, [h]

class Reviews(Sentiment):
    def build_encoder(self):
        return seqkit.layers.Recurrent(LeakyCell(16), return_sequences=True)

    def predict(self, inputs):
        return [loud(label) for label in super().predict(inputs)]
"""


def until(condition, what):
    end = time.monotonic() + 300
    while not condition():
        if time.monotonic() > end:
            sys.exit(f"Gave up waiting for {what}.")
        time.sleep(0.2)


class Server:
    """An `mlflow` command that listens on a free port."""

    def __init__(self, *command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.address = f"http://127.0.0.1:{port}"
        self.command = [*command, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]

    def __enter__(self):
        with open("server.log", "ab") as log:
            command = [sys.executable, "-m", "mlflow", *self.command]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        until(self.answers, "the server")
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def answers(self):
        if self.process.poll() is not None:
            sys.exit(Path("server.log").read_text()[-3000:])
        try:
            return urllib.request.urlopen(f"{self.address}/health", timeout=5).status == 200
        except OSError:
            return False

    def signal(self, number):
        if self.process.returncode is None:
            os.killpg(self.process.pid, number)


@contextmanager
def tracking_server():
    with Server("server", "--backend-store-uri", "sqlite:///server.db") as server:
        os.environ["MLFLOW_TRACKING_URI"] = server.address
        import mlflow

        yield server, mlflow.MlflowClient()


def outage(_):
    import keras

    from seqkit.templates import Sentiment

    class Midway(keras.callbacks.Callback):
        """Acts once the server has half of the epochs, and keeps that wait off the clock."""

        def __init__(self, task, act):
            super().__init__()
            self.task, self.act = task, act

        def on_epoch_begin(self, epoch, logs=None):
            if epoch == EPOCHS // 2:
                began, run = time.monotonic(), self.task.tracked
                until(lambda: run.run_id and len(held(run, "loss")) == epoch, "the first epochs")
                self.act()
                self.waited = time.monotonic() - began

        def on_train_end(self, logs=None):
            self.ended = time.monotonic()

    def held(run, name):
        return sorted((m.step, m.value) for m in client.get_metric_history(run.run_id, name))

    data, options = Sentiment.sample().train, {"epochs": EPOCHS, "buckets": 1, "progress": False}
    warm = Sentiment(**options, track=False)
    warm.fit(*data).plots(warm.prepare(data, (), warm.preprocessor)[2])
    print("server     fit (s)  after the last epoch (s)  warnings  values held / logged  status")
    with tracking_server() as (server, client):
        cases = {
            "running": (lambda: None, lambda: None),
            "killed": (server.__exit__, server.__enter__),
            "frozen": (
                lambda: server.signal(signal.SIGSTOP),
                lambda: server.signal(signal.SIGCONT),
            ),
        }
        for title, (stop, bring_back) in cases.items():
            task = Sentiment(**options)
            midway, began = Midway(task, stop), time.monotonic()
            with warnings.catch_warnings(record=True) as caught:
                task.fit(*data, callbacks=[midway])
            whole, tail = time.monotonic() - began - midway.waited, time.monotonic() - midway.ended
            bring_back()
            until(lambda: not any(Path("records").glob("*/*/records.jsonl")), "the records")
            run, logged = task.tracked, {k: list(enumerate(v, 1)) for k, v in task.history.items()}
            found = {name: held(run, name) for name in logged}
            counts = " / ".join(str(sum(map(len, each.values()))) for each in (found, logged))
            warned = sum(each.category.__name__ == "TrackingWarning" for each in caught)
            status = client.get_run(run.run_id).info.status
            print(
                f"{title:9} {whole:8.1f} {tail:25.1f} {warned:9} {counts:>21}  {status}", flush=True
            )
            if found != logged or not run.model_uri:
                sys.exit("The server does not hold what was logged.")


def cost(arguments):
    """Two trainings differ by more than tracking costs, so its own calls are timed instead."""
    from seqkit.callbacks import MLflow
    from seqkit.templates import find, fitting, tracked

    spent, training = Counter(), tracked.training

    def timed(title, function):
        def call(*given):
            began = time.perf_counter()
            result = function(*given)
            spent[title] += time.perf_counter() - began
            return result

        return call

    @contextmanager
    def timed_training(*given):
        context = training(*given)
        yield timed("opening the run", context.__enter__)()
        timed("model, plots and closing", context.__exit__)(None, None, None)

    tracked.training = timed_training
    fitting.fingerprint = timed("fingerprint", fitting.fingerprint)
    for hook in ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"):
        setattr(MLflow, hook, timed("the callback", getattr(MLflow, hook)))
    cls = find(arguments.task)
    task, began = cls(**cls.Config.parse(arguments.set)), time.perf_counter()
    task.fit(*arguments.data)
    whole, added = time.perf_counter() - began, sum(spent.values())
    until(lambda: os.times().children_user, "the sender to end")
    own, sender = sum(os.times()[:2]), sum(os.times()[2:4])
    for title, seconds in spent.items():
        print(f"{title:26} {seconds:8.3f} s")
    epochs, rest = len(task.history["loss"]), whole - added
    print(f"It added {added:.1f} s to {rest:.0f} s ({epochs} epochs): {added / rest:.1%}.")
    print(f"Processor time: {own:.0f} s here, and {sender:.1f} s in the sender, with a new store.")


def serve(arguments):
    import mlflow

    from seqkit.cli.loading import find_template
    from seqkit.templates.base import tasks

    Path("own").mkdir()
    Path("own/reviews.py").write_text(OWN)
    Path("own/wording.py").write_text("def loud(text):\n    return text.upper()\n")
    with tracking_server():
        for name in arguments.tasks or [*tasks, "own/reviews.py:Reviews"]:
            cls = find_template(name)
            sample = cls.sample()
            task = cls(**sample.options | {"epochs": 2, "progress": False}).fit(*sample.train)
            version = mlflow.register_model(task.tracked.model_uri, cls.__name__).version
            inputs = sample.inputs[0] if name == "forecast" else sample.inputs
            sent = {
                "clickstream": lambda visits: [{"visit": visit} for visit in visits],
                "speech-commands": lambda clips: [
                    {"samples": x.tolist(), "rate": r} for x, r in clips
                ],
            }.get(name, lambda same: same)(inputs)
            options = {"seed": 1} if name == "language-model" else {}
            body = json.dumps({"inputs": sent, "params": options}, default=lambda x: x.tolist())
            uri = f"models:/{cls.__name__}/{version}"
            with Server("models", "serve", "-m", uri, "--env-manager", "local") as server:
                headers = {"Content-Type": "application/json"}
                request = urllib.request.Request(
                    f"{server.address}/invocations", body.encode(), headers
                )
                answers = json.load(urllib.request.urlopen(request))["predictions"]
            if answers != task.predict(inputs, **options):
                sys.exit(f"{uri} answers differently: {answers!s:.300}")
            print(f"{uri} answers as the template does: {answers!s:.60}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (outage, cost, serve)}
    for job, each in parsers.items():
        each.set_defaults(job=job)
    parsers[cost].add_argument("task")
    parsers[cost].add_argument("data", nargs="+", type=os.path.abspath)
    parsers[cost].add_argument("--set", action="append", default=[])
    parsers[serve].add_argument("tasks", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["SEQKIT_TRACKING_DIR"] = f"{folder}/records"
        arguments.job(arguments)


if __name__ == "__main__":
    main()
