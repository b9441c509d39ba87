"""One entry point of an exported file: what it takes, what it computes and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Spec(NamedTuple):
    """An input. `None` in the shape is a free length.

    Attributes:
        capacity: The free length until a runtime resizes it. LiteRT.js never does, so an input
            that can be padded sets the most that a browser may pass.
        may_cut: Whether an app may cut a text to a fixed width, because the answer is the same.
    """

    shape: tuple[int | None, ...]
    dtype: str
    description: str
    capacity: int | None = None
    may_cut: bool = False


@dataclass(frozen=True)
class Signature:
    """A function of tensors, and what an app needs to know of it.

    Attributes:
        function: From the inputs, as keywords, to a dict of outputs. It is traced on TensorFlow
            in the converter's process, where any `keras.Model` that it closes over is rebuilt.
        outputs: The description of each output, by name. Others are left undescribed.
        examples: Short synthetic inputs, which are stored in the file with its answers. An input
            that is left out takes the latest output of that name, from any earlier signature.
        carries: Whether `function` first takes a `seqkit.export.state.State`. Its parts
            become inputs and outputs, and the file gains the signature "init".
        beams: Whether the state has any number of rows, and not one.
    """

    function: Callable[..., dict[str, Any]]
    description: str
    inputs: Mapping[str, Spec]
    outputs: Mapping[str, str] = field(default_factory=dict)
    examples: Sequence[Mapping[str, Any]] = ()
    carries: bool = False
    beams: bool = False
