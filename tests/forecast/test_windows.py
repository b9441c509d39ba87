"""Windows, metrics and anomaly scores, with NumPy functions in place of a network."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from seqkit.errors import DataWarning, InputError
from seqkit.templates import Forecast

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore::UserWarning")]


def prepare(data, validation=(), **options):
    return Forecast(**options).prepare((data,), validation, None)


def drifting(horizon):
    """Continues the window's mean slope, with an interval of half its deviation."""

    def run(inputs):
        history = inputs["history"]
        line = -history[:, :1] / history.shape[1] * np.arange(1, horizon + 1)
        return line[..., None] + [-0.5, 0, 0.5]

    return run


def walk(rows, seed=0):
    values = np.random.default_rng(seed).standard_normal((rows, 2)).cumsum(axis=0) * [1, 50]
    times = pd.date_range("2024-01-01", periods=rows, freq="h")
    return pd.DataFrame({"time": times, "a": values[:, 0], "b": values[:, 1]})


@given(st.integers(0, 2**32 - 1), st.integers(2, 12), st.integers(1, 5))
def test_windows_equal_slices_of_the_dense_series(seed, lookback, horizon):
    rng = np.random.default_rng(seed)
    dense = rng.standard_normal((2, 120, 2))
    dense[rng.random(dense.shape) < 0.1] = np.nan
    kept = rng.random((2, 120)) < 0.8
    kept[:, 40 : rng.integers(40, 90)], kept[:, :2] = False, True
    dense[~kept] = np.nan
    ids, steps = kept.nonzero()
    table = {"series": ids, "step": steps, "a": dense[kept][:, 0], "b": dense[kept][:, 1]}
    task = prepare(table, lookback=lookback, horizon=horizon, season=1)[0]
    series = task.reader.read(table)
    windows = task.windows(series, [np.arange(len(each)) for each in series])
    padded = np.pad(dense, ((0, 0), (lookback - 1, horizon), (0, 0)), constant_values=np.nan)
    places = zip(ids, steps, strict=True)
    expected = np.concatenate([padded[i, t : t + lookback + horizon].T for i, t in places])
    index = np.arange(len(windows))
    np.testing.assert_array_equal(windows.past(index), expected[:, :lookback])
    np.testing.assert_array_equal(windows.targets(index), expected[:, lookback:])
    inputs = windows.batch(index).inputs
    np.testing.assert_array_equal(inputs["observed"], ~np.isnan(expected[:, :lookback]))
    assert np.isfinite(inputs["history"]).all()


def test_evaluate_scores_what_predict_returns_as_scikit_learn_does():
    frame, run = walk(130), drifting(4)
    frame.loc[[104, 117], "a"] = np.nan
    task = prepare(frame[:90], (frame[90:110],), lookback=30, horizon=4)[0]
    records = [r for end in range(110, 127) for r in task.describe(run, frame[:end])]
    made = pd.DataFrame(records).astype({"time": frame["time"].dtype})
    made = made.merge(frame.melt("time")).dropna()
    actual, spread = made["value"], made["variable"].map(frame[:90][["a", "b"]].std(ddof=0))
    expected = {"windows": 34, "coverage_nominal": 0.8}
    for column in ("forecast", "naive", "seasonal_naive"):
        prefix = "" if column == "forecast" else f"{column}_"
        expected[f"{prefix}mse"] = metrics.mean_squared_error(actual, made[column])
        expected[f"{prefix}mae"] = metrics.mean_absolute_error(actual, made[column])
        scaled = metrics.mean_squared_error(actual / spread, made[column] / spread)
        expected[f"{prefix}mse_scaled"] = scaled
    expected["coverage"] = actual.between(made["q10"], made["q90"]).mean()
    expected["pinball_scaled"] = np.mean(
        [
            metrics.mean_pinball_loss(actual / spread, made[f"q{q}"] / spread, alpha=q / 100)
            for q in (10, 50, 90)
        ]
    )
    assert task.evaluate(run, frame) == pytest.approx(expected)
    assert task.evaluate(run, frame[110:], frame[50:110]) == pytest.approx(expected)
    last = pd.DataFrame(records[-4:])
    assert last["seasonal_naive"].tolist() == frame["b"][102:106].tolist()
    assert set(last["naive"]) == {frame["b"][125]}


@pytest.mark.parametrize(("start", "timed"), [(80, True), (60, True), (80, False)])
def test_validation_looks_back_into_training_and_is_no_target_of_it(start, timed):
    steps = np.arange(100.0)
    data = pd.DataFrame({"step": steps, "y": steps}) if timed else steps
    _, train, validation = prepare(data[:80], (data[start:],), lookback=10, horizon=3)
    first = np.array([0])
    assert validation.past(first).tolist() == [list(range(70, 80))]
    assert validation.targets(first).tolist() == [[80, 81, 82]]
    assert np.nanmax(train.targets(np.arange(len(train)))) == 79


def test_evaluate_scores_no_row_that_fit_was_given():
    steps, run = np.arange(100.0), drifting(3)
    task = prepare(steps[:60], (steps[60:80],), lookback=10, horizon=3)[0]
    assert task.evaluate(run, steps)["windows"] == 18

    # One series has ended, and has no new row.
    ended, growing = walk(80).assign(series="ended"), walk(100, 1).assign(series="growing")
    task = prepare([ended, growing[:80]], lookback=10, horizon=3)[0]
    assert task.evaluate(run, ended, growing) == pytest.approx(task.evaluate(run, growing))
    with pytest.warns(DataWarning, match="may not be held out"):
        task.evaluate(run, ended)


def test_empty_rows_at_the_end_do_not_use_up_the_held_out_share():
    values = np.r_[np.arange(100.0), np.full(30, np.nan)]
    _, _, validation = prepare(values, lookback=10, horizon=3)
    assert validation.targets(np.r_[0]).tolist() == [[90, 91, 92]]


@pytest.mark.parametrize(("factor", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e12)])
def test_forecasts_follow_the_units(factor, shift):
    values, run = walk(60)[["a", "b"]].to_numpy(), drifting(3)
    plain, moved = (
        pd.DataFrame(prepare(x, lookback=10, horizon=3)[0].predict(run, x))
        for x in (values, values * factor + shift)
    )
    for column in ("q10", "forecast"):
        np.testing.assert_allclose((moved[column] - shift) / factor, plain[column], atol=1e-3)


@pytest.mark.parametrize("width", [0.7, 2.5])
def test_intervals_move_towards_their_coverage_on_new_rows_only(width):
    noise = np.random.default_rng(0).standard_normal(3000)
    task = prepare(noise[:1000], lookback=200, horizon=4)[0]

    def run(inputs):
        mean = inputs["history"].mean(axis=1)[:, None, None]
        return mean + np.tile([-width, 0, width], (4, 1))

    fixed = np.mean(np.abs(noise) < width)
    assert abs(task.evaluate(run, noise)["coverage"] - 0.8) < 0.9 * abs(fixed - 0.8)
    record = task.predict(run, noise[:1000])[0]
    assert record["q90"] - record["q50"] == pytest.approx(width * noise[:900].std())


def test_short_and_empty_histories_and_missing_variables():
    frame, run = walk(100), drifting(3)
    task = prepare(frame, lookback=10, horizon=3)[0]
    with pytest.warns(DataWarning, match="looks back 10 steps"):
        records = task.predict(run, frame[["b", "time", "a"]][:1], horizon=1)
    assert [r["forecast"] for r in records] == [frame["a"][0], frame["b"][0]]
    with pytest.warns(DataWarning, match="No forecast for.*'b'"):
        records = task.predict(run, frame.assign(b=frame["b"][:50]))
    assert [r["q90"] is None for r in records] == [False] * 3 + [True] * 3
    with pytest.raises(InputError, match=r"variables \['a', 'b'\]"):
        task.predict(run, frame[["time", "a"]])
    with pytest.raises(InputError, match="up to 3 steps"):
        task.predict(run, frame, horizon=4)


@pytest.mark.parametrize(("wave", "season"), [(0, 1), (3, 17)])
def test_the_season_of_bare_numbers(wave, season):
    steps = np.arange(600)
    noise = np.random.default_rng(0).standard_normal(600)
    assert prepare(steps / 9 + noise + wave * np.sin(2 * np.pi * steps / 17))[0].season == season


@given(st.integers(0, 2**32 - 1), st.integers(100, 299))
def test_anomaly_scores_ignore_what_follows(seed, end):
    frame, run = walk(300, seed).drop(range(70, 80)), drifting(3)
    task = prepare(frame[:60], lookback=10, horizon=3)[0]
    early = task.anomalies(run, frame.loc[:end], threshold=0)
    assert len(early) > 50
    assert early == task.anomalies(run, frame, threshold=0)[: len(early)]


def test_noise_raises_no_alarm_and_a_step_in_a_flat_line_does():
    noise = np.random.default_rng(0).standard_normal(20_000)
    task, run = prepare(noise[:99], lookback=10, horizon=3)[0], drifting(3)
    assert task.anomalies(run, noise) == []
    [point] = task.anomalies(run, np.r_[np.full(200, 0.1), 0.2])
    assert (point["time"], point["expected"]) == (200, 0.1)
    assert np.isfinite(point["score"])


@given(st.integers(0, 2**32 - 1), st.sampled_from([["a", "b"], ["0", "1"], ["1", "0"], ["y"]]))
def test_plain_numbers_are_read_as_their_frame_is(seed, names):
    values = np.random.default_rng(seed).standard_normal((9, len(names))).squeeze()
    values[seed % 9] = np.nan
    reader, _ = Forecast().config.reader.learn(pd.DataFrame(values, columns=names))
    [expected] = reader.read(pd.DataFrame(values))
    for plain in (values, values.tolist()):
        [found] = reader.read(plain)
        np.testing.assert_array_equal(found.values, expected.values)
        assert found.written(found.times) == expected.written(expected.times)
