"""Padding, batch neighbours and packing never change an answer."""

import keras
import numpy as np
import pytest
from keras import ops
from support.batches import awkward_mask, normal, randomize
from support.gradients import assert_close, numpy, results_and_gradients

from seqkit.layers import GRU, LSTM, Bidirectional


def test_bare_left_padded_right_padded_and_with_holes_through_a_stack(path):
    ids = keras.Input((None,), dtype="int32")
    hidden = keras.layers.Embedding(9, 4, mask_zero=True)(ids)
    hidden = Bidirectional(LSTM(5, return_sequences=True))(hidden)
    hidden, state = GRU(6, return_sequences=True, return_state=True)(hidden)
    # Keras loses an attached mask once a second tensor is passed, or the order is reversed.
    hidden = GRU(6, return_sequences=True, go_backwards=True)(hidden, initial_state=state)
    model = randomize(keras.Model(ids, Bidirectional(LSTM(3, return_state=True))(hidden)))

    bare = model.predict(np.array([[1, 2, 3, 4, 5]]), verbose=0)
    padded = [[1, 2, 3, 4, 5, 0, 0, 0], [0, 0, 0, 1, 2, 3, 4, 5], [0, 1, 2, 0, 3, 4, 0, 5]]
    found = model.predict(np.array([*padded, [8] * 8]), verbose=0)
    assert_close([a[:3] for a in found], [np.repeat(a, 3, axis=0) for a in bare], 1e-5)
    assert np.abs(found[0][3] - bare[0][0]).max() > 1e-2


def test_an_empty_row_keeps_its_state_and_adds_no_loss(path):
    layer = LSTM(3, return_sequences=True, return_state=True)
    x, mask, first = normal(5, 7, 2), awkward_mask(), [normal(5, 3), normal(5, 3, seed=1)]
    _, *last = numpy(layer(x, initial_state=first, mask=mask))
    assert_close([state[4] for state in last], [state[4] for state in first], 0)

    model = keras.Sequential([keras.layers.Masking(), GRU(3, return_sequences=True)])
    model.compile(loss="mse")
    x, y = x * mask[:, :, None], normal(5, 7, 3)
    errors = ((model.predict(x, verbose=0) - y) ** 2).mean(-1)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(errors[mask].mean(), rel=1e-5)


def test_a_list_of_masks_means_the_first():
    layer, x, mask = GRU(2), normal(5, 7, 2), ops.array(awkward_mask())
    assert_close(numpy(layer(x, mask=[mask, None])), numpy(layer(x, mask=mask)), 0)


def test_junk_in_the_padding_reaches_no_output_and_no_gradient(path):
    layer, mask = Bidirectional(GRU(4, return_sequences=True)), awkward_mask()
    layer.build((None, None, 2))
    found = [
        results_and_gradients(
            layer,
            lambda x: layer(x, mask=ops.array(mask), training=True),
            [np.where(mask[:, :, None], normal(5, 7, 2), np.float32(junk))],
        )
        for junk in (np.nan, 0)
    ]
    assert_close(*found, 0)


def test_a_reset_separates_sequences_in_both_directions(path):
    layer = Bidirectional(LSTM(4, return_sequences=True, return_state=True))
    layer.build((None, None, 2))
    randomize(layer)
    first, second, pad = normal(1, 3, 2), normal(1, 4, 2), np.zeros((1, 1, 2), "float32")
    row = np.concatenate([pad, first, pad, second, pad], axis=1)
    flags = {"mask": ops.array(row.any(-1)), "reset": ops.array(np.isin([range(10)], [1, 5]))}

    outputs, *state = numpy(layer(row, **flags))
    (a, *a_state), (b, *b_state) = numpy(layer(first)), numpy(layer(second))
    assert_close([outputs[:, 1:4], outputs[:, 5:9], *state], [a, b, *b_state[:2], *a_state[2:]])

    _, gradient, *_ = results_and_gradients(layer, lambda x: layer(x, **flags)[0][:, 5:], [row])
    assert not gradient[:, :5].any() and gradient[:, 5:9].all()


def test_windows_with_carried_state_equal_the_whole(path):
    layer = LSTM(4, return_sequences=True, return_state=True)
    x, mask, reset = normal(5, 7, 2), awkward_mask(), normal(5, 7) > 0.8
    whole, state, parts = numpy(layer(x, mask=mask, reset=reset)), None, []
    for window in (slice(0, 1), slice(1, 4), slice(4, 7)):
        flags = {"mask": mask[:, window], "reset": reset[:, window]}
        output, *state = layer(x[:, window], initial_state=state, **flags)
        parts.append(output)
    assert_close(numpy([ops.concatenate(parts, axis=1), *state]), whole, 1e-6)


@pytest.mark.parametrize(("batch", "steps"), [(0, 3), (2, 0)])
def test_no_rows_or_no_steps(batch, steps, path):
    layer, first = GRU(3, return_sequences=True, return_state=True), normal(batch, 3)
    found = numpy(layer(normal(batch, steps, 2), initial_state=first))
    assert_close(found, [np.zeros((batch, steps, 3)), first], 0)
