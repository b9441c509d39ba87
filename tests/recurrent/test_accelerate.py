import keras
import numpy as np
import pytest
from keras import layers
from support.batches import normal, randomize
from support.gradients import assert_close, numpy

import seqkit

X, Y = normal(6, 4, 3), normal(6, 2)


def functional():
    inputs = keras.Input((None, 3))
    shared = layers.GRU(3, return_sequences=True, reset_after=False, name="shared")
    hidden = layers.Lambda(lambda x: 2 * x, output_shape=(None, 3))(shared(shared(inputs)))
    hidden, h, c = layers.LSTM(4, return_sequences=True, return_state=True, trainable=False)(hidden)
    hidden = layers.RNN(layers.LSTMCell(4), return_sequences=True)(hidden, initial_state=[h, c])
    head = keras.Sequential([layers.Bidirectional(layers.SimpleRNN(2, "relu"), merge_mode="sum")])
    return keras.Model(inputs, head(hidden))


class Block(keras.Layer):
    def build(self, input_shape):
        self.inner = layers.GRU(3, return_sequences=True)
        self.inner.build(input_shape)

    def call(self, inputs):
        return inputs + self.inner(inputs)


class Subclassed(keras.Model):
    def __init__(self, width=5):
        super().__init__()
        self.stack = [Block(), layers.LSTM(width, return_sequences=True)]
        self.reader = layers.Bidirectional(layers.GRU(2))
        self.head = layers.Dense(2)
        self.temperature, self.norm = 1.0, layers.BatchNormalization()

    def call(self, inputs):
        hidden = self.reader(self.stack[1](self.stack[0](inputs)))
        return self.head(self.norm(hidden)) / self.temperature


def subclassed():
    model = Subclassed(7)
    model(X)
    model.temperature, model.norm.trainable = 0.5, False
    return model


def with_operations_and_sharing():
    norm, dense = layers.Normalization(), layers.Dense(3)
    norm.adapt(3 * X + 1)
    inputs = keras.Input((None, 3))
    inner = keras.Sequential([keras.Input((None, 3)), dense, layers.LSTM(3, return_sequences=True)])
    hidden = dense(norm(inputs))
    hidden = layers.Bidirectional(layers.GRU(1, return_sequences=True))(hidden + inner(hidden))
    return keras.Model(inputs, hidden[:, -1])


def unregistered_loss(truth, predicted):
    return keras.ops.mean((truth - predicted) ** 2, axis=-1)


@pytest.mark.filterwarnings("error:.*no seqkit counterpart")
@pytest.mark.parametrize("make", [functional, subclassed, with_operations_and_sharing])
def test_the_copy_answers_and_goes_on_training_like_the_original(make):
    model = make()
    model(X)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(model.trainable_weights[:1], ["recurrent_kernel"])
    model.compile(optimizer, unregistered_loss, metrics=["mae"])
    model.fit(X, Y, verbose=0)

    fast = seqkit.accelerate(model)
    kinds = [type(layer) for layer in fast._flatten_layers()]
    assert seqkit.layers.LSTM in kinds and seqkit.layers.Bidirectional in kinds
    assert_close(numpy(fast(X)), numpy(model(X)))

    before = model.get_weights()
    fast.train_on_batch(X, Y)
    assert_close(model.get_weights(), before, 0)
    model.train_on_batch(X, Y)
    assert_close(fast.get_weights(), model.get_weights())


def test_a_layer_frozen_after_training_stays_frozen():
    model = keras.Sequential([keras.Input((None, 3)), layers.GRU(3), layers.Dense(2)])
    model.compile("adam", "mse")
    model.train_on_batch(X, Y)
    model.layers[0].trainable = False
    fast = seqkit.accelerate(model)
    assert [weight.trainable for weight in fast.weights] == [False] * 3 + [True] * 2
    assert fast.optimizer.iterations.numpy() == 1
    fast.save("fast.keras")
    assert_close(numpy(keras.saving.load_model("fast.keras", compile=False)(X)), numpy(model(X)))


def test_the_copy_keeps_the_mask_that_keras_may_lose():
    stack = [layers.LSTM(4, return_sequences=True), layers.LSTM(2)]
    embedding = layers.Embedding(5, 3, mask_zero=True)
    model = randomize(keras.Sequential([keras.Input((None,), dtype="int32"), embedding, *stack]))
    padded = seqkit.accelerate(model)(np.array([[1, 2, 3, 0, 0]]))
    assert_close(numpy(padded), numpy(model(np.array([[1, 2, 3]]))))


def test_a_layer_with_no_counterpart_stays_with_a_warning():
    stacked = layers.RNN([layers.GRUCell(2), layers.GRUCell(2)], name="stacked")
    model = keras.Sequential([keras.Input((None, 3)), stacked])
    with pytest.warns(UserWarning, match="stacked has no seqkit counterpart"):
        assert_close(numpy(seqkit.accelerate(model)(X)), numpy(model(X)))
