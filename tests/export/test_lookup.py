"""The graph's lookup of ids against a dict, run eagerly."""

import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.once

# Few letters make for prefixes and anagrams. The last is the largest byte.
WORDS = st.lists(st.sampled_from(b"\1ab\xff"), min_size=1, max_size=5).map(bytes)


@pytest.fixture(scope="module")
def Lookup():
    from seqkit.export.text.lookup import Lookup

    return Lookup


def numbers(lookup, text):
    """Without the number of the empty query at the end."""
    *found, last = lookup.numbers(lookup.split(np.frombuffer(text, np.uint8))).numpy().tolist()
    assert last == 0
    return found


@given(st.lists(WORDS, min_size=1, max_size=40, unique=True), st.lists(WORDS), st.integers(1, 3))
def test_it_equals_a_dict(Lookup, known, others, zeros):
    by_word = {word: number for number, word in enumerate(known, 1)}
    queries = [*known, *others, *(word * 7 for word in known), *(word + b"a" for word in known)]
    text = b"\0" * (zeros - 1) + (b"\0" * zeros).join(queries)
    assert numbers(Lookup(known), text) == [by_word.get(query, 0) for query in queries]


def test_every_query_that_shares_a_bucket_is_told_apart(Lookup):
    pairs = [bytes([first, second]) for first in range(1, 256) for second in range(1, 256)]
    found = np.array(numbers(Lookup(pairs[::100]), b"\0".join(pairs)))
    assert found[::100].tolist() == list(range(1, 652)) and np.count_nonzero(found) == 651


@pytest.mark.parametrize("kind", ["uuid", "counter", "url"])
def test_a_large_catalogue_needs_few_comparisons(Lookup, kind):
    rng = np.random.default_rng(0)
    make = {
        "uuid": lambda number: str(uuid.UUID(bytes=rng.bytes(16))),
        "counter": str,
        # A sum over these would overflow 32 bits.
        "url": lambda number: f"{'日' * 50}/{number}",
    }[kind]
    known = [make(number).encode() for number in range(40_000)]
    lookup = Lookup(known)
    assert lookup.depth <= 14
    assert numbers(lookup, b"\0".join(known[::97])) == list(range(1, 40_001, 97))
