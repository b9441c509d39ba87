"""Times a training pass of every cell, beside the same cell in keras.layers.RNN on each backend.

python benchmarks/cell_speed.py
"""

import statistics

from contenders import Case
from layer_speed import BACKENDS, race, start_workers

SHAPE = (32, 100, 64, 128)
OURS = ["SimpleRNN", "LSTM", "GRU", "PeepholeLSTM", "ProjectedLSTM", "LayerNormLSTM"]
OURS += ["MinGRU", "MinLSTM", "SLSTM"]
CELLS = [*(f"seqkit.cells.{name}Cell" for name in OURS), "unseen_cell.TwoSpeedCell"]


def main() -> None:
    cases = [Case(cell, *SHAPE, ragged=False, training=True) for cell in CELLS]
    entries = [(name, b, case) for case in cases for name in ("seqkit", "Keras") for b in BACKENDS]
    best = race(start_workers(), entries, spare_slow_peers=False)
    print(f"Batch, steps, features, units: {SHAPE}. Ratios are against keras.layers.RNN.\n")
    print(f"| cell | ms, median of the backends | {' | '.join(BACKENDS)} |\n" + "|---" * 5 + "|")
    for case in cases:
        ours = {backend: best["seqkit", backend, case] for backend in BACKENDS}
        columns = [case.cell.rpartition(".")[2], f"{statistics.median(ours.values()) * 1e3:.1f}"]
        columns += [f"{best['Keras', backend, case] / s:.1f}x" for backend, s in ours.items()]
        print("|", " | ".join(columns), "|")


if __name__ == "__main__":
    main()
