"""Turns a network's scores into sequences, over any step function. Nothing here imports Keras."""

from seqkit.decoding.sampling import Sampling, Step, sample

__all__ = ["Sampling", "Step", "sample"]
