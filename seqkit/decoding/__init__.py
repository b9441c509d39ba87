"""Turns a network's scores into sequences, over any step function. Nothing here imports Keras."""

from seqkit.decoding.beam import BeamStep, Hypothesis, Search, beam_search
from seqkit.decoding.sampling import Sampling, Step, sample

__all__ = ["BeamStep", "Hypothesis", "Sampling", "Search", "Step", "beam_search", "sample"]
