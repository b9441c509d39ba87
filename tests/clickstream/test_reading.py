"""Every form of data gives the same visits, and what is left out is counted."""

import csv
import gzip
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqkit.data.clicks.visits import Visits
from seqkit.errors import DataWarning, InputError
from seqkit.templates import Clickstream

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error::seqkit.errors.DataWarning")]
# In the order in which they end.
VISITS = [["007", "7", "007"], ["NA", "7"]]
some_visits = st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=30), min_size=1, max_size=9)


def read(*data, **options):
    return list(Clickstream(**options).config.reader.visits(*data))


def file(text, name="data.csv"):
    Path(name).write_text(text, "utf-8", newline="")
    return name


def log(header, times, mark=","):
    """`VISITS` at five rising times, out of order."""
    rows = zip("aabab", ["007", "7", "NA", "007", "7"], times, strict=True)
    lines = [",".join(row) for row in rows]
    return "\n".join([header, *(lines[at] for at in (4, 1, 3, 0, 2))]).replace(",", mark)


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("SessionId,ItemId,Time", ["8", "9", "10", "11.5", "100"]),
        ("visit,Product ID,event_time", [str(1_700_000_000_000 + n) for n in range(5)]),
        ("user_id,sku,when", [f"2024-01-{day:02} 10:00:00" for day in (1, 2, 9, 10, 31)]),
        ("case,activity,date", ["30/01/2024", "31/01/2024", "1/2/2024", "2/2/2024", "1/3/2024"]),
        (
            "session,page,timestamp",
            [f"2024-01-01T{at}" for at in ("12:00+05:00", "08:00Z", "09:00Z", "05:00-05:00")]
            + ["2024-01-02T00:00Z"],
        ),
        (
            "session,item,Date,Time",
            [f"2024-01-01,{at}" for at in ("12:05 AM", "9:00 AM", "10:00 AM", "1:00 PM")]
            + ["2024-01-02,1:00 AM"],
        ),
        (
            "session,item,minute,hour,date",
            [f"{at},2024-01-01" for at in ("50,8", "9,9", "10,9", "0,10", "5,23")],
        ),
        ("session,item,time,date", ["5,81109", "6,81109", "1,81110", "7,81109", "2,81110"]),
        (
            "session,item,Time,Date,Month",
            ["9:00,2,Jan", "8:00,30,Jan", "7:00,1,Feb", "6:00,2,Feb", "5:00,1,Apr"],
        ),
        (
            "session,item,day,month,year,time",
            ["2,1,23,9:00", "1,2,23,8:00", "1,1,24,7:00", "2,1,24,6:00", "2,1,24,6:30"],
        ),
        ("session,item,view_time,began", [f"{9 - n},2024-01-01 10:0{n}" for n in range(5)]),
        # The time frame begins again in each visit, and does not order the visits.
        (
            "session_id,item_id,timeframe,eventdate",
            ["90,2016-05-01", "100,2016-05-01", "5,2016-05-02", "2000,2016-05-01", "40,2016-05-02"],
        ),
    ],
)
def test_a_log_is_sorted_by_its_times(header, times):
    assert read(file(log(header, times))) == VISITS


def test_a_log_as_a_spreadsheet_saves_it():
    text = log("SESSION ID,ITEM ID,TIME", "12345", ";").replace("\n", "\r\n")
    with pytest.warns(DataWarning, match="1 row of data.csv above its header"):
        assert read(file(f"\ufeffClicks in May;;\r\n;;\r\n{text}\r\n;;\r\n")) == VISITS
    Path("log.tsv.gz").write_bytes(gzip.compress(log("sid,iid,ts", "12345", "\t").encode()))
    assert read("log.tsv.gz") == VISITS


def test_the_session_wins_over_the_user_and_the_item_over_the_event():
    rows = "user_id,visit_id,event,product,time\nu,1,view,a,1\nu,1,view,b,2\nu,2,buy,c,3"
    assert read(file(rows)) == [["a", "b"], ["c"]]
    options = {"session_column": "user_id", "item_column": "event"}
    assert read(file(rows), **options) == [["view", "view", "buy"]]


def test_options_choose_the_time_and_settle_the_dates():
    name = file("session,item,time,n\n1,a,01/02/2024,2\n1,b,02/01/2024,1")
    assert read(name, day_first=False) == [["a", "b"]]
    assert read(name, day_first=True) == read(name, time_column="n") == [["b", "a"]]
    with pytest.raises(InputError, match="day_first"):
        read(name)


def test_a_pause_ends_a_visit():
    times = pd.to_datetime(["2024-01-01 10:00", "2024-01-01 10:30", "2024-01-01 11:01"])
    frame = pd.DataFrame({"user": 1, "item": [1, 2, 3], "time": times})
    assert read(frame) == [[1, 2, 3]] and read(frame, gap=30) == [[1, 2], [3]]
    parts = {"date": "2024-01-01", "hour": times.hour, "minute": times.minute}
    in_parts = frame.drop(columns="time").assign(**parts)
    said_twice = frame.assign(timestamp=times, time=times.strftime("%H:%M"), **parts)
    assert read(in_parts, gap=30) == read(said_twice, gap=30) == [[1, 2], [3]]
    for coarse in ([1, 2, 3], ["2024-01-01", "2024-01-02", "2024-01-03"]):
        with pytest.raises(InputError, match="gap needs a column of dates"):
            read(frame.assign(time=coarse), gap=30)


def test_a_duration_neither_orders_clicks_nor_drops_them():
    times = ["2024-01-01 10:00", "2024-01-01 10:00", "2024-01-01 10:01"]
    columns = {"session": [1] * 3, "item": list("abc"), "timestamp": times}
    for name in ("elapsed_ms", "view_time"):
        assert read(columns | {name: [9, 2, None]}) == [list("abc")]


def test_ties_keep_the_order_of_a_log_that_runs_either_way():
    frame = pd.DataFrame({"session": 1, "item": list("abcd"), "time": [1, 1, 2, 3]})
    assert read(frame) == read(frame[::-1]) == [list("abcd")]
    later = frame.assign(session=2, time=frame["time"] + 9)
    assert read([frame[::-1], later[::-1]]) == [list("abcd")] * 2
    with pytest.warns(DataWarning, match="3 clicks have the same time"):
        assert read(frame.assign(time=1, step="checkout")) == [list("abcd")]


def test_a_visit_goes_on_in_the_next_file():
    Path("days").mkdir()
    file("session,item,time\n1,c,3\n2,d,4", "days/10.csv")
    file("time,session,item\n1,1,a\n2,1,b", "days/9.csv")
    assert read("days") == read(["days/9.csv", Path("days/10.csv")]) == [["a", "b", "c"], ["d"]]
    file("", "days/9.done")
    file("session,item,time\n", "days/11.csv")
    file("Clicks of two days", "days/README")
    with pytest.warns(DataWarning, match="1 files .* such as README"):
        assert read(["days"]) == [["a", "b", "c"], ["d"]]
    with pytest.raises(InputError, match="day 8 cannot be read"):
        read(["days/9.csv", "day 8"])


def test_numbered_files_of_visits_come_in_their_order():
    Path("days").mkdir()
    file("c d", "days/day10.txt")
    file("a b", "days/day9.txt")
    assert read("days") == [["a", "b"], ["c", "d"]]


def test_a_log_with_a_dict_for_each_click():
    rows = list(csv.DictReader(log("session,item,time", "12345").splitlines()))
    assert read(rows) == read(file(json.dumps(rows, indent=1))) == VISITS
    assert read(file("\n".join(map(json.dumps, rows)), "log.jsonl"), layout="log") == VISITS


def test_incomplete_rows_are_counted():
    rows = "session,item,time\n1,a,1\n1,,2\nNA,b,3\n1,b,soon\n1,c,5\n1,d,6\n1,e,7\n1,NULL,8"
    with pytest.warns(DataWarning, match="4 of the 8 rows .* such as row 2"):
        assert read(file(rows)) == [["a", "c", "d", "e"]]
    with pytest.warns(DataWarning, match="no column of times"):
        assert read(file("session,item,price\n1,b,9\n1,a,2")) == [["b", "a"]]
    with pytest.warns(DataWarning, match="times of day and no dates"):
        assert read(file("session,item,time\n1,b,23:59\n1,a,0:01")) == [["a", "b"]]


def test_frames_keep_their_ids_types():
    big = 2**60 + 1
    columns = {"session": [1, 1, 1], "item": [big, None, 3], "time": [2, 3, 1]}
    with pytest.warns(DataWarning, match="1 of the 3 rows"):
        assert read(columns) == [[3, big]]
        assert read(pd.DataFrame(columns | {"item": pd.array([big, None, 3])})) == [[3, big]]
        (visit,) = read(pd.DataFrame(columns | {"item": [5, np.nan, 3]}))
    assert visit == [3, 5] and {*map(type, visit)} == {int}
    with pytest.raises(InputError, match="lost digits"):
        read(pd.DataFrame(columns))


@pytest.mark.parametrize(
    "text",
    [
        "007 7  007\nNA 7\n",
        "\ufeff007\t7\t007\r\n\r\nNA\t7",
        "007, 7, 007\nNA, 7\n",
        '"007";"7";"007"\n"NA";"7";\n',
        '["007", "7", "007"]\n["NA", "7"]\n',
        "\n".join(map(str, VISITS)),
        "\n".join(f'"{visit}"' for visit in VISITS),
        json.dumps(VISITS),
        json.dumps(VISITS, indent=1),
    ],
)
def test_a_visit_on_each_line(text):
    assert read(file(text)) == VISITS


def test_lists():
    assert read(VISITS) == read(pd.Series(VISITS)) == read(["007 7 007", "NA 7"]) == VISITS
    assert read(np.array([[1, 2], [3, 1]]), [(np.int64(4), "x")]) == [[1, 2], [3, 1], [4, "x"]]
    assert read(["Home page, Cart", "Cart"]) == [["Home page", "Cart"], ["Cart"]]
    assert read(["Home page,My cart", "My cart"]) == [["Home page", "My cart"], ["My cart"]]
    assert read(["[start] [stop]"]) == [["[start]", "[stop]"]]


@pytest.mark.parametrize(
    "text",
    [
        "1,2014-04-07T10:51:09Z,5\n1,2014-04-07T10:54:09Z,6\n2,2014-04-07T13:56:37Z,5",
        "\n".join(f"{row // 4} {row * 7 % 5}" for row in range(12)),
        "\n".join(f"u{row % 7},i{row % 5},{row}" for row in range(30)),
        "session_id,thing\n1,2",
    ],
)
def test_a_log_without_known_names_is_not_taken_for_visits(text):
    with pytest.raises(InputError, match="seems to be a table"):
        read(file(text))
    assert len(read(file(text), layout="lines")) == len(text.splitlines())
    with pytest.raises(InputError, match="has no column"):
        read(file(text), layout="log")


def test_visits_of_one_length_are_not_taken_for_a_log():
    visits = [["home", *row] for row in np.random.default_rng(0).choice(list("abc"), (90, 3))]
    assert read(file("\n".join(map(" ".join, visits)))) == visits


def test_items_with_the_names_of_columns_make_no_header():
    visits = [["home", "product", "basket"], ["product", "home"], ["basket", "home"]]
    assert read(file("\n".join(map(",".join, visits)))) == visits


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2, 3], "Each visit must be a list of ids"),
        ([[1, None]], "An id must be"),
        ([[1, 2.5]], "An id must be"),
        ([[1], [2], []], "None of the 3 visits has a second click"),
        ([[1, 2]], "Give more visits"),
        ([(row // 4, row % 5, row) for row in range(20)], "a row for each click"),
        (7, "Data must be"),
        ("absent.csv", "absent.csv cannot be read"),
        ({"session": [1], "item": [[1, 2]]}, "one id in each cell"),
        ({"session": [1, 1], "item": [1]}, "one length"),
        ({"session": [], "item": [], "time": []}, "None of the 0 visits"),
        ({"session": [1, 1], "item": [1, 2], "time": ["x", "y"]}, "2 of the 2 rows"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(InputError, match=message):
        Clickstream().fit(data)


def test_the_newest_visits_are_held_out_and_single_clicks_are_counted():
    rows = [(n, item, 100 - n + at / 2) for n in range(20) for at, item in enumerate(("a", n))]
    frame = pd.DataFrame([*rows, ("alone", "b", 0)], columns=["session", "item", "time"])
    with pytest.warns(DataWarning, match="1 of the 21 visits"):
        ranker, train, held_out = Clickstream().prepare(
            (frame.replace({"item": {1: 19}}),), (), None
        )
    assert "b" not in ranker.catalogue.items
    assert (len(train.older), len(train.whole)) == (18, 20)
    # The last visit's item has not been trained on when the epochs are validated.
    assert held_out.clicks[-2:].tolist() == [ranker.catalogue.number("a"), 0]


def test_each_fit_sizes_its_passes_anew_and_keeps_what_was_given():
    small, large = [[1, 2, 3]] * 30, [[1, 2, 3] * 50] * 500
    free, given = Clickstream(), Clickstream(epochs=30)
    for task in (free, given):
        ranker, _, _ = task.prepare((small,), (), None)
        assert (task.config.epochs, task.config.batch_size) == (30, 1)
        task.prepare((large,), (), ranker)
    assert (free.config.epochs, free.config.batch_size, given.config.epochs) == (14, 11, 30)
    assert Clickstream().config.sized(targets=74_500, items=5000).epochs == 4


def transitions(visits):
    return [pair for visit in visits for pair in pairwise(visit)]


@given(some_visits, st.floats(0.01, 0.9))
def test_a_split_keeps_each_transition_once_and_in_order(visits, share):
    older, newer = Visits.of(visits).split(share)
    assert transitions([*older, *newer]) == transitions(visits)
    size = share * sum(map(len, visits))
    assert abs(len(newer.clicks) - size) <= max(size / 2, 8) + 1


@given(some_visits, st.integers(1, 12))
def test_cutting_keeps_each_transition_once(visits, longest):
    parts = [v[at : at + longest + 1] for v in visits for at in range(0, len(v) - 1 or 1, longest)]
    assert list(Visits.of(visits).cut(longest)) == parts


@given(some_visits, st.integers(1, 6))
def test_a_click_s_row_holds_only_its_own_past(visits, width):
    clicks, lengths = np.concatenate(visits), np.array([*map(len, visits)])
    windows, rows = Visits((), clicks, lengths).recent(width)
    pasts = [visit[at::-1] for visit in visits for at in range(len(visit))]
    assert windows[rows].tolist() == [(past + [0] * width)[:width] for past in pasts]


@given(some_visits, st.randoms())
def test_the_order_of_a_log_s_rows_does_not_matter(visits, random):
    clicks = [(name, item) for name, visit in enumerate(visits) for item in visit]
    rows = [(*click, time) for time, click in enumerate(clicks)]
    random.shuffle(rows)
    assert read(pd.DataFrame(rows, columns=["session", "item", "time"])) == visits
