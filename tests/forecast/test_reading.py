"""Tables as people save them, checked against the values and times that they were made from."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqkit.errors import DataWarning, InputError
from seqkit.templates import Forecast

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore::UserWarning")]

DAYS = pd.date_range("2024-01-05", periods=15)
VALUES = np.arange(15) * 250.25 - 1500


def read(*data, **options):
    return Forecast(**options).config.reader.read(*data)


def file(lines, name="data.csv"):
    with open(name, "w", encoding="utf-8") as handle:
        handle.write("\n".join(lines) + "\n")
    return name


def table(times, **columns):
    return {"time": times, "value": np.arange(len(times)), **columns}


def future(series, count):
    return series.written(series.clock.future(series.times, series.positions, count))


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    ("top", "row", "bottom"),
    [
        (["\ufeffDate;Sales"], lambda d, v: f"{d:%d.%m.%Y};{european(v)}", ["Summe;3.776,25"]),
        (["Report", "", "Made,2024-05-01", "date,sales,note"], '{:%m/%d/%y},"{:,}",ok'.format, []),
        (["when\tsales", "\tEUR"], "{:%d %b %Y}\t{:.2f} €".format, ["Total\t1", "Source: tills"]),
        (["When,Sold", "date,2024"], "{:%F},{}".format, []),
        (["day;sales"], lambda d, v: f"{d:%Y%m%d};{v:_.2f}".replace("_", "\xa0"), []),
        (["Year,Month,Day,sales"], "{0.year},{0.month},{0.day},{1}".format, []),
        (["Date,Time,sales"], "{0:%d/%m/%Y},12:00:00 AM,{1:e}".format, []),
        ([",ds,y"], '{0.day},"{0:%B %d, %Y}",{1}'.format, []),
        ([",sales"], "{:%F},{}".format, []),
        ([",0"], "{:%F},{}".format, []),
        (["When,101"], "{:%Y.%m.%d},{}".format, []),
        (["Date,sales"], lambda d, v: f"{45291 + d.day},{v}", []),
        (["date,sales\r"], lambda d, v: f"{d:%F},{v}" + "\r" * (d.day % 3), []),
        ([], lambda d, v: f"{d:%Y/%m/%d},{f'({-v})' if v < 0 else v}", []),
    ],
)
def test_spellings(top, row, bottom):
    [series] = read(file([*top, *map(row, DAYS, VALUES), *bottom]))
    assert series.written(series.times) == list(DAYS.strftime("%Y-%m-%d"))
    np.testing.assert_array_equal(series.values, VALUES[:, None])


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (",load", ["load"]),
        (",0", ["0"]),
        ("step,Sales 2024", ["Sales 2024"]),
        ("0,1,2", list("012")),
    ],
)
def test_a_header_above_whole_numbers_is_no_data_and_its_commas_part_cells(header, names):
    rows = np.c_[np.arange(9), np.tile([[17, 4], [5, 30], [8, 8]], (3, 1))][
        :, : header.count(",") + 1
    ]
    lines = [",".join(map(str, row)) for row in rows]
    reader, [series] = Forecast().config.reader.learn(file([header, *lines]))
    assert reader.variables == names
    np.testing.assert_array_equal(series.values, rows[:, -len(names) :])


@pytest.mark.parametrize(
    ("name", "numbers", "coming"),
    [
        ("Date", [45200, 45231, 45261, 45292], "2024-02-01"),
        ("Date", [45292, 45292.04167, 45292.08333], "2024-01-01T03:00:00"),
        ("time", [45290, 45291, 45292], 45293),
        ("date", [1, 2, 3], 4),
        ("week", [202350, 202351, 202352, 202401], "2024-01-08"),
    ],
)
def test_numbers_are_dates_where_their_name_says_so(name, numbers, coming):
    [series] = read({name: numbers, "y": np.ones(len(numbers))})
    assert future(series, 1) == [coming]


@pytest.mark.parametrize(
    ("times", "coming"),
    [
        (pd.date_range("2022-01-31", periods=24, freq="ME"), ["2024-01-31", "2024-02-29"]),
        (pd.date_range("2023-01-01", periods=14, freq="BME"), ["2024-03-29", "2024-04-30"]),
        (["2023-07", "2023-08", "2023-09"], ["2023-10-01", "2023-11-01"]),
        (["Oct-23", "Nov-23", "Dec-23", "Feb-24", "Mar-24"], ["2024-04-01", "2024-05-01"]),
        (["Dec-21", "Dec-22", "Dec-23"], ["2024-12-01"]),
        ([202311, 202312, 202401, 202402], ["2024-03-01", "2024-04-01"]),
        (["Q2 2023", "Q3 2023", "Q4 2023"], ["2024-01-01", "2024-04-01"]),
        (pd.period_range("2020Q1", periods=6, freq="Q"), ["2021-07-01", "2021-10-01"]),
        (pd.date_range("2001-01-01", periods=3, freq="YS"), ["2004-01-01", "2005-01-01"]),
        ([1998, 1999, 2000], [2001, 2002]),
        (["2020-W51", "2020-W52", "2020-W53"], ["2021-01-04", "2021-01-11"]),
        (pd.date_range("2024-01-01", periods=9, freq="28D"), ["2024-09-09", "2024-10-07"]),
        (pd.bdate_range("2024-01-01", "2024-01-25").delete(7), ["2024-01-26", "2024-01-29"]),
        (["31.01.2024 23:00", "31.01.2024 24:00"], ["2024-02-01T01:00:00"]),
        ([10, 15, 20, 30, 35], [40, 45]),
        (np.arange(30) / 10, [3, 3.1]),
        (1_700_000_040 + 60 * np.arange(9), [1_700_000_580, 1_700_000_640]),
        ([f"01/{m:02}/{y}" for y in (2022, 2023) for m in range(1, 13)], ["2024-01-01"]),
        (["2024-01-01T22:00+05:30", "2024-01-01T23:00+05:30"], ["2024-01-02T00:00:00+05:30"]),
        (
            pd.date_range("2024-03-25", periods=6, tz="Europe/Berlin"),
            ["2024-03-31T00:00:00+01:00", "2024-04-01T00:00:00+02:00"],
        ),
    ],
)
def test_future_times(times, coming):
    [series] = read(table(times))
    assert future(series, len(coming)) == coming


@given(st.integers(0, 2**32 - 1), st.sampled_from([10, 300, 3600]), st.floats(0, 0.2))
def test_jittered_shuffled_rows_with_gaps_keep_their_steps(seed, step, jitter):
    rng = np.random.default_rng(seed)
    steps = np.r_[0, 1 + np.flatnonzero(rng.random(200) < 0.85)]
    start = pd.Timestamp("2024-06-01")
    seconds = step * (steps + rng.uniform(-jitter, jitter, len(steps)))
    frame = pd.DataFrame({"time": start + pd.to_timedelta(seconds, "s"), "step number": steps})
    [series] = read(frame.sample(frac=1, random_state=seed))
    np.testing.assert_array_equal(series.positions, steps)
    np.testing.assert_array_equal(series.values[:, 0], steps)
    late = pd.Timestamp(future(series, 1)[0]) - start
    assert late.total_seconds() == pytest.approx(step * (steps[-1] + 1), abs=step / 8)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago", "Australia/Sydney"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_year_of_local_times_has_no_gap_or_duplicate(zone, order):
    times = pd.date_range("2023-01-01", "2023-12-31", freq="30min", tz=zone).tz_localize(None)
    with pytest.warns(DataWarning, match="clock change") as caught:
        [series] = read(pd.DataFrame(table(times))[::order])
    assert len(caught) == 1
    np.testing.assert_array_equal(series.positions, np.arange(len(times)))
    np.testing.assert_array_equal(series.values[:, 0], series.positions)


def test_timezone_gives_the_future_its_clock_change():
    times = pd.date_range("2024-03-30", "2024-03-31 00:00", freq="h")
    [series] = read(table(times), timezone="Europe/Berlin")
    assert future(series, 2) == ["2024-03-31T01:00:00", "2024-03-31T03:00:00"]


def test_a_stray_time_in_1970_takes_no_memory():
    times = [pd.Timestamp(0), *pd.date_range("2024-01-01", periods=300, freq="min")]
    Forecast().prepare((table(times),), (), None)  # This imports what it needs.
    tracemalloc.start()
    with pytest.warns(DataWarning, match="1 gap, of 28,401,119 missing steps of 1min"):
        _, train, _ = Forecast().prepare((table(times),), (), None)
    train.batch(np.arange(8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize(("how", "merged"), [("mean", 2), ("sum", 4), ("first", 1), ("last", 3)])
def test_duplicates_are_settled_by_the_option(how, merged):
    [series] = read({"time": [0, 1, 2, 1, 3, 4], "y": [0, 1, 5, 3, 6, 7]}, duplicates=how)
    assert series.values[:, 0].tolist() == [0, merged, 5, 6, 7]


def test_a_longer_step_gathers_rows_by_the_calendar():
    frame = pd.DataFrame(table(pd.date_range("2024-01-10", periods=120)))
    [series] = read(frame, step="1mo", duplicates="sum")
    expected = frame.resample("MS", on="time")["value"].sum()
    assert series.values[:, 0].tolist() == expected.tolist()
    assert future(series, 1) == ["2024-06-01"]


def test_sparse_events_are_gathered_by_the_hour():
    minutes = np.random.default_rng(0).integers(1, 200, 100).cumsum()
    events = pd.Series(1.0, DAYS[0] + pd.to_timedelta(minutes, "min"))
    [series] = read(events, step="1h", duplicates="sum")
    expected = events.resample("h").sum(min_count=1).dropna()
    assert series.written(series.times) == list(expected.index.strftime("%FT%T"))
    assert series.values[:, 0].tolist() == expected.tolist()


def test_a_series_called_total_is_no_row_of_totals():
    rows = [f"{month} 2024,{name},1" for month in ("Jan", "Feb") for name in ("Max Mara", "Total")]
    series = read(file(["month,series,y", *rows, ",Total,4"]))
    assert [(each.name, len(each)) for each in series] == [("Max Mara", 2), ("Total", 2)]


def test_a_folder_gives_its_tables_and_no_backups(tmp_path):
    for name in ("A.CSV", "b.csv", "b.csv.bak", ".c.csv"):
        file(["t,y", "1,1", "2,2"], name)
    assert [each.name for each in read(tmp_path)] == ["A", "b"]


def test_series_come_from_ids_files_and_arrays():
    rows = [
        f"{d:%F},{s},{i},{n},fine" for n, d in enumerate(DAYS) for s in (7, "007") for i in "ab"
    ]
    with pytest.warns(DataWarning, match=r"Left out the columns \['note'\]"):
        series = read(file(["date,Store,item,units,note", *rows]))
    assert [each.name for each in series] == ["7/a", "7/b", "007/a", "007/b"]
    assert all(each.values[:, 0].tolist() == list(range(15)) for each in series)

    lines = [f"{d:%F},{n}" for n, d in enumerate(DAYS)]
    parts = {"a": lines[:8], "b": lines[8:], "c": lines}
    a, b, c = (file(["date,y", *rows], f"{name}.csv") for name, rows in parts.items())
    assert [each.name for each in read(a, c)] == ["a", "c"]
    assert [len(each) for each in read(b, a)] == [15]

    cube = np.arange(60.0).reshape(2, 10, 3)
    for data, expected in [
        (cube, cube),
        (cube[0].tolist(), cube[:1]),
        ([cube[0, :, 0], cube[1, :4, 0]], [cube[0, :, :1], cube[1, :4, :1]]),
        (pd.Series(VALUES, DAYS), [VALUES[:, None]]),
        ([1, None, 3], [[[1], [np.nan], [3]]]),
        (["date;y", "2024-01-01;1,5", "2024-01-02;NA"], [[[1.5], [np.nan]]]),
    ]:
        for each, values in zip(read(data), expected, strict=True):
            np.testing.assert_array_equal(each.values, values)


def test_an_empty_line_in_a_single_column_is_a_missing_step():
    [series] = read(file(["load", "1,5", "", "2,5", "3,5", ""]))
    np.testing.assert_array_equal(series.values[:, 0], [1.5, np.nan, 2.5, 3.5])


def test_later_files_are_read_as_the_training_file_was():
    lines = [f"{d:%d/%m/%Y};{european(v)}" for d, v in zip(DAYS, VALUES, strict=True)]
    reader, _ = Forecast().config.reader.learn(file(["date;y", *lines]))
    [series] = reader.read(file(["date;y", "01/02/2024;1.250", "02/02/2024;1.500"]))
    assert (future(series, 1), series.values[0, 0]) == (["2024-02-03"], 1250)


def test_a_first_row_that_may_be_pandas_s_names_is_reported():
    with pytest.warns(DataWarning, match="first row .* is read as data"):
        read(file(["0", "3.5", "4.5", "2.5"]))


def test_clean_data_raises_no_warning():
    with warnings.catch_warnings(action="error"):
        read(file(["date,y", *map("{:%F},{}".format, DAYS, VALUES)]))


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["date,y", "01/02/2024,1", "02/02/2024,2"], {}, "01/02/2024.*option day_first"),
        (["date;y", "2024-01-01;1.250", "2024-01-02;7"], {}, "'1.250'.*option decimal"),
        (["t,y", "1,1", "2,oops", "3,3"], {}, "Row 2 .*'oops' in the column 'y'"),
        (["t,y", "1,1", "2,inf", "3,3"], {}, "Row 2 .*finite"),
        (["date,y", "2024-02-28,1", "2024-02-30,2"], {}, "Row 2 .*'2024-02-30'"),
        (["date,y", *(f"24-01-{day},1" for day in range(11, 19))], {}, "four digits"),
        (["time,y", "10:30,1", "10:31,2"], {}, "Row 1 .*'10:30'"),
        (["time,y", "2024-01-01T01:00Z,1", "2024-01-01T02:00,2"], {}, "offset"),
        (["date,y", "2024-01-01,a", "2024-01-02,b"], {}, "no column of numbers"),
        (["date,y", "Jan 30,1", "Jan 31,2", "Feb 01,3"], {}, "'Jan 30'.*no year"),
        (["id,2024-01,2024-02,2024-03", "a,1,2,3", "b,4,5,6"], {}, "column for each time"),
        (["country,2021,2022,2023", "a,1,5,3", "b,4,5,7"], {}, "column for each time"),
        (["id,d_1,d_2,d_3", "a,1,2,3", "b,4,5,6"], {}, "column for each time"),
        (["Load", *(f"{t},{t * 7 % 10}0" for t in range(9))], {}, "a step and a value"),
        ([f"{t} {100 + t * 7}" for t in range(1, 9)], {}, "a step and a value"),
        (["date,y"], {}, "no rows of data"),
        (["t,y", "1,1", "2,2"], {"value_columns": "z"}, "no column 'z'"),
        (["t,y", "1,1", "2,2"], {"step": "1h"}, "option step"),
        (["time,y", "2024-03-31 02:30,1"], {"timezone": "Europe/Berlin"}, "skipped"),
    ],
)
def test_bad_tables(lines, options, message):
    with pytest.raises(InputError, match=message):
        read(file(lines), **options)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"quantiles": "0.6,0.9"}, None, "both sides of 0.5"),
        ({"quantiles": [10, 90]}, None, "between 0 and 1"),
        ({"timezone": "Mars/Olympus"}, None, "option timezone"),
        ({"horizon": 24}, np.arange(20), "15 rows to train on.*lower the option horizon"),
        ({}, np.zeros((2, 2, 2, 2)), "arrays of"),
        ({}, [], "no series"),
        ({}, [table(t, id="a") for t in (DAYS, DAYS.tz_localize("EST"))], "different ways"),
        ({}, "absent.csv", "absent.csv cannot be read"),
        ({}, [table(DAYS), table(pd.date_range("2024", periods=99, freq="h"))], "steps of 1d"),
    ],
)
def test_bad_arguments(options, data, message):
    with pytest.raises(InputError, match=message):
        Forecast(**options).fit(data)
