"""Lets a caller take over the sweep of every recurrent layer inside a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from seqkit.kernels import engine
from seqkit.kernels.sweep import Options, Tensors

#: From a layer and its sweep, to the outputs at every step, the last output and the last state.
Sweep = Callable[[Any, Tensors, Options], tuple[Any, Any, list[Any]]]

_interceptor: ContextVar[Sweep | None] = ContextVar("interceptor", default=None)
_whole_rows: ContextVar[bool] = ContextVar("whole_rows", default=False)


@contextmanager
def intercept(function: Sweep) -> Iterator[None]:
    """Hands the sweep of each recurrent layer that is called in this block to `function`."""
    token = _interceptor.set(function)
    try:
        yield
    finally:
        _interceptor.reset(token)


@contextmanager
def whole_rows() -> Iterator[None]:
    """Promises that no row in this block is padded or packed, which spares masks and resets."""
    token = _whole_rows.set(True)
    try:
        yield
    finally:
        _whole_rows.reset(token)


def sweep(layer: Any, given: Tensors, options: Options) -> tuple[Any, Any, list[Any]]:
    if _whole_rows.get():
        given = given._replace(mask=None, reset=None, fresh=[])
    if function := _interceptor.get():
        return function(layer, given, options)
    return engine.run(layer.cell, given, options)
