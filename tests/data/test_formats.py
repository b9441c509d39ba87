"""Every task gets the same data from every format, and says what it cannot tell."""

import csv
import gzip
import json
import subprocess
import sys
import warnings
import zipfile
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from seqkit.cli import answering
from seqkit.data import write_records
from seqkit.data.audio import decoding
from seqkit.data.audio.clips import ClipReader
from seqkit.data.clicks.reading import VisitReader
from seqkit.data.corpus import read_texts
from seqkit.data.reading import files, sheets
from seqkit.data.reading.numbers import read_numbers
from seqkit.data.reading.times import from_dates
from seqkit.data.records import inert
from seqkit.data.texts import TextOptions, TextReader
from seqkit.data.timeseries.forecasting import Forecasting
from seqkit.data.timeseries.layout import Layout
from seqkit.data.timeseries.series import SeriesReader
from seqkit.data.translation.pairs import PairReader
from seqkit.errors import DataWarning, InputError
from seqkit.templates import (
    Clickstream,
    Forecast,
    LanguageModel,
    Sentiment,
    SpeechCommands,
    Translation,
    pyfunc,
)

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error::seqkit.errors.DataWarning")]

TEXTS = ["NA", "null", 'Café; "très"\nbien, merci', "007"]
IDS = ["007", "7", "007", "7"]
TIMES = [datetime(2024, 1, 13, 23) + timedelta(hours=hour) for hour in range(4)]
VALUES = [1.234, -20.5, 3000.0, 0.125]


def series(data, **options):
    found = SeriesReader(Layout(**options)).read(data)
    return [(each.name, each.written(each.times), each.values[:, 0].tolist()) for each in found]


def clips(data, **options):
    found = ClipReader(**options).read([data], "training")
    return [(clip.audio.name, clip.label, clip.speaker) for clip in found]


#: For each task: a table, its reader, and what that must return.
TASKS = {
    "sentiment": (
        {"text": TEXTS, "label": IDS},
        lambda data, **options: TextReader(**options).labelled(data),
        (TEXTS, IDS),
    ),
    "translation": (
        {"source": TEXTS, "target": IDS},
        lambda data, **options: PairReader(**options).pairs(data),
        [(text.replace("\n", " "), target) for text, target in zip(TEXTS, IDS, strict=True)],
    ),
    "language-model": (
        {"id": IDS, "text": TEXTS},
        lambda data, **options: read_texts(data, options=TextOptions(**options)),
        ["\n".join(TEXTS) + "\n"],
    ),
    "clickstream": (
        {"session": IDS, "item": ["NA", "007", TEXTS[2], "7"], "time": TIMES[::-1]},
        lambda data, **options: list(VisitReader(**options).visits(data)),
        [["7", "007"], [TEXTS[2], "NA"]],
    ),
    "forecast": (
        {"series": IDS, "time": TIMES, "café": VALUES},
        series,
        [(IDS[at], [time.isoformat() for time in TIMES[at::2]], VALUES[at::2]) for at in (0, 1)],
    ),
    "speech-commands": (
        {"path": [f"{name}.wav" for name in "abcd"], "label": TEXTS, "speaker": IDS},
        clips,
        list(zip([f"{name}.wav" for name in "abcd"], TEXTS, IDS, strict=True)),
    ),
}


def rows_of(columns):
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def records_of(columns):
    names, *rows = rows_of(columns)
    return [dict(zip(names, row, strict=True)) for row in rows]


def delimited(name, rows, encoding="utf-8", **dialect):
    opener = gzip.open if name.endswith(".gz") else open
    with opener(name, "wt", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return Path(name)


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return Path(name)


def written(name, write):
    write(name)
    return Path(name)


def text_file(name, text):
    return written(name, lambda name: Path(name).write_text(text, "utf-8"))


FORMATS = {
    "a byte-order mark and semicolons": lambda c: delimited(
        "t.csv", rows_of(c), "utf-8-sig", delimiter=";"
    ),
    "UTF-16": lambda c: delimited("t.csv", rows_of(c), "utf-16", delimiter="|"),
    "gzip": lambda c: delimited("T.CSV.gz", rows_of(c), quoting=csv.QUOTE_ALL, lineterminator="\r"),
    "xlsx": lambda c: workbook("t.xlsx", Data=[[], *([None, *row] for row in rows_of(c))]),
    "Parquet": lambda c: written("t.parquet", pl.DataFrame(c).write_parquet),
    "Parquet with an index": lambda c: written(
        "t.parquet", pd.DataFrame(c).set_index(list(c)[1]).to_parquet
    ),
    "JSON Lines": lambda c: text_file(
        "t.jsonl", "\n\n".join(json.dumps(row, default=str) for row in records_of(c))
    ),
    "JSON": lambda c: text_file("t.json", json.dumps(records_of(c), default=str, indent=1)),
    "pandas's JSON": lambda c: text_file("t.json", pd.DataFrame(c).to_json(date_format="iso")),
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda c: pa.table(c).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "lazy Polars categories": lambda c: pl.LazyFrame(c).cast({pl.String: pl.Categorical}),
    "columns": dict,
    "records": records_of,
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("task", TASKS)
def test_every_value_survives(task, form):
    columns, read, expected = TASKS[task]
    assert read(FORMATS[form](columns)) == expected


@pytest.mark.parametrize("task", TASKS)
def test_another_encoding_is_named_and_then_read(task):
    columns, read, expected = TASKS[task]
    path = delimited("t.csv", rows_of(columns), "cp1252")
    with pytest.raises(InputError, match=r"t\.csv is not UTF-8.*af\\xe9.*option encoding"):
        read(path)
    assert read(path, encoding="cp1252") == expected


@pytest.mark.parametrize("task", TASKS)
def test_rows_that_are_not_data_are_counted(task):
    columns, read, expected = TASKS[task]
    header, *rows = rows_of(columns)
    lines = [["Report"], ["Made by", "export"], [], header, *rows[:2], [], header, *rows[2:]]
    for path in delimited("t.csv", [*lines, ["Total", ""]]), workbook("t.xlsx", Data=lines):
        with pytest.warns(DataWarning) as caught:
            assert read(path) == expected
        said = [f"2 rows of {path} above its header", f"1 row of {path} for repeating its header"]
        said += [f"1 row of {path} as a total"] * (path.suffix == ".csv")
        assert [str(each.message) for each in caught] == [f"Left out {each}." for each in said]
        assert {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize("last", [("Total", "1"), ("Average", "3")])
def test_a_text_called_total_is_data(last):
    rows = [("text", "label"), ("Fine", "1"), last]
    assert TextReader().labelled(delimited("t.csv", rows))[0] == ["Fine", last[0]]


@pytest.mark.parametrize("foot", ["Grand Total,7", "Total:,7\nAverage,3.5\n\nFrom the shop"])
def test_totals_are_no_class(foot):
    with pytest.warns(DataWarning):
        found = TextReader().labelled(text_file("t.csv", f"text,label\na,1\nb,0\n{foot}"))
    assert found == (["a", "b"], ["1", "0"])


def test_a_merged_cell_counts_in_each_row():
    frame = pd.DataFrame({"session": [1, 1, 2, 2], "step": [0, 1, 0, 1], "item": list("abcd")})
    frame.set_index(["session", "step"]).to_excel("t.xlsx", startrow=2, startcol=1)
    assert TASKS["clickstream"][1]("t.xlsx") == [["a", "b"], ["c", "d"]]
    book = openpyxl.load_workbook(workbook("t.xlsx", Data=[["text"], ["a"], [], ["b"]]))
    book["Data"]["B1"], book["Data"]["B2"], book["Data"]["B4"] = "label", "x", "y"
    book["Data"].merge_cells("A2:A3")
    book.save("t.xlsx")
    assert TextReader().labelled("t.xlsx") == (["a", "b"], ["x", "y"])


def test_an_open_document_sheet():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(x)}</table:table-row>" for x in ("text", "007"))
    with zipfile.ZipFile("t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    assert TextReader().unlabelled(Path("t.ods")) == ["007"]


def test_a_table_to_answer_is_not_taken_for_texts():
    read, rows = TextReader().unlabelled, [("text", "label"), ("a", 1), ("b", 0)]
    Path("new").mkdir()
    delimited("new/t.csv", rows)
    assert read([Path("new"), delimited("t.txt", rows, "utf-16", delimiter="\t")]) == list("abab")
    lines = ["Good acting, content, and music", "No comment, sorry", "Fine, yes"]
    assert read(text_file("t.txt", "\n".join(lines))) == lines
    assert read(text_file("t.csv", "\n".join(["text", *lines]))) == lines


def test_an_empty_text_keeps_its_row():
    pd.DataFrame({"text": ["a", "", "b"]}).to_csv("t.csv", index=False)
    assert TextReader().unlabelled(Path("t.csv")) == ["a", "", "b"]
    assert PairReader(source_column="text").sources(Path("t.csv")) == ["a", "", "b"]


@pytest.mark.parametrize("other", [1, 1.5])
def test_a_point_beside_hundreds_may_group_digits(other):
    path = text_file("t.tsv", f"step\ty\tz\n1\t1.250\t{other}\n2\t980\t{other}")
    with pytest.raises(InputError, match="option decimal"):
        series(path)
    assert series(path, decimal="comma")[0][2] == [1250, 980]
    assert series(path, decimal="point")[0][2] == [1.25, 980]


def test_a_remembered_decimal_comma_does_not_hold_between_commas():
    reader, _ = SeriesReader().learn(text_file("a.csv", "step;y\n1;1,5\n2;2,5\n"))
    reader = SeriesReader.from_config(reader.get_config())
    for separator, expected in {";": [1234, 5678], ",": [1.234, 5.678]}.items():
        path = delimited("b.csv", [("step", "y"), (1, 1.234), (2, 5.678)], delimiter=separator)
        assert reader.read(path)[0].values[:, 0].tolist() == expected


def test_a_note_beside_a_sheet_s_table_is_no_row():
    rows = [["id", "text"], [1, "a", None, "Check"], [2, "b"], [None, None, None, "By the shop"]]
    with pytest.warns(DataWarning, match="1 row .* only a note"):
        assert TextReader().unlabelled(workbook("t.xlsx", Data=rows)) == ["a", "b"]


def test_dates_are_not_put_in_order_as_numbers():
    days = [datetime(2023, 12, 1), datetime(2024, 1, 1), datetime(2024, 2, 1)]

    def read(form):
        rows = [("date", "y"), *((f"{day:{form}}", 1) for day in days)]
        return series(delimited("t.csv", rows))[0][1]

    assert read("%m.%Y") == [f"{day:%Y-%m-%d}" for day in days]
    for form in "%d%m%Y", "%y%m%d", "%d.%m", "%Y.%m":
        with pytest.raises(InputError, match="in order as numbers"):
            read(form)


def test_dates_that_a_spreadsheet_half_converted():
    days = [datetime(2024, 11, 1), datetime(2024, 12, 1), "13/01/2024"]
    with pytest.raises(InputError, match="swapped the days and months"):
        series(workbook("t.xlsx", Data=rows_of({"date": days, "y": [1, 2, 3]})))


def test_rows_below_another_header_are_not_joined():
    with pytest.raises(InputError, match=r"Row 2 .* another order"):
        TextReader().labelled(text_file("t.csv", "text,label\na,1\nlabel,text\n0,b\n"))
    with pytest.raises(InputError, match=r"Row 3 .* another table"):
        series(text_file("t.csv", "year,north\n2020,1\n2021,2\n\nyear,south\n2022,90\n2023,80\n"))


def test_a_series_names_the_columns_and_files_that_it_leaves_out():
    Path("all").mkdir()
    text_file("all/b.txt", "step,y\n3,1\n")
    workbook("all/a.xlsx", Data=[["step", "y"], [1, 5, 7], [2, 6, 8]])
    with pytest.warns(DataWarning) as caught:
        assert series("all")[0][2] == [5, 6]
    files_left, column_left = (str(each.message) for each in caught)
    assert "b.txt" in files_left and "column 3" in column_left


def test_the_sheet_is_found_by_its_columns_or_named():
    columns, read, expected = TASKS["sentiment"]
    with pytest.warns(DataWarning, match=r"sheet 'Data' of a\.xlsx, and not \['Notes'\]"):
        assert read(workbook("a.xlsx", Notes=[["Hello"]], Data=rows_of(columns))) == expected
    path = workbook("b.xlsx", Old=[["text", "label"], [10, 1]], **{"2024": rows_of(columns)})
    with pytest.raises(InputError, match=r"b\.xlsx .*\['Old', '2024'\].*option sheet"):
        read(path)
    assert read(path, sheet=2024) == expected
    assert read(path, sheet="Old") == (["10"], ["1"])
    with pytest.raises(InputError, match="Did you mean 'Old'"):
        read(path, sheet="old")


def test_a_number_in_a_typed_cell_has_no_decimal_mark_to_doubt():
    columns = {"step": [1, 2, 3], "y": [1.234, 5.678, "2"]}
    for data in workbook("t.xlsx", Data=rows_of(columns)), columns:
        assert series(data, decimal="comma")[0][2] == [1.234, 5.678, 2]


@pytest.mark.parametrize("cells", [["\u0661", "", "\uff10"], [True, None, False]])
def test_other_digits_and_truth_values_are_numbers(cells):
    [found], [wrong], _ = read_numbers([pd.Series(cells, dtype=object)], None, "", "")
    np.testing.assert_array_equal(found, [1, np.nan, 0])
    assert not wrong.any()


def test_ids_that_have_been_numbers():
    read = TASKS["clickstream"][1]
    assert read(text_file("a.csv", "session,item\n1.0,7.0\n1,007\n")) == [["7", "007"]]
    paths = [workbook("a.xlsx", Data=[["session", "item"], [1234567890123450, "a"]])]
    for number, cell in enumerate(["1.23457E+18", "1,23457E+18", "1E+18"]):
        paths.append(text_file(f"{number}.csv", f"session;item\n{cell};a"))
    for path in paths:
        with pytest.raises(InputError, match=r"lost digits.*option session_column"):
            read(path)


def test_a_row_of_units_is_no_class_and_a_speaker_has_one_spelling():
    with pytest.warns(DataWarning, match="1 row of the data for having neither"):
        assert TextReader().labelled(["", "a", "b"], ["-", 1, 0]) == (["a", "b"], [1, 0])
    rows = [("a.wav", "yes", "Zoë"), ("b.wav", "no", "ZOE\u0308 ")]
    assert len({speaker for *_, speaker in clips(rows)}) == 1


def test_the_separator_can_be_named():
    path = text_file("t.dat", "step y\n1 10\n2 30\n")
    assert series(path, separator="space")[0][1:] == ([1, 2], [10, 30])
    columns, read, expected = TASKS["translation"]
    with pytest.raises(InputError, match="separator=tab"):
        read(path := delimited("t.tsv", rows_of(columns), delimiter="\t"))
    assert read(path, separator="tab") == expected
    assert list(VisitReader(separator=">").visits(text_file("v.txt", "a b>c\n"))) == [["a b", "c"]]


def test_pairs_without_a_header_are_chosen_by_number():
    columns, read, expected = TASKS["translation"]
    rows = [[n, *row] for n, row in enumerate(rows_of(columns)[1:])]
    for path in delimited("t.csv", rows), workbook("t.xlsx", Data=rows):
        with pytest.raises(InputError, match="option source_column"):
            read(path)
        assert read(path, source_column=2, target_column=3) == expected


def test_one_column_keeps_its_commas_and_a_title_is_not_its_header():
    read = TextReader().unlabelled
    assert read(text_file("a.csv", 'text\nGood, really\n"a, b"\n')) == ["Good, really", "a, b"]
    with pytest.warns(DataWarning, match="above its header"):
        assert read(text_file("b.csv", "Review\nid,text\n1,a\n2,b\n")) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"text,label\na,1\n", "not a workbook"),
        ("t.parquet", b"text,label\na,1\n", "not Parquet"),
        ("t.parquet", b"", "not Parquet"),
        ("t.jsonl", b'{"text": "a", "label": 1}\n{"text": \n', "JSON Lines: .*line 3"),
        ("t.jsonl", b'"a"\n"b"\n', "an object for each row"),
        ("t.jsonl", b"", "no column 'text'"),
        ("t.csv.gz", b"text,label\na,1\n", "not gzipped"),
        ("t.csv", b"PK\x03\x04\x14\0\x06\0", "zero bytes"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        TextReader().labelled(name)


@pytest.mark.parametrize("options", [{"encoding": "ansi1"}, {"separator": "comma"}])
def test_bad_options(options):
    with pytest.raises(InputError, match=f"The option {next(iter(options))} must"):
        Sentiment(**options)


def test_a_long_line_is_refused_before_its_end_is_read():
    # The archive's end is missing, so a reader that got there would say so instead.
    content = gzip.compress(b"text,label\n" + b"a" * 3 * files.MAX_ROW_BYTES, 1)[:-99]
    tasks = {"a.csv": "sentiment", "a.tsv": "translation", "a": "clickstream"}
    for name, task in (tasks | {"a.jsonl": "forecast"}).items():
        Path(f"{name}.gz").write_bytes(content)
        with pytest.raises(InputError, match="line of over 8,000,000 bytes"):
            TASKS[task][1](f"{name}.gz")
    Path("texts").mkdir()
    Path("texts/a.txt.gz").write_bytes(content)
    with pytest.raises(InputError, match="over 1,000,000 characters"):
        TextReader().unlabelled(Path("texts"))


def test_tables_that_are_too_large(monkeypatch):
    with pytest.raises(InputError, match="limit is 16,384"):
        TextReader().labelled(text_file("t.csv", "text,label" + "," * 20_000))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    with pytest.raises(InputError, match=r"too large.*stray cell"):
        TextReader().labelled(written("t.xlsx", book.save))
    monkeypatch.setattr(sheets, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        TextReader().labelled("t.xlsx")


def test_a_long_clip_is_refused_and_still_streams(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_SECONDS", 2)
    soundfile.write("a.flac", np.zeros(2001), 1000)
    assert len(decoding.Audio("clip", np.zeros(2000), 1000).samples(1000)) == 2000
    for audio in decoding.Audio("a.flac"), decoding.Audio("clip", np.zeros(2001), 1000):
        with pytest.raises(InputError, match=f"{audio.name} is longer than 2 seconds"):
            audio.samples(1000)
        assert sum(map(len, audio.blocks(1000))) == 2001


def test_a_table_s_clips_lie_beside_it():
    Path("corpus/yes").mkdir(parents=True)
    Path("corpus/yes/1.wav").touch()
    for cell in "yes\\1.wav", "corpus/yes/1.wav":
        path = delimited("corpus/t.csv", [("File", "Command"), (cell, "yes")])
        assert clips(path) == [(str(Path("corpus/yes/1.wav")), "yes", None)]
        assert [audio.name for audio in ClipReader().unlabelled(path)] == [clips(path)[0][0]]
    with pytest.raises(InputError, match=r"Row 2 of t\.csv names no clip"):
        clips(text_file("t.csv", "path,label\na.wav,yes\n,no\n"))


@given(
    st.lists(st.text("aé日 ", max_size=4), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.integers(1, 5),
)
def test_blocks_may_end_anywhere(tmp_path_factory, lines, end, encoding, size):
    path, lines = tmp_path_factory.getbasetemp() / "blocks.txt", ["first", *lines, "last"]
    path.write_bytes(end.join(lines).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", size)
        assert list(files.read_lines(path)) == files.read_text(path).split("\n") == lines


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(["%FT%T.%f", "%F %T,%f", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%c"]),
    st.sampled_from(["", "+05:30", " -0800"]),
)
def test_times_are_read_as_python_reads_them(times, form, offset):
    offset = "" if form == "%c" else offset
    cells = [f"{time:{form}}{offset}" for time in [datetime(2024, 1, 31, 12, 5), *times]]
    form = form.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    expected = [
        datetime.strptime(cell, form + (offset and offset[:-5].strip("+") + "%z")) for cell in cells
    ]
    found = from_dates(pd.Series(cells), None, "")[0].written()
    assert list(map(datetime.fromisoformat, found)) == expected


@given(
    st.lists(st.integers(-(10**9), 10**9), max_size=5), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_numbers_are_read_in_any_locale(cents, marks):
    values = [cent / 100 for cent in [123456, *cents]]
    cells = [f"{value:+,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    [found], [wrong], mark = read_numbers([pd.Series(cells)], None, ";", "")
    assert (found.tolist(), wrong.any(), mark) == (values, False, marks[1])


@pytest.mark.parametrize("kind", [Sentiment, Translation, LanguageModel, Clickstream, Forecast])
def test_an_encoding_holds_for_one_call(kind):
    warnings.simplefilter("ignore", DataWarning)
    names = ["text", "label", "source", "target", "session", "item", "step"]
    rows = [(f"é {n % 9}", n % 2, f"ä{n}", "ö", n // 9, f"é{n % 5}", n) for n in range(90)]
    path = delimited("t.csv", [[*names, "é"], *((*row, row[-1] % 7) for row in rows)], "cp1252")
    task = kind(encoding="cp1252")
    preprocessor = task.prepare((path,), (path,), None)[0]
    task.prepare((path,), (), preprocessor)
    loaded = preprocessor.from_dict(json.loads(json.dumps(preprocessor.to_dict())))

    def run(*_):
        raise LookupError("The file was read.")

    for verb in loaded.predict, loaded.describe, loaded.evaluate:
        with pytest.raises(InputError, match="option encoding"):
            verb(run, path)
        with pytest.raises(LookupError, match="was read"):
            verb(run, path, encoding="cp1252")
        with pytest.raises(InputError, match="Did you mean 'encoding'"):
            verb(run, path, encodng="cp1252")


def test_speech_trains_from_a_table():
    rows = [("wav", "what", "who")]
    for n in range(12):
        soundfile.write(f"{n}.wav", np.sin(np.arange(1600) * (n + 1) / 9), 16_000)
        rows.append((f"{n}.wav", "là" if n % 2 else "ici", n // 2))
    task = SpeechCommands(label_column="what", speaker_column="who", encoding="cp1252")
    spotting, train, held_out = task.prepare((delimited("t.csv", rows, "cp1252"),), (), None)
    assert spotting.labels[2:] == ["ici", "là"] and len(train) + len(held_out) == 12
    assert not {clip.speaker for clip in train} & {clip.speaker for clip in held_out}
    assert spotting.from_dict(spotting.to_dict()).reader == ClipReader(
        label_column="what", speaker_column="who"
    )


@given(st.text('=+-@,;\t\n" a1(', max_size=8), st.sampled_from(["a.csv", "a.tsv"]))
def test_no_cell_starts_a_formula_whatever_the_separator(tmp_path_factory, text, name):
    path = tmp_path_factory.getbasetemp() / name
    write_records([{"text": text, "again": text}], path)
    for separator in ",;\t":
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        # A number beside a separator that is not taken for one is still only arithmetic.
        starts = [cell for cell in cells if cell.startswith(tuple("=+-@"))]
        assert all(set(cell) <= set("+-1,\t") for cell in starts)
    assert inert(text).replace("'", "") == text


def test_answers_keep_their_numbers_and_their_letters():
    records = [{"text": '=1+1\n"é"', "label": "-1", "score": -1 / 3, "q": None, "all": {"a": 1}}]
    for name in "a.csv", "a.json", "a.jsonl":
        write_records(records, name)
    assert Path("a.csv").read_bytes().decode() == (
        f'\ufefftext,label,score,q\r\n"\'=1+1\n""é""",-1,{-1 / 3},\r\n'
    )
    assert json.loads(Path("a.json").read_text()) == [json.loads(Path("a.jsonl").read_text())]
    assert json.loads(Path("a.json").read_text()) == records


def test_answers_replace_neither_standard_input_nor_the_model(monkeypatch):
    Path("model").mkdir()
    with text_file("new.csv", "a").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        for out in Path("new.csv"), text_file("model/any.json", "{}"):
            with pytest.raises(InputError, match="among the inputs"):
                answering.predict(Path("model"), ["-"], out)


def test_a_logged_model_takes_reading_options_but_none_about_files():
    found = pyfunc.params(SimpleNamespace(preprocessor=Forecasting))
    defaults = {name: default for name, _, default in found}
    assert defaults["duplicates"] is None and defaults["anomalies"] is False
    assert not {"encoding", "separator", "quotes", "sheet", "timezone"} & set(defaults)


def test_strings_need_no_table_library():
    code = (
        "import sys, seqkit.cli, seqkit.runtime\n"
        "from seqkit.data import corpus, texts, translation\n"
        "texts.TextReader().unlabelled(['a']), corpus.read_prompts(['a'])\n"
        "translation.pairs.PairReader().sources(['a'])\n"
        "seqkit.terminal.show_records([{'text': '=a'}])\n"
        "print({'duckdb', 'pandas', 'pyarrow', 'python_calamine'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["text", "'=a", "set()"]
