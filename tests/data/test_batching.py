import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from seqkit.data.batching import MAX_BATCH_STEPS, Buckets, bucket_lengths, run_in_batches
from seqkit.data.metrics import classification_metrics
from seqkit.data.splits import hold_out

pytestmark = pytest.mark.once
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
some_lengths = st.lists(st.integers(0, 30) | st.integers(0, 50_000), min_size=1, max_size=40)


def numbered(lengths):
    return [np.full(length, row + 1, np.int32) for row, length in enumerate(lengths)]


@quick
@given(some_lengths, st.integers(1, 9), st.integers(1, 5))
def test_an_epoch_holds_each_sequence_once_and_whole(lengths, batch_size, count):
    sequences = numbered(lengths)
    buckets = Buckets(sequences, np.arange(len(lengths)), batch_size, count, seed=0)
    seen, shapes = [], set()
    for inputs, targets, weights in buckets:
        shapes.add(inputs.shape)
        assert inputs.size <= MAX_BATCH_STEPS or len(inputs) == 1
        assert not inputs[weights == 0].any()
        for row, target in zip(inputs[weights == 1], targets[weights == 1], strict=True):
            assert np.array_equal(np.trim_zeros(row, "b"), sequences[target])
            seen.append(target)
    assert sorted(seen) == list(range(len(lengths)))
    assert len(shapes) <= count


def test_the_order_depends_on_seed_and_epoch_alone():
    def order(seed, *epochs):
        buckets = Buckets(numbered(range(50)), np.arange(50), 4, 3, seed)
        for epoch in epochs:
            buckets.shuffle(epoch)
        return [targets.tolist() for _, targets, _ in buckets]

    assert order(0, 1, 2) == order(0, 2) != order(0, 1) != order(1, 1)


@quick
@given(st.lists(st.integers(1, 20), min_size=1, max_size=30))
def test_bucket_lengths_match_exhaustive_search(lengths):
    def cost(edges):
        return sum(min(edge for edge in edges if edge >= length) for length in lengths)

    least = min(cost([*two, max(lengths)]) for two in itertools.combinations(range(1, 21), 2))
    assert cost(bucket_lengths(np.array(lengths), 3)) == least


@quick
@given(some_lengths)
def test_outputs_come_back_in_order(lengths):
    outputs = run_in_batches(lambda batch: batch.sum(axis=1), numbered(lengths))
    assert outputs.tolist() == [length * row for row, length in enumerate(lengths, 1)]


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 8)), min_size=1, max_size=30))
def test_no_group_straddles_the_split_and_every_label_trains(rows):
    labels, groups = map(np.array, zip(*rows, strict=True))
    held = hold_out(labels.tolist(), [b"%d" % group for group in groups], 0.5, seed=0)
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels)


def test_each_label_gives_about_its_share_and_a_rare_one_gives_a_row():
    labels = np.repeat([0, 1, 2, 3], [9000, 1000, 2, 1])
    held = hold_out(labels, [b"%d" % row for row in range(len(labels))], 0.1, seed=0)
    counts = np.bincount(labels[held], minlength=4).tolist()
    assert counts[:2] == pytest.approx([900, 100], rel=0.2)
    assert counts[2:] == [1, 0]


@pytest.mark.parametrize("rows", [12, 300])
def test_reordered_or_added_rows_hold_out_nothing_that_was_trained_on(rows):
    def held(numbers, seed=0):
        marks = hold_out([n % 3 for n in numbers], [b"%d" % n for n in numbers], 0.1, seed)
        return set(itertools.compress(numbers, marks))

    first = held(range(rows))
    assert held(range(rows)[::-1]) == first != held(range(rows), seed=1)
    for more in (1, 7, 1000):
        assert held(range(rows + more)) & set(range(rows)) <= first


@quick
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=30))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_metrics_match_scikit_learn(rows):
    true, predicted = np.array(rows).T
    assert classification_metrics(true, predicted) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, predicted),
            "macro_f1": metrics.f1_score(true, predicted, average="macro"),
        }
    )
