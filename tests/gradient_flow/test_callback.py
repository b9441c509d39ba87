"""GradientFlow in a fit: of a Keras model and of TruncatedBPTT, and with MLflow."""

import random
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops
from support.batches import normal

from seqkit import tracking
from seqkit.callbacks import GradientFlow, MLflow
from seqkit.callbacks.gradient_flow import probe
from seqkit.data.batching import Buckets
from seqkit.errors import InputError, SeqkitError
from seqkit.layers import GRU, SimpleRNN
from seqkit.templates import Sentiment
from seqkit.training import TruncatedBPTT

X, Y = normal(8, 6, 2), normal(8, 1)


def elman(factor=1.0, **options):
    start = keras.initializers.Identity(factor)
    layer = SimpleRNN(2, None, recurrent_initializer=start, name="my>rnn", **options)
    return keras.Sequential([keras.Input((None, 2)), layer, keras.layers.Dense(1)])


def test_training_is_unchanged_and_nothing_is_compiled_twice(monkeypatch):
    inputs = keras.Input(batch_shape=(4, 6, 2))
    noisy = keras.layers.Dropout(0.3)(inputs, training=True)
    hidden = GRU(3, stateful=True, recurrent_dropout=0.3, name="gru")(noisy)
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    model.compile(keras.optimizers.SGD(0.5), "mse")
    first = [variable.numpy().copy() for variable in model.variables]

    def train(*callbacks):
        for variable, value in zip(model.variables, first, strict=True):
            variable.assign(value.copy())
        random.seed(0), np.random.seed(0)
        if torch := sys.modules.get("torch"):  # Plain dropout draws from its generator.
            torch.manual_seed(0)
        history = model.fit(X, Y, 4, 3, verbose=0, callbacks=list(callbacks)).history
        return history, [*(v.numpy().copy() for v in model.variables), np.random.random()]

    traces, walk = [], probe.walk
    monkeypatch.setattr(probe, "walk", lambda *arguments: traces.append(1) or walk(*arguments))
    flow = GradientFlow(X[:4], every=2)
    train()  # On torch, Keras's first look at a model draws random numbers.
    (_, expected), (history, found) = train(), train(flow)
    np.testing.assert_equal(found, expected)
    assert len(traces) == 1 or keras.backend.backend() == "torch"  # It compiles nothing.
    assert [report.epoch for report in flow.reports] == [0, 2, 3]
    values = [report.layers["gru"].singular_value for report in flow.reports]
    assert history["flow_singular_value"] == values[1:] and len(set(values)) == 3
    kernel = ops.convert_to_numpy(model.get_layer("gru").cell.recurrent_kernel)
    assert values[-1] == pytest.approx(np.linalg.norm(kernel, 2))


def test_truncated_bptt_supplies_the_sample_and_its_window_is_named_when_it_is_the_limit(capsys):
    trainer, flow = TruncatedBPTT(elman(return_sequences=True), window=8), GradientFlow()
    trainer.compile(keras.optimizers.SGD(0.0), "mse")
    history = trainer.fit(normal(64, 2), normal(64, 1), verbose=0, callbacks=[flow]).history
    assert (flow.report.limit, history["flow_horizon"]) == ("window", [7])
    assert flow.report.layers["my>rnn"].horizon > 8
    assert "The window of 8, not the cell, is the limit" in capsys.readouterr().err

    trainer.model.layers[0].cell.recurrent_kernel.assign(0.2 * np.eye(2))
    report = flow.measure(trainer)
    assert (report.limit, report.horizon) == ("cell", 4)  # 0.2 ** 5 < 0.001 < 0.2 ** 4


def test_a_model_that_is_built_by_fit_is_reported_with_the_weights_that_it_ends_with(capsys):
    model = keras.Sequential(elman(5.0).layers)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    restore = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: model.layers[0].cell.recurrent_kernel.assign(np.eye(2))
    )
    flow = GradientFlow(X)
    model.fit(X, Y, epochs=2, verbose=0, callbacks=[restore, flow])
    verdicts = {report.epoch: report.layers["my>rnn"].verdict for report in flow.reports}
    assert [*verdicts.items()][-2:] == [(2, "explodes"), (None, "holds")]
    assert capsys.readouterr().err.count("gradients explode") == 1


@pytest.mark.once
def test_a_template_samples_its_longest_sequences():
    sequences = [np.ones(length, int) for length in [2, 30, 3, 2, 29, 3]]
    batch = Buckets(sequences, np.zeros(6), 2, count=2, seed=0).sample_inputs()
    assert sorted(batch.sum(axis=1)) == [29, 30]


@pytest.mark.once
def test_numbers_and_plot_reach_mlflow_whoever_owns_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("SEQKIT_TRACKING", "on")
    import mlflow

    client, model, flow = mlflow.MlflowClient(), elman(0.1), GradientFlow(X, verbose=False)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    with mlflow.start_run(experiment_id="0") as own:
        model.fit(X, Y, epochs=2, verbose=0, callbacks=[flow])
        assert client.get_run(own.info.run_id).info.status == "RUNNING"
    tracker = MLflow()  # It comes first, and so closes its run before the other's on_train_end.
    model.fit(X, Y, epochs=2, verbose=0, callbacks=[tracker, flow])
    assert tracking.current() is None
    for run in (own.info.run_id, tracker.run.run_id):
        history = client.get_metric_history(run, "flow/my_rnn/singular_value")
        assert sorted(metric.step for metric in history) == [0, 1, 2]
        assert [metric.value for metric in history] == pytest.approx([0.1] * 3)
        assert "gradients vanish" in client.get_run(run).data.tags["gradient_flow"]
        plot = Path(client.download_artifacts(run, "gradient_flow.png", str(tmp_path)))
        assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.once
@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: GradientFlow(["a text"]), "With a template, leave it out"),
        (lambda: GradientFlow([]), "holds a list"),
        (lambda: GradientFlow(every=0), "every must be a positive integer"),
        (lambda: GradientFlow(floor=2), "floor must be between 0 and 1"),
        (lambda: GradientFlow(X).measure(Sentiment()), "such as task.model"),
        (lambda: GradientFlow(X).measure(keras.Sequential([GRU(2)])), "Build, call or train"),
        (lambda: GradientFlow(X[0]).measure(elman()), "the model refused the sample"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


@pytest.mark.once
def test_a_fit_that_cannot_be_measured_stops_before_its_first_step():
    model = keras.Sequential([keras.Input((6, 2)), keras.layers.SimpleRNN(1)])
    model.compile("sgd", "mse")
    for flow, message in ((GradientFlow(), r"x\[:32\]"), (GradientFlow(X), "seqkit.accelerate")):
        with pytest.raises(InputError, match=message):
            model.fit(X, Y, verbose=0, callbacks=[flow])
        with pytest.raises(SeqkitError, match="no report yet"):
            flow.plot()
    assert int(model.optimizer.iterations.numpy()) == 0


@pytest.mark.once
def test_a_sample_of_padding_is_refused():
    model = keras.Sequential([keras.Input((6, 2)), keras.layers.Masking(), SimpleRNN(1)])
    with pytest.raises(InputError, match="all are masked"):
        GradientFlow(0 * X).measure(model)


@pytest.mark.once
def test_the_manual_runs(capsys):
    page = (Path(__file__).parents[2] / "docs" / "gradient-flow.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "__main__"})
    assert "steps back" in capsys.readouterr().out
    assert Path("gradient_flow.png").exists()
