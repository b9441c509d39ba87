"""Cells: each states its weights, its initial state and one step."""

from seqkit.cells.base import Cell
from seqkit.cells.elman import SimpleRNNCell
from seqkit.cells.gru import GRUCell
from seqkit.cells.layer_norm import LayerNormLSTMCell
from seqkit.cells.lstm import LSTMCell
from seqkit.cells.min_gru import MinGRUCell
from seqkit.cells.min_lstm import MinLSTMCell
from seqkit.cells.peephole import PeepholeLSTMCell
from seqkit.cells.projected import ProjectedLSTMCell
from seqkit.cells.slstm import SLSTMCell

__all__ = [
    "Cell",
    "GRUCell",
    "LSTMCell",
    "LayerNormLSTMCell",
    "MinGRUCell",
    "MinLSTMCell",
    "PeepholeLSTMCell",
    "ProjectedLSTMCell",
    "SLSTMCell",
    "SimpleRNNCell",
]
