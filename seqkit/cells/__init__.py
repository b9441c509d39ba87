"""Cells: each states its weights, its initial state and one step."""

from seqkit.cells.base import Cell
from seqkit.cells.elman import SimpleRNNCell
from seqkit.cells.gru import GRUCell
from seqkit.cells.lstm import LSTMCell

__all__ = ["Cell", "GRUCell", "LSTMCell", "SimpleRNNCell"]
