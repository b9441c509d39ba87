"""Run as a script: saves models on this backend, or answers with those that the others saved."""

import sys
from pathlib import Path

import keras
import numpy as np

from seqkit.cells import GRUCell
from seqkit.layers import GRU, LSTM, Bidirectional, Recurrent, SimpleRNN

KINDS = [
    SimpleRNN,
    lambda units, **options: LSTM(units, "softsign", recurrent_dropout=0.1, **options),
    GRU,
    lambda units, **options: Recurrent(GRUCell(units, reset_after=False), **options),
]
IDS = np.array([[1, 2, 3, 4], [5, 6, 0, 0]])


def every_cell_plain_stacked_and_bidirectional():
    ids = keras.Input((None,), dtype="int32")
    embedded = keras.layers.Embedding(7, 3, mask_zero=True, embeddings_initializer="he_normal")(ids)
    outputs = []
    for kind in KINDS:
        plain = kind(3, return_sequences=True)(embedded)
        outputs += [plain[:, 1], Bidirectional(kind(3))(plain)]
    return keras.Model(ids, keras.ops.concatenate(outputs, axis=-1))


if __name__ == "__main__":
    backend = keras.backend.backend()
    new = (p for p in Path().glob("*.keras") if not Path(f"{p.stem} on {backend}.npy").exists())
    models = {path.stem: keras.saving.load_model(path) for path in new}
    if sys.argv[1] == "save":
        models[backend] = every_cell_plain_stacked_and_bidirectional()
        models[backend].save(f"{backend}.keras")
    for maker, model in models.items():
        np.save(f"{maker} on {backend}.npy", model.predict(IDS, verbose=0))
