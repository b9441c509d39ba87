"""Training on each backend. A fit costs a compilation, so the tests share a few."""

import keras
import numpy as np
import pandas as pd
import pytest

import seqkit
from seqkit.errors import DataWarning, InputError
from seqkit.templates import Forecast
from seqkit.templates.forecast.batches import WindowBatches
from seqkit.templates.forecast.paths import Paths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def meter():
    """Synthetic hours on weekdays, with an outage and empty cells. The clocks go back once."""
    times = pd.date_range("2024-09-02", "2024-12-20 23:00", freq="h", tz="Asia/Jerusalem")
    rng, hours = np.random.default_rng(0), np.arange(len(times))
    load = 500 + 100 * (hours % 12 < 6) + rng.normal(0, 3, len(times))
    frame = pd.DataFrame({"time": times, "load": load, "limit": 7.5})
    frame.loc[rng.choice(len(frame) - 50, 20, replace=False), "load"] = np.nan
    return frame[~times.day_of_week.isin([4, 5])].drop(range(500, 700), errors="ignore")


class Sampled(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.inputs = self.model.sample_inputs()


@pytest.fixture(scope="module")
def trained():
    frame, sampled = meter(), Sampled()
    options = {"quantiles": [0.1, 0.25, 0.75, 0.9], "progress": False, "learning_rate": 0.01}
    task = Forecast(lookback=36, horizon=8, season=12, epochs=3, **options)
    with pytest.warns(DataWarning) as caught:
        task.fit(frame[:-500], callbacks=[sampled])
    assert sampled.inputs["history"].shape == (32, 36)
    return task, frame, " ".join(str(warning.message) for warning in caught)


@pytest.fixture(scope="module")
def ramps():
    """Models of 0 to 99, the second with the held-out part multiplied by 1,000."""
    steps = np.arange(100.0)
    options = {"lookback": 10, "horizon": 3, "epochs": 1, "units": 8, "progress": False}
    return [Forecast(**options).fit(steps * np.where(steps < 90, 1, n)) for n in (1, 1000)]


def test_learns_and_its_intervals_hold(trained):
    task, frame, _ = trained
    load = frame.assign(limit=np.nan)
    scores = task.evaluate(load)
    assert scores["mae"] < 7 < 50 < scores["naive_mae"]
    assert 0.7 < scores["coverage"] < 0.9
    calibration = task.model.get_layer("calibration")
    fitted = calibration.get_weights()
    for share in (0, 1):
        calibration.share.assign(np.full(6, share))
        alone = task.evaluate(load)["mae"]
        calibration.set_weights(fitted)
        assert alone < 15


def test_a_short_history_gets_intervals_that_hold(trained):
    task, frame, _ = trained
    pieces = [frame[-start:][:16].assign(limit=np.nan) for start in range(20, 110, 7)]
    scores = task.evaluate(*(piece.assign(series=n) for n, piece in enumerate(pieces, 1)))
    assert scores["windows"] == len(pieces)
    assert scores["coverage"] > 0.6


def test_quantiles_do_not_cross_and_a_constant_stays(trained):
    task, frame, _ = trained
    made = pd.DataFrame(task.predict([frame, frame[:5], frame.assign(load=frame["load"] ** 9)]))
    levels = made[["q10", "q25", "q50", "q75", "q90"]]
    assert (np.diff(levels[made["variable"] == "load"]) > 0).all()
    assert (levels[made["variable"] == "limit"] == 7.5).all(axis=None)
    alone = pd.DataFrame(task.predict(frame))
    np.testing.assert_allclose(alone["forecast"], made["forecast"][:16], rtol=1e-5)


def test_gaps_are_reported_and_masked(trained):
    task, frame, report = trained
    hours = (frame["time"] - frame["time"][0]) // pd.Timedelta("1h")
    gaps = hours[:-500].diff()[lambda steps: steps > 1] - 1
    assert f"{len(gaps)} gaps, of {gaps.sum():,.0f} missing steps of 1h" in report
    assert f"{{'load': {frame['load'][:-500].isna().sum()}}}" in report

    # Values that count the hours show any target that is not the value of its own hour.
    _, train, _ = task.prepare((frame.assign(load=hours, limit=hours),), (), task.preprocessor)
    index = np.arange(len(train))
    expected = train.past(index)[:, -1:] + np.arange(1, 9)
    expected[~np.isin(expected, hours[: len(train.series[0])])] = np.nan
    np.testing.assert_array_equal(train.targets(index), expected)
    _, targets, weights = WindowBatches(train, 256, False, 0)[0]
    assert 0 < weights.mean() < 1
    assert (targets[weights == 1] > 0).all()


def test_duplicates_are_refused_by_name(trained):
    task, frame, _ = trained
    doubled = pd.concat([frame, frame[30:31]])
    for use in (Forecast().fit, task.predict, task.evaluate):
        with pytest.raises(InputError, match=r"2024-09-03T06:00:00\+03:00.*option duplicates"):
            use(doubled)
    assert task.predict(doubled, duplicates="first") == task.predict(frame)


def test_a_clock_change_is_accepted_in_any_spelling(trained):
    task, frame, _ = trained
    frame = frame[frame["time"] < "2024-10-27 06:00"]
    naive = frame.assign(time=frame["time"].dt.tz_localize(None))
    assert naive["time"].duplicated().sum() == 1
    frame.to_csv("offsets.csv", index=False)
    naive[::-1].to_csv("naive.csv", index=False)
    made = [pd.DataFrame(task.predict(data)) for data in (frame, "offsets.csv", "naive.csv")]
    for other in made[1:]:
        np.testing.assert_allclose(other["forecast"], made[0]["forecast"])
    times = [each["time"][0] for each in made]
    assert times == ["2024-10-27T06:00:00+02:00"] * 2 + ["2024-10-27T06:00:00"]


def test_anomalies_are_the_points_that_break_the_pattern(trained):
    task, frame, _ = trained
    stream = frame.copy()
    # An ordinary value, at the wrong time of day.
    row = stream[-30:-20]["load"].idxmin()
    assert task.anomalies(stream) == []
    stream.loc[row, "load"] = 600
    first = task.anomalies(stream)[0]
    assert (first["time"], first["value"]) == (stream["time"][row].isoformat(), 600)
    assert first["expected"] == pytest.approx(500, abs=25)


def test_held_out_values_set_the_calibration_and_no_scaler_or_other_weight(ramps):
    plain, inflated = ramps
    assert plain.preprocessor.spreads == inflated.preprocessor.spreads
    assert plain.preprocessor.spreads == {"0": [pytest.approx(np.arange(90).std())]}
    # They choose the epoch too, so these models have only one.
    pairs = zip(plain.model.weights, inflated.model.weights, strict=True)
    changed = {a.name for a, b in pairs if not np.array_equal(a.numpy(), b.numpy())}
    assert {"stretch"} <= changed <= {"share", "stretch"}


def test_values_after_the_cutoff_reach_no_forecast_interval_or_anomaly_score(trained):
    task, frame, _ = trained
    cutoff, scorer = len(frame) - 100, task.preprocessor
    inflated = frame.copy()
    inflated.iloc[cutoff:, 1:] *= 1000
    # This is how `evaluate` forecasts, with the later rows in the same table.
    windows = scorer.windows(scorer.reader.read(inflated), [np.arange(cutoff - 1, len(frame))])
    at_cutoff = scorer.adapted(task.run, windows)(np.arange(2)).reshape(16, 5)
    expected = pd.DataFrame(task.predict(frame[:cutoff])).filter(like="q")
    np.testing.assert_allclose(at_cutoff, expected, rtol=1e-5)
    early, whole = (
        task.anomalies(x[-300:][:n], threshold=0) for x, n in [(frame, 200), (inflated, 300)]
    )
    scores = [point["score"] for point in whole]
    assert scores[: len(early)] == pytest.approx([point["score"] for point in early], abs=1e-3)
    assert len(early) > 200 and scores[len(early)] > 100


def test_held_out_values_that_never_move_leave_the_intervals_their_width(ramps):
    task = ramps[1]
    _, _, still = task.prepare((np.minimum(np.arange(100.0), 70),), (), task.preprocessor)
    paths = Paths(task.model, task.run, task.preprocessor, still)
    before = paths.calibration.get_weights()
    paths.validate()
    paths.calibrate_short_histories()
    np.testing.assert_array_equal(paths.calibration.get_weights(), before)


def test_windows_of_a_ramp_and_the_naive_forecast(ramps):
    task, steps = ramps[0], np.arange(100.0)
    [series] = task.preprocessor.reader.read(steps)
    windows = task.preprocessor.windows([series], [task.preprocessor.scored_ends(series)])
    index = np.arange(len(windows))
    assert windows.past(index)[0].tolist() == list(range(10))
    assert windows.targets(index)[[0, -1]].tolist() == [[10, 11, 12], [97, 98, 99]]
    scores = task.evaluate(steps)
    assert (scores["windows"], scores["naive_mae"]) == (88, 2)
    assert scores["naive_mse"] == pytest.approx(14 / 3)
    records = task.describe(steps)
    assert [(r["time"], r["naive"]) for r in records] == [(100, 99), (101, 99), (102, 99)]
    assert [r["forecast"] for r in records] == pytest.approx([100, 101, 102], abs=0.05)


@pytest.mark.once
def test_a_decoder_may_have_other_states():
    class Wide(Forecast):
        def build_decoder(self, units):
            return seqkit.layers.LSTM(units + 3, return_sequences=True)

    task = Wide(lookback=50, horizon=7, units=4)
    task._preprocessor, train, _ = task.prepare((np.arange(99),), (), None)
    assert task.build_network(train).output.shape == (None, 7, 3)


def test_saves_and_loads(trained):
    task, frame, _ = trained
    task.save("model")
    assert seqkit.load("model").predict(frame) == task.predict(frame)
