"""Runs a cell's step over time: a portable loop, or a kernel derived from the step.

trace -> lowering -> graph -> gradients -> schedule -> cpu
"""

from seqkit.kernels.engine import Path, use_path

__all__ = ["Path", "use_path"]
