"""Truncated BPTT, checkpoints, and what a template's `fit` is made of."""

from seqkit.training.truncated import TruncatedBPTT

__all__ = ["TruncatedBPTT"]
