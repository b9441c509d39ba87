import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqkit.data.labels import find_classes, label_key
from seqkit.data.texts import MAX_CHARACTERS, TextReader
from seqkit.errors import DataWarning, InputError

pytestmark = pytest.mark.once

TEXTS = ["NA", "null", "007", 'He said "no";\nand left, sad', "#1 zażółć", "'tis", "1.50"]
LABELS = ["007", "7", "NA", "7", "007", "null", "true"]
read = TextReader().labelled


def table(rows, **dialect):
    buffer = io.StringIO(newline="")
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_every_value_survives(tmp_path, separator, line_end, start):
    rows = [("Text", "LABEL"), *zip(TEXTS, LABELS, strict=True)]
    content = start + table(rows, delimiter=separator, lineterminator=line_end)
    (tmp_path / "a.csv").write_bytes(content.encode())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content.encode()))
    assert read(tmp_path / "a.csv", str(tmp_path / "a.csv.gz")) == (TEXTS * 2, LABELS * 2)


def test_files_joined_end_to_end(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\ngood,pos\ntext,label\nbad,neg\n")
    assert read(tmp_path / "a.csv") == (["good", "bad"], ["pos", "neg"])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab ,;|\t\n\"'#\\é", max_size=8).map("x{}".format), min_size=1, max_size=5))
def test_what_python_writes_is_read_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(table([("text", "label"), *((text, "yes") for text in texts)]).encode())
    assert read(path)[0] == texts


@pytest.mark.parametrize("title", ["Reviews\n\n", "Reviews,,\n", "# one\n# two\n", "sep=,\n"])
def test_title_rows_and_blank_rows_are_not_data(tmp_path, title):
    (tmp_path / "a.csv").write_text(f"{title},Review Text,Sentiment\n0,a,x\n\n,,\n1,b,y\n")
    assert read(tmp_path / "a.csv") == (["a", "b"], ["x", "y"])


def test_options_name_the_columns(tmp_path):
    (tmp_path / "a.csv").write_text("text,My_Body,stars\nno,yes,5\n")
    assert TextReader(text_column="my body", label_column="stars").labelled(tmp_path / "a.csv") == (
        ["yes"],
        ["5"],
    )


def test_a_file_name_is_not_a_pattern(tmp_path):
    for name in ("a[1].csv", "a1.csv"):
        (tmp_path / name).write_text(f"text,label\n{name},x\n")
    assert read(tmp_path / "a[1].csv")[0] == ["a[1].csv"]


def test_stray_quotes_in_tsv_never_swallow_rows(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text('text\tlabel\n"Hi\t1\nmiddle\t1\nbye"\t0\n')
    with pytest.raises(InputError, match="quotes=false"):
        read(path)
    assert TextReader(quotes=False).labelled(path)[0] == ['"Hi', "middle", 'bye"']


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Great film,pos\nbad,neg\nawful,neg\nmy 7",neg\nfine,pos\n',
        'text;label\r\n"Great, really;pos\r\nmy 7";neg\r\nfine;pos\r\n',
        'label,text\npos,"Great film\nneg,my 7"\nneg,bad\n',
        'id,text,label\n1,"Great film,a\n2,bad,b\n3,my 7",c\n4,fine,d\n',
    ],
)
def test_stray_quotes_in_csv_never_swallow_rows(tmp_path, content):
    path = tmp_path / "a.csv"
    path.write_bytes(content.encode())
    with pytest.raises(InputError, match=r"Row 1 .* span .*quotes=false"):
        read(path)
    assert len(TextReader(quotes=False).labelled(path)[0]) == content.count("\n") - 1


@pytest.mark.parametrize("order", [1, -1])
def test_honest_line_ends_in_csv_are_kept(tmp_path, order):
    texts = ["Well, fine\nbut long, dull", "Roses,\nviolets,\nyou", "Paid 1,000\nfor it", "a, 1\nb"]
    rows = [("text", "label"), *zip(texts, "1010", strict=True)]
    (tmp_path / "a.csv").write_bytes(table(row[::order] for row in rows).encode())
    assert read(tmp_path / "a.csv")[0] == texts


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", ";"), ("a.csv", "\t")])
@pytest.mark.parametrize(
    "texts", [["a , b"], ["a , b", "c , d", "e , f"], ["a", "b, c, d", "e, f"]]
)
def test_commas_in_a_small_table_are_not_its_separator(tmp_path, name, separator, texts):
    rows = [("text", "label"), *((text, "x") for text in texts)]
    (tmp_path / name).write_bytes(table(rows, delimiter=separator).encode())
    assert read(tmp_path / name) == (texts, ["x"] * len(texts))


def test_usual_names_never_compete():
    columns = {"content": ["a"], "category": ["books"], "polarity": ["pos"]}
    with pytest.raises(InputError, match=r"'category', 'polarity'.*label_column"):
        read(columns)
    with pytest.raises(InputError, match=r"'content', 'review'.*text_column"):
        read(columns | {"review": ["b"]})
    assert TextReader(label_column="polarity").labelled(columns) == (["a"], ["pos"])
    assert read(columns | {"Text": ["b"], "label": ["neg"]}) == (["b"], ["neg"])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train/pos train/neg test/pos test/neg", "give .*train instead"),
        ("train/pos train/neg test", "give .*train instead"),
        ("books/pos books/neg toys/pos toys/neg", "give .*books instead"),
        ("train test", "splits, not labels"),
        ("train bus", None),
        ("pos/texts neg/texts", None),
    ],
)
def test_folders_above_the_labels_are_refused(tmp_path, folders, message):
    for folder in folders.split():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "1.txt").write_text("a")
    if message:
        with pytest.raises(InputError, match=message):
            read(tmp_path)
    else:
        assert set(read(tmp_path)[1]) == {folder.split("/")[0] for folder in folders.split()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"text,label\n", "no labelled texts"),
        (b"words,label\na,b\n", r"no column 'text'.*'words'.*text_column"),
        (b"text,Text,label\na,b,c\n", "several columns"),
        (b"text,label\na,1\nb, c,0\nd,1\n", "Row 2 .* more cells"),
        (b"text,label,note\na,1,\nb, c,0,\nd,1,\n", "Row 2 .* more cells"),
        (b"text,label\na,1\nb\nd,#N/A\n", "2 of the 3 rows .* lack a label, such as row 2"),
        (b'text,label\na,1\n"b,0\nd,1\n', "paired quotes"),
        (b'text,label\na,1\n"b" c,0\nd,1\n', "Line 3 .* paired quotes"),
        (b"text,label\n" + b"a,1\n" * 300 + b"b,c,d,0\n", "Line 302 .* more cells"),
        (b"text,label\ncaf\xe9,1\n", "UTF-8"),
        (b"text,label\n,1\n,0\n", "Every text is empty"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "content",
    ["text,label\na,1\nb,0,\n", "text,label,note\na,1,,\nb,0,x,\n", "text,label,\na,1\nb,0,\n"],
)
def test_a_spare_separator_that_moves_nothing_is_passed_over(content):
    Path("a.csv").write_text(content)
    assert read("a.csv") == (["a", "b"], ["1", "0"])


def test_a_cut_off_archive_is_refused(tmp_path):
    content = "text,label\n" + "".join(f"text {n * 7919},{n % 2}\n" for n in range(3000))
    packed = gzip.compress(content.encode())
    (tmp_path / "a.csv.gz").write_bytes(packed[: len(packed) // 2])
    with pytest.raises(InputError):
        read(tmp_path / "a.csv.gz")


def test_long_texts_are_whole_up_to_the_limit(tmp_path):
    text = "长" * MAX_CHARACTERS
    (tmp_path / "a.csv").write_text(f"text,label\n{text},a\n", encoding="utf-8")
    assert read(tmp_path / "a.csv")[0] == [text]
    with pytest.raises(InputError, match="limit"):
        read([text + "!"], ["a"])


def test_a_folder_for_each_label(tmp_path):
    for name in ("pos/1.txt", "neg/deep/2.txt", "neg/.DS_Store", ".git/x", "README"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"\ufeff{Path(name).name}\né", encoding="utf-8")
    assert read(tmp_path) == (["2.txt\né", "1.txt\né"], ["neg", "pos"])
    (tmp_path / "pos/3.txt").write_bytes(b"\xe9")
    with pytest.raises(InputError, match=r"3\.txt is not UTF-8"):
        read(tmp_path)


def test_python_values():
    import pandas as pd

    expected = (["a", "b"], [1, 0])
    columns = {"Sentence": ["a", "b"], "label": [1.0, 0.0]}
    frame = pd.DataFrame(columns, index=[5, 3])
    assert read(["a", "b"], [1, 0]) == read([("a", 1), ("b", 0)]) == expected
    assert read(np.array(["a", "b"]), np.array([1, 0])) == expected
    assert read(columns) == read(frame) == read(frame.Sentence, frame.label) == expected
    with pytest.warns(DataWarning, match=r"1 of the 2 rows .* lack a label, such as row 2"):
        assert read(frame.assign(label=pd.array([1, None], "Int64"))) == (["a"], [1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((["a", "b"], [1]), "2 texts and 1 labels"),
        ((["ab", "cd"],), "two arguments"),
        (([1, 2], ["a", "b"]), "must be a string"),
        (("missing.csv",), "missing.csv cannot be read"),
    ],
)
def test_bad_python_values(data, message):
    with pytest.raises(InputError, match=message):
        read(*data)


def test_inputs_to_predict(tmp_path):
    lines, rows = tmp_path / "a.txt", tmp_path / "a.csv"
    lines.write_bytes("one\u2028line\r\n\r\nlast\r\n".encode())
    rows.write_text('text\n"a, b"\nc; d\n')
    inputs = TextReader().unlabelled([str(rows), lines, rows])
    assert inputs == [str(rows), "one\u2028line", "", "last", "a, b", "c; d"]
    assert TextReader().unlabelled("one text") == ["one text"]


def test_spellings_of_a_label():
    with pytest.warns(UserWarning, match="one label"):
        assert find_classes(["good", "Good", "good", "bad", "bad"]) == ["bad", "good"]
    with pytest.warns(UserWarning, match="only once.*Total"):
        find_classes(["a", "a", "b", "b", "Total"])
    assert label_key(1) == label_key("1.0") == label_key("1.00E+00") != label_key("01")
    with pytest.raises(InputError, match="two classes"):
        find_classes(["a", "a"])
    with pytest.raises(InputError, match="label_column"):
        find_classes(range(100))
