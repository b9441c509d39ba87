import json
import os
import string
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqkit.data import Tokenizer

pytestmark = pytest.mark.once
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

CORPUS = [
    "The unfair ending undid a fairly good film.",
    "Śniadania były świetne, pokój brudny.",
    "Очень хороший фильм, café und Straße",
    "这部电影很好看，这部电影很长。" * 400,
    "最高でした 👍👍🏽",
    "",
]


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.learn(CORPUS, 600)


def reference(vocabulary, text):
    """The documented rule, by brute force."""
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    text = text.replace("\0", "")
    spaced = "".join(f" {c} " if c in string.punctuation else c for c in text)
    ids = []
    for word in spaced.encode().split():
        rest = b" " + word
        while rest:
            piece = max((p for p in vocabulary if rest.startswith(p)), key=len)
            ids.append(vocabulary.index(piece))
            rest = rest[len(piece) :]
    return ids


@quick
@given(st.text(max_size=20) | st.text("".join(CORPUS)[:150] + "\t\n\0\u2581\x1c", max_size=40))
def test_ids_are_the_greedy_longest_match(tokenizer, text):
    assert tokenizer.encode([text])[0].tolist() == reference(tokenizer.vocabulary, text)


@quick
@given(st.text(max_size=30))
def test_unicode_forms_get_equal_ids(tokenizer, text):
    composed, decomposed = tokenizer.encode(unicodedata.normalize(f, text) for f in ("NFC", "NFD"))
    assert composed.tolist() == decomposed.tolist()


@pytest.mark.parametrize(
    "pair", [("ОЧЕНЬ Хороший", "очень хороший"), ("CAFE\u0301", "café"), ("STRASSE", "Straße")]
)
def test_letter_case_does_not_matter(tokenizer, pair):
    first, second = tokenizer.encode(pair)
    assert first.tolist() == second.tolist()


def test_unseen_scripts_lose_nothing(tokenizer):
    [ids] = tokenizer.encode(["שלום 🦄"])
    assert b"".join(tokenizer.vocabulary[i] for i in ids).decode() == " שלום 🦄"


def test_long_text_without_spaces_is_learned(tokenizer):
    assert len(tokenizer.encode(["这部电影很好看"])[0]) <= 8  # Of 22 bytes.


def test_odd_texts(tokenizer):
    assert [len(ids) for ids in tokenizer.encode(["", " \n"])] == [0, 0]
    assert len(tokenizer.encode(["half an emoji \ud83d"])[0]) > 0
    assert len(Tokenizer.learn(["", "\0"], 300)) == 257


@settings(quick, max_examples=25)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=8))
def test_any_corpus_gives_a_vocabulary_whatever_its_order(texts):
    learned = Tokenizer.learn(texts, 300)
    assert len(set(learned.vocabulary)) == len(learned) <= 300
    assert Tokenizer.learn(texts[::-1], 300).pieces == learned.pieces


def test_frequent_words_are_whole_in_a_small_vocabulary():
    texts = [f"wonderful {number * 7919:x}" for number in range(500)]
    learned = Tokenizer.learn(texts, 300)
    assert len(learned) <= 300
    assert len(learned.encode(["wonderful"])[0]) == 1


def test_vocabulary_is_the_same_in_a_process_with_an_ascii_locale(tokenizer):
    script = (
        "import json, sys; from seqkit.data import Tokenizer;"
        "corpus, pieces = json.load(sys.stdin);"
        "assert Tokenizer.learn(corpus, 600).pieces == pieces;"
        "print([ids.tolist() for ids in Tokenizer(pieces).encode(corpus)]);"
        "assert not {'keras', 'tensorflow'} & set(sys.modules)"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=json.dumps([CORPUS, tokenizer.pieces]).encode(),
        env=os.environ | locale,
    )
    assert json.loads(printed) == [ids.tolist() for ids in tokenizer.encode(CORPUS)]
