"""Reading, encoding and packing sentence pairs."""

import csv
import gzip
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqkit.data.translation.packing import END, PackedPairs, Pairs
from seqkit.data.translation.pairs import PairReader
from seqkit.data.translation.sentences import Sentences
from seqkit.errors import DataWarning, InputError
from seqkit.templates.translation.lexicon import translation_table

pytestmark = pytest.mark.once
PAIRS = [("Grüße, Welt", 'Say "hello"'), ('"Nein."', '"No."'), ("NA", "null"), ("007", "7")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
read = PairReader().pairs


def write(name, lines, end="\n", encoding="utf-8"):
    content = "".join(line + end for line in lines).encode(encoding)
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("suffix", ["txt", "txt.gz"])
def test_files_read_alike_however_they_were_saved(end, suffix):
    decomposed = [unicodedata.normalize("NFD", f"{source} ") for source in SOURCES]
    first = write(f"a.{suffix}", [*decomposed, "", ""], end, "utf-8-sig")
    assert read(first, write(f"b.{suffix}", TARGETS, end)) == PAIRS
    lines = ["\t".join(pair) for pair in PAIRS]
    one = write(f"pairs.{suffix.replace('txt', 'tsv')}", [*lines, ""], end, "utf-8-sig")
    assert read(one) == PAIRS
    assert read(one, one) == 2 * PAIRS
    assert PairReader().sources(Path(one)) == [*SOURCES, ""]


@pytest.mark.parametrize(("name", "separator"), [("t.tsv", "\t"), ("t.csv", ","), ("t.csv", ";")])
def test_spreadsheets(name, separator):
    with open(name, "w", encoding="utf-8-sig", newline="") as file:
        rows = [("Id", "Target", "SOURCE"), *((1, target, source) for source, target in PAIRS)]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert read(name) == PAIRS
    assert PairReader(source_column="target", target_column="source").pairs(name) == [
        pair[::-1] for pair in PAIRS
    ]


def test_python_values():
    frame = pd.DataFrame({"src": SOURCES, "tgt": TARGETS})
    for data in [PAIRS], [SOURCES, TARGETS], [frame], [frame.src, frame.tgt], [iter(PAIRS)]:
        assert read(*data) == PAIRS
    assert read(PAIRS[:2], PAIRS[2:]) == read(np.array(PAIRS)) == PAIRS


def test_lists_of_files_and_open_files():
    files = [[Path(write(f"{n}.de", SOURCES)), write(f"{n}.en", TARGETS)] for n in range(2)]
    assert read(*zip(*files, strict=True)) == 2 * PAIRS
    with open("0.de", encoding="utf-8") as sources, open("0.en", encoding="utf-8") as targets:
        assert read(sources, targets) == PAIRS
    with pytest.raises(InputError, match=r"the path 0\.de in place of a sentence"):
        read(files)


def test_titles_repeated_headers_and_quoted_cells():
    header = '"source"\t"target"'
    lines = ["My pairs", "", header, '"Ja"\t"Yes"', header, '"Nein"\t"No"']
    assert read(write("t.tsv", lines)) == [("Ja", "Yes"), ("Nein", "No")]
    assert read(write("t.tsv", ['"Ja, gut"\tYes', "Nein\tNo"]))[0] == ("Ja, gut", "Yes")
    assert PairReader(quotes=False).pairs("t.tsv")[0] == ('"Ja, gut"', "Yes")


@pytest.mark.parametrize(
    ("name", "lines", "reader"),
    [
        ("t.txt", ["id\tsource", "1\tJa", "", "2\tNein"], PairReader()),
        (
            "t.txt",
            ["id\tde", "1\tJa", "", "2\tNein"],
            PairReader(source_column="de", target_column="en"),
        ),
        ("t.txt", ["source\ttarget", "Ja\t", "", "Nein\t"], PairReader()),
        ("t.tsv", ["source", "Ja", "", "Nein"], PairReader()),
        ("t.txt", ["1\tJa", "", "2\tNein"], PairReader(source_column="2", target_column="3")),
        ("t.txt", ["Ja", "", "Nein"], PairReader(source_column="2", target_column="3")),
    ],
)
def test_a_file_to_translate_gives_its_sources_line_for_line(name, lines, reader):
    assert reader.sources(Path(write(name, lines))) == ["Ja", "", "Nein"]


def test_numbered_lines_are_not_taken_for_pairs():
    german, english = write("de.txt", ["a\tJa", "b\tNein"]), write("en.txt", ["a\tYes", "b\tNo"])
    for other in english, write("plain.txt", ["Yes", "No"]):
        with pytest.raises(InputError, match="keep only the sentence"):
            read(german, other)
    with pytest.raises(InputError, match="has a tab in most lines"):
        PairReader().sources(Path(german))
    with pytest.raises(InputError, match="seems to number its lines"):
        read(write("t.txt", ["1\tone", "2\ttwo"]))
    assert PairReader(source_column="1", target_column="2").pairs("t.txt") == [
        ("1", "one"),
        ("2", "two"),
    ]


def test_unequal_files_give_both_counts():
    with pytest.raises(InputError, match=r"4 lines in a\.de and 3 in a\.en"):
        read(write("a.de", SOURCES), write("a.en", TARGETS[:3]))


def test_only_a_line_feed_splits_a_line_and_blank_lines_drop_as_pairs():
    sources = ["eins\rzwei", "", "drei\u2028vier\x85\x0c!", "fünf", "ein\ttab"]
    targets = ["one two", "lost", "three four", " ", "a tab"]
    with pytest.warns(DataWarning, match="2 of 5 pairs"):
        found = read(write("a.de", sources), write("a.en", targets))
    assert found == [("eins zwei", "one two"), (sources[2], "three four"), ("ein\ttab", "a tab")]


def test_further_columns_must_be_chosen():
    name = write("t.txt", [f"{n}\t{source}\t{target}" for n, (source, target) in enumerate(PAIRS)])
    with pytest.raises(InputError, match=r"3 columns.*source_column=1"):
        read(name)
    reader = PairReader(source_column="2", target_column="3")
    assert reader.pairs(name) == reader.pairs(pd.DataFrame([(0, *p) for p in PAIRS])) == PAIRS
    assert reader.sources(pd.DataFrame({"source": SOURCES})) == SOURCES


@pytest.mark.parametrize(
    ("lines", "encoding", "message"),
    [
        (["a\tb", "c\td", "e\tf\tg"], "utf-8", r"Line 3 of t\.txt has 2 tabs"),
        (["a\tb", "c\td", "e f"], "utf-8", r"Line 3 of t\.txt has 0 tabs"),
        (["a b"], "utf-8", "a source file and then a target file"),
        ([], "utf-8", r"no sentence pairs in t\.txt"),
        (["ä\tb"], "latin-1", "not UTF-8"),
    ],
)
def test_bad_files_are_named(lines, encoding, message):
    with pytest.raises(InputError, match=message):
        read(write("t.txt", lines, encoding=encoding))


TOKENIZER = Sentences.learn([" The  cat's Größe", " 猫が好き 🙂", " the cat"], 400)


@given(st.text(st.characters(exclude_characters="\n", exclude_categories=["Cs"])))
def test_subwords_decode_to_the_exact_text(text):
    (ids,) = TOKENIZER.ids([text])
    assert TOKENIZER.text(ids) == text
    assert np.flatnonzero(ids == END).tolist() == [len(ids) - 1]


def sentences(row):
    return [tuple(part) for part in np.split(row, np.flatnonzero(row == END) + 1)[:-1]]


@given(st.lists(st.tuples(*[st.integers(0, 70)] * 2), min_size=1, max_size=60), st.integers(1, 500))
def test_each_pair_is_packed_once_an_epoch_in_one_shape(lengths, tokens):
    sources, targets = (
        [np.array([100 + index] * pair[side] + [END]) for index, pair in enumerate(lengths)]
        for side in (0, 1)
    )
    batches, shapes = PackedPairs(Pairs(sources, targets), tokens, seed=0), set()
    for epoch in range(2):
        batches.shuffle(epoch)
        seen = Counter()
        for inputs, wanted, weights in map(batches.__getitem__, range(len(batches))):
            shapes.add((len(batches), inputs["source"].shape, wanted.shape))
            assert weights.mean() == pytest.approx(1)
            assert np.array_equal(weights > 0, inputs["next"] > 0)
            for source, read_, next_ in zip(*inputs.values(), strict=True):
                seen.update(zip(sentences(source), sentences(next_), strict=True))
                assert read_[next_ > 0].tolist() == [END, *next_[next_ > 0]][:-1]
        assert seen == Counter(zip(map(tuple, sources), map(tuple, targets), strict=True))
    assert len(shapes) == 1


def test_one_long_source_leaves_the_batches_full():
    targets = [np.array([20] * (5 + n % 20) + [END]) for n in range(2000)]
    inputs = PackedPairs(Pairs([np.array([20] * 250), *targets[1:]], targets), 1500, 0)[0][0]
    assert min((ids > 0).mean() for ids in inputs.values()) > 0.65


def test_the_lexicon_is_ibm_model_1():
    rng = np.random.default_rng(0)
    sources, targets = ([rng.integers(6, size=rng.integers(1, 5)) for _ in range(20)] for _ in "st")
    chances = defaultdict(lambda: 1.0)
    for _ in range(4):
        counts = np.zeros((6, 6))
        for source, target in zip(sources, targets, strict=True):
            for t in target:
                for s in source:
                    counts[s, t] += chances[s, t] / sum(chances[other, t] for other in source)
        chances = counts / counts.sum(axis=1, keepdims=True)
    found = translation_table(Pairs(sources, targets), (6, 6), seed=0).toarray()
    np.testing.assert_allclose(found, chances, atol=1e-6)
