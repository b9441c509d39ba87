"""Recurrent layers for any cell, and the other layers that the templates are made of."""

from seqkit.layers.attention import Attention
from seqkit.layers.bidirectional import Bidirectional
from seqkit.layers.blend import Blend
from seqkit.layers.dropout import StepDropout
from seqkit.layers.explicit_state import with_state
from seqkit.layers.log_mel import LogMel
from seqkit.layers.ngrams import NgramScores
from seqkit.layers.pooling import MaxPooling
from seqkit.layers.precision import full_precision
from seqkit.layers.recurrent import Recurrent
from seqkit.layers.standard import GRU, LSTM, SimpleRNN
from seqkit.layers.tied import TiedEmbedding

__all__ = [
    "GRU",
    "LSTM",
    "Attention",
    "Bidirectional",
    "Blend",
    "LogMel",
    "MaxPooling",
    "NgramScores",
    "Recurrent",
    "SimpleRNN",
    "StepDropout",
    "TiedEmbedding",
    "full_precision",
    "with_state",
]
