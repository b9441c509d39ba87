"""Vocabularies, running text and sampling, none of which needs a network."""

import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from seqkit.data.corpus import read_texts, split_off_end, tidy
from seqkit.data.vocabulary import Characters, Subwords, Words
from seqkit.decoding import Sampling
from seqkit.errors import InputError

pytestmark = pytest.mark.once
TUNE = 'X:1\nT:Café  reel\nK:D\n|:"D"dAFA  dfed|\tc2ec Acec:|\n\n'
SUBWORDS = Subwords.learn(TUNE * 3 + "the theme of the thesis 日本語\n", 400)


@given((st.text() | st.text(TUNE)).map(tidy))
def test_subwords_and_characters_decode_exactly(text):
    assert SUBWORDS.decode(SUBWORDS.encode(text)) == text and SUBWORDS.encode(text).all()
    characters = Characters.learn(text, 1000)
    assert characters.decode(characters.encode(text)) == text


def test_subwords_are_longer_than_bytes():
    assert len(SUBWORDS.encode(TUNE)) < 0.8 * len(TUNE)


def test_words_seen_once_are_unknown_unless_the_text_marks_its_own():
    words = Words.learn("a b a\n  b  c\n", 300)
    assert words.decode(words.encode(" a\tc\n\nb z")) == "a <unk>\n\nb <unk>"
    marked = Words.learn("a <unk> c\n", 300)
    assert marked.encode("c <unk> z").astype(bool).tolist() == [True, False, False]


def test_a_file_reads_alike_however_it_was_saved(tmp_path):
    clean = TUNE.rstrip() + "\n"
    variants = [
        TUNE,
        TUNE.rstrip(),
        "\ufeff" + TUNE.replace("\n", "\r\n"),
        TUNE.replace("\n", "\r"),
        unicodedata.normalize("NFD", TUNE),
    ]
    for index, variant in enumerate(variants):
        (tmp_path / f"{index}.abc").write_bytes(variant.encode())
    (tmp_path / ".DS_Store").write_bytes(b"\xff")
    assert read_texts(tmp_path) == [clean] * 5
    assert read_texts([str(tmp_path / "0.abc"), tmp_path / "1.abc"]) == [clean] * 2
    lines = TUNE.splitlines()
    assert read_texts(lines, TUNE.splitlines(True), [TUNE], {"text": lines}) == [clean] * 4


def test_text_loses_what_a_file_could_not_read():
    assert read_texts(["a\0b\r\0\nhalf an emoji \ud83d"]) == ["ab\nhalf an emoji ?\n"]


def test_any_tokens_become_words():
    assert read_texts(np.array([60, 62]), [["C4", "E4"], [1]]) == ["60 62\n", "C4 E4\n1\n"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("missing.txt", "missing.txt cannot be read"),
        (["missing.txt"], "missing.txt cannot be read"),
        ("two\nlines", r"use \[text\]"),
        ([" ", ""], "no text"),
        ([["C major"]], "without white space"),
        ([0.5, 0.25], "list of tokens"),
    ],
)
def test_bad_text_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        read_texts(data)


def test_the_end_is_held_out_at_a_line_end():
    text = "".join(f"line {index}\n" for index in range(100))
    train, held_out = split_off_end(text, 0.1)
    assert train + held_out == text and train.endswith("\n") and 9 <= held_out.count("\n") <= 11


@given(
    st.integers(0, 99),
    st.sampled_from([0.3, 1.0, 2.0]),
    st.none() | st.integers(1, 12),
    st.sampled_from([0.05, 0.5, 0.9, 1.0]),
)
def test_sampling_follows_the_truncated_distribution(seed, temperature, top_k, top_p):
    logits = np.r_[-np.inf, 3 * np.random.default_rng(seed).standard_normal(9)]
    ranked = np.argsort(-logits)[:top_k]
    chances = softmax(logits[ranked] / temperature)
    chances[np.cumsum(chances) - chances >= top_p] = 0
    expected = np.zeros(10)
    expected[ranked] = chances / chances.sum()
    how = Sampling(temperature=temperature, top_k=top_k, top_p=top_p)
    counts = Counter(how.choose(logits, draw) for draw in np.arange(200) / 200)
    np.testing.assert_allclose([counts[token] / 200 for token in range(10)], expected, atol=0.006)
    assert all(expected[token] for token in counts)
    assert Sampling(temperature=0).choose(logits, 0.5) == logits.argmax()
