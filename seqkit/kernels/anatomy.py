"""Finds the gates and the recurrent matrices of any cell, in its traced step."""

from collections.abc import Iterable
from typing import Any

from keras import KerasTensor

from seqkit.cells import Cell
from seqkit.kernels import graph
from seqkit.kernels.graph import Block
from seqkit.kernels.lowering import lower
from seqkit.kernels.trace import Call, Trace, Unsupported, Variant, trace

_SQUASHES = ("Sigmoid", "HardSigmoid", "Softmax", "Exp")
# The same, as the activation of a layer inside the step.
_ACTIVATIONS = ("sigmoid", "hard_sigmoid", "softmax")
# A part of a gate is a gate of its own, and so is a gate that has been normalized.
_PARTS = ("Split", "GetItem", "Divide", "TrueDivide")
# With no second tensor, these give the same gate in another form, such as 1 - z.
_FORMS = ("Add", "Subtract", "Multiply", "Negative", "Reshape", "ExpandDims", "Cast")


def gates(cell: Cell, traced: Trace) -> dict[str, KerasTensor]:
    """The results of a sigmoid or an exponential that multiply another tensor, by name."""
    gate_of: dict[int, KerasTensor] = {}
    found: dict[int, KerasTensor] = {}
    for call in traced.calls:
        operands = _tensors(call)
        known = [gate_of[id(operand)] for operand in operands if id(operand) in gate_of]
        activation = getattr(getattr(call.operation, "activation", None), "__name__", None)
        is_part = call.name in _PARTS and id(operands[0]) in gate_of
        if call.name in _SQUASHES or activation in _ACTIVATIONS or is_part:
            gate_of |= {id(output): output for output in call.outputs}
        elif call.name in _FORMS and known and len(operands) == 1:
            gate_of[id(call.outputs[0])] = known[0]
        elif call.name == "Multiply":
            found |= {id(gate): gate for gate in known}

    makers = {id(output): call for call in traced.calls for output in call.outputs}
    blocks = {key: _first_column(gate, makers) // cell.units for key, gate in found.items()}
    order = sorted(found, key=blocks.__getitem__)
    names = dict(enumerate(_block_names(cell)))
    if not names and len(set(blocks.values())) < len(blocks):  # Each has a matrix of its own.
        blocks = {key: index for index, key in enumerate(order)}
    # A block's name goes to the first gate that comes from it.
    labels = distinct(names.pop(blocks[key], f"gate_{blocks[key]}") for key in order)
    return {label: found[key] for label, key in zip(labels, order, strict=True)}


def recurrent_blocks(cell: Cell, features: int) -> dict[str, Block]:
    """Each gate's columns of `recurrent_kernel`, or else each matrix that the state meets."""
    weights = cell.named_weights()
    kernel = weights.get("recurrent_kernel")
    if kernel is not None and len(kernel.shape) == 2:
        index, (rows, columns) = list(weights).index("recurrent_kernel"), kernel.shape
        width = columns if columns % cell.units else cell.units
        names = dict(enumerate(_block_names(cell)))
        return {
            names.get(at, f"block_{at}"): Block(index, range(rows), range(start, start + width))
            for at, start in enumerate(range(0, columns, width))
        }
    try:
        traced = trace(cell, features, Variant())
        if not traced.is_pure:
            return {}
        new_state = lower(traced).new_state[: len(cell.state_size)]
    except Unsupported:
        return {}
    nodes = graph.ancestors(piece for row in new_state for piece in row)
    blocks = [n.detail for n in nodes if n.op == "product" and graph.depends(n, ["state"])]
    names = dict(enumerate(weights))
    return dict(zip(distinct(names[block.weight] for block in blocks), blocks, strict=True))


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    taken: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
        taken[next(choice for choice in (name, *numbered) if choice not in taken)] = None
    return list(taken)


def _block_names(cell: Cell) -> tuple[str, ...]:
    # A subclass with another number of blocks does not have its parent's gates.
    kernel = cell.named_weights().get("kernel")
    fits = kernel is not None and kernel.shape[-1] == len(cell.gate_names) * cell.units
    return cell.gate_names if fits else ()


def _tensors(call: Call) -> list[KerasTensor]:
    return [argument for argument in call.arguments if isinstance(argument, KerasTensor)]


def _first_column(tensor: Any, makers: dict[int, Call]) -> int:
    """Where a tensor starts in the matrix that it comes from, going by each first operand."""
    column = 0
    while call := makers.get(id(tensor)):
        if call.name == "Split" and call.operation.axis in (-1, len(tensor.shape) - 1):
            before = call.outputs[: list(map(id, call.outputs)).index(id(tensor))]
            column += sum(output.shape[-1] for output in before)
        elif call.name == "GetItem" and isinstance(key := call.arguments[-1], slice):
            column += key.indices(call.args[0].shape[-1] or 0)[0]
        tensor = call.args[1] if call.is_product else _tensors(call)[0]
    return column
