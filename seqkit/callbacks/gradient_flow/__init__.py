"""Shows how gradients travel back through time: probe -> report -> plot."""

from seqkit.callbacks.gradient_flow.callback import GradientFlow
from seqkit.callbacks.gradient_flow.report import FlowReport, Gate, LayerFlow

__all__ = ["FlowReport", "Gate", "GradientFlow", "LayerFlow"]
