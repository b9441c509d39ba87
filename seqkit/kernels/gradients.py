"""Differentiates a `Step`, in reverse mode, into more nodes of the same kind."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

from seqkit.kernels import graph
from seqkit.kernels.graph import Block, Node, Row, Step, apply


def _share(a: Node, b: Node) -> Node:
    """How much of a maximum is owed to `a`. A tie is split, as on JAX and torch."""
    return ((a > b) + (a >= b)) * 0.5


#: From the gradient of a result, the result and its arguments, the gradient of each argument.
_RULES: dict[str, Callable[..., tuple[Node | None, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -(g / b) * y),
    "maximum": lambda g, y, a, b: (g * _share(a, b), g * _share(b, a)),
    "where": lambda g, y, c, a, b: (None, apply("where", c, g, 0), apply("where", c, 0, g)),
    "greater": lambda g, y, a, b: (None, None),
    "greater_equal": lambda g, y, a, b: (None, None),
    "stop_gradient": lambda g, y, x: (None,),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * y + g,),
    "log": lambda g, y, x: (g / x,),
    "sqrt": lambda g, y, x: (g * 0.5 / y,),
    # In these two the result stands alone, so it is what the forward pass keeps.
    "tanh": lambda g, y, x: (g - g * y * y,),
    "sigmoid": lambda g, y, x: (g * y * (1 - y),),
    "softplus": lambda g, y, x: (g * apply("sigmoid", x),),
    "spread": lambda g, y, x: (graph.total(g),),
    "sum": lambda g, y, x: (graph.spread(g, x.width),),
}


@dataclass(frozen=True)
class Gradients:
    """The gradients of one step, given a "carry" for each new state."""

    inputs: Row
    state: list[Row]
    #: Weights used elementwise: the weight, a flat offset in it, and each row's share.
    vectors: list[tuple[int, int, Node]]
    #: Weights used in products: the block's gradient is `left.T @ right`.
    matrices: list[tuple[Block, Row, Row]]


def carry(state: Node) -> Node:
    return graph.node("carry", (), state.width, state.detail)


def differentiate(step: Step) -> Gradients:
    shares: dict[Node, list[tuple[int, Node]]] = defaultdict(list)

    def send(row: Row, gradient: Node) -> None:
        for at, piece in graph.offsets(row):
            shares[piece].append((0, graph.cut(gradient, at, piece.width)))

    def gather(value: Node) -> Row:
        return tuple(
            reduce(add, parts)
            if (parts := graph.overlapping(shares[value], start, stop))
            else graph.constant(0, stop - start)
            for start, stop in graph.spans(shares[value], value.width)
        )

    for state, new_state in zip(step.state, step.new_state, strict=True):
        send(new_state, carry(state))

    vectors, matrices = [], []
    for value in reversed(graph.ancestors(piece for row in step.new_state for piece in row)):
        if not shares[value]:
            continue
        gradient = gather(value)
        if value.op == "weight":
            placed = graph.offsets(gradient)
            vectors += [(value.detail, at, part) for at, part in placed if part.op != "constant"]
        elif value.op == "slice":
            shares[value.args[0]].append((value.detail, gradient[0]))
        elif value.op == "product":
            matrices.append((value.detail, value.args, gradient))
            send(value.args, graph.product(gradient, value.detail._replace(transposed=True)))
        elif value.args:
            parts = _RULES[value.op](gradient[0], value, *value.args)
            for arg, part in zip(value.args, parts, strict=True):
                if part is not None:
                    shares[arg].append((0, part))
    return Gradients(gather(step.inputs), list(map(gather, step.state)), vectors, matrices)
