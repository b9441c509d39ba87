"""Gradient clipping inside the compiled step."""

from seqkit.callbacks.clipping.adaptive import AdaptiveClip
from seqkit.callbacks.clipping.base import Clipping
from seqkit.callbacks.clipping.fixed import ClipByNorm, ClipByValue
from seqkit.callbacks.clipping.learned import AutoClip, ZClip

__all__ = ["AdaptiveClip", "AutoClip", "ClipByNorm", "ClipByValue", "Clipping", "ZClip"]
