"""A step as a small graph over rows of floats, free of any backend.

There are *sources*, which live in memory, and elementwise arithmetic on slices of them. A slice of
anything else is pushed down to the sources, so a kernel only ever loads, computes and stores.
Equal expressions are the same object, which removes common subexpressions as they arise.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

#: Sources that are handed to a step. A "carry" is the gradient of a new state.
GIVEN = ("input", "scale", "noise", "keep", "weight", "state", "carry", "output")
#: Sources that need a whole row of their argument, and so end a run of elementwise work.
BARRIERS = ("product", "sum")


class Block(NamedTuple):
    """A rectangle of a weight matrix."""

    weight: int
    rows: range
    columns: range
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = len(self.rows), len(self.columns)
        return (columns, rows) if self.transposed else (rows, columns)


@dataclass(frozen=True, eq=False)
class Node:
    """`width` floats for each row of the batch. Make one with `node`."""

    op: str
    args: tuple["Node", ...]
    width: int
    detail: Any

    def __add__(self, other: "Operand") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("divide", other, self)

    def __neg__(self) -> "Node":
        return self * -1.0

    def __gt__(self, other: "Operand") -> "Node":
        return apply("greater", self, other)

    def __ge__(self, other: "Operand") -> "Node":
        return apply("greater_equal", self, other)

    def __lt__(self, other: "Operand") -> "Node":
        return apply("greater", other, self)

    def __le__(self, other: "Operand") -> "Node":
        return apply("greater_equal", other, self)


Operand = Node | float
#: A tensor of the step: nodes side by side.
Row = tuple[Node, ...]

_known: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(op: str, args: Iterable[Node], width: int, detail: Hashable = None) -> Node:
    key = (op, tuple(args), width, detail)
    return _known.setdefault(key, Node(*key))


def constant(value: float, width: int) -> Node:
    return node("constant", (), width, float(value))


def spread(value: Operand, width: int) -> Node:
    """Broadcast a number, or a node of width 1."""
    if not isinstance(value, Node):
        return constant(value, width)
    if value.width == width:
        return value
    if value.op == "constant":
        return constant(value.detail, width)
    return node("spread", (value,), width)


def apply(op: str, *operands: Operand) -> Node:
    """An elementwise operation."""
    width = max(operand.width for operand in operands if isinstance(operand, Node))
    return node(op, (spread(operand, width) for operand in operands), width)


def product(left: Row, block: Block) -> Node:
    return node("product", left, block.shape[1], block)


def total(value: Node) -> Node:
    """The sum along a row."""
    return value if value.width == 1 else node("sum", (value,), 1)


def cut(value: Node, start: int, width: int) -> Node:
    """The columns from `start` on."""
    if width == value.width:
        return value
    if value.op in GIVEN + BARRIERS:
        return node("slice", (value,), width, start)
    if value.op == "slice":
        return cut(value.args[0], value.detail + start, width)
    if value.op == "spread":
        return spread(value.args[0], width)
    return node(value.op, (cut(arg, start, width) for arg in value.args), width, value.detail)


def row_width(row: Row) -> int:
    return sum(piece.width for piece in row)


def offsets(row: Row) -> Iterable[tuple[int, Node]]:
    """Each piece of a row, after the column at which it starts."""
    return zip(accumulate((piece.width for piece in row), initial=0), row, strict=False)


def overlapping(pieces: Iterable[tuple[int, Node]], start: int, stop: int) -> Row:
    """The parts of placed pieces that lie between two columns."""
    spans = ((max(at, start), min(at + piece.width, stop), at, piece) for at, piece in pieces)
    return tuple(cut(piece, low - at, high - low) for low, high, at, piece in spans if low < high)


def spans(pieces: Iterable[tuple[int, Node]], width: int) -> Iterable[tuple[int, int]]:
    """Divide `width` columns wherever a piece starts or ends."""
    edges = {edge for at, piece in pieces for edge in (at, at + piece.width)}
    return pairwise(sorted(edges | {0, width}))


def ancestors(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The roots and all that they depend on, arguments first, not looking behind `stop`."""
    seen: dict[Node, None] = {}

    def visit(value: Node) -> None:
        if value not in seen:
            for arg in () if stop(value) else value.args:
                visit(arg)
            seen[value] = None

    for root in roots:
        visit(root)
    return list(seen)


def depends(value: Node, ops: Sequence[str]) -> bool:
    return any(ancestor.op in ops for ancestor in ancestors([value]))


@dataclass(frozen=True)
class Step:
    """A cell's step. Two cells that compute the same thing have equal steps."""

    inputs: Node
    state: tuple[Node, ...]
    new_state: tuple[Row, ...]
    #: Which of the states is the output.
    output: int
    #: The widths of the masks for recurrent dropout and zoneout, or 0.
    noise_width: int
    keep_width: int
    weight_shapes: tuple[tuple[int, ...], ...]
