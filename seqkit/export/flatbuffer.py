"""A TFLite file as linked objects that are easy to rewrite, and back again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from seqkit.errors import ExportError
from seqkit.layers.precision import FULL_PRECISION
from seqkit.runtime import metadata as entry

_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_ALIGNMENT = 16


class Scaling(NamedTuple):
    """An integer stands for `scales * (integer - zero)`. Several scales run along `axis`."""

    scales: np.ndarray
    zero: int = 0
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    """`free` is the shape with -1 for each free length, if it has any. A constant has `data`."""

    dtype: str
    shape: list[int]
    free: list[int] | None = None
    data: np.ndarray | None = None
    scaling: Scaling | None = None
    name: str = ""
    is_variable: bool = False

    @classmethod
    def constant(cls, data: np.ndarray, scaling: Scaling | None = None) -> Self:
        return cls(data.dtype.name, list(data.shape), None, data, scaling)

    def like(self, dtype: str, scaling: Scaling | None = None) -> "Tensor":
        """A new result of the same shape."""
        return Tensor(dtype, self.shape, self.free, None, scaling)


@dataclass(eq=False)
class Op:
    """`kind` is the builtin's name, and `options` the schema's own object. None is no input."""

    kind: str
    inputs: list[Any]
    outputs: list[Tensor]
    options: Any = None
    version: int = 1

    @property
    def keeps_precision(self) -> bool:
        """Whether it was traced within `seqkit.layers.full_precision()`."""
        return FULL_PRECISION in self.outputs[0].name if self.outputs else False


@dataclass(eq=False)
class Graph:
    ops: list[Op]
    inputs: list[Tensor]
    outputs: list[Tensor]

    def tensors(self) -> Iterator[Tensor]:
        used = (tensor for op in self.ops for tensor in (*op.inputs, *op.outputs))
        return filter(None, dict.fromkeys([*self.inputs, *used, *self.outputs]))


@dataclass
class Entry:
    """A signature: its graph, and the names of that graph's inputs and outputs in order."""

    graph: Graph
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


@dataclass
class File:
    """Control flow names a graph by its place in `graphs`, so new ones go at the end."""

    graphs: list[Graph]
    signatures: dict[str, Entry]

    @classmethod
    def read(cls, content: bytes) -> Self:
        model = flatbuffer_utils.read_model_from_bytearray(content)
        if custom := sorted({c.customCode.decode() for c in model.operatorCodes if c.customCode}):
            raise ExportError(
                f"The model uses {', '.join(custom)}, for which TFLite has no builtin op, so no "
                "file was written. Write that part of the model with other keras.ops."
            )
        tensors = [[_tensor(model, t) for t in graph.tensors] for graph in model.subgraphs]
        graphs = [_graph(model, *pair) for pair in zip(model.subgraphs, tensors, strict=True)]
        signatures = {}
        for signature in model.signatureDefs:
            graph, own = graphs[signature.subgraphIndex], tensors[signature.subgraphIndex]
            sides = signature.inputs or [], signature.outputs or []
            graph.inputs, graph.outputs = ([own[t.tensorIndex] for t in side] for side in sides)
            names = ([t.name.decode() for t in side] for side in sides)
            signatures[signature.signatureKey.decode()] = Entry(graph, *names)
        return cls(graphs, signatures)

    def arrange(self, name: str, inputs: list[str], outputs: list[str]) -> None:
        """Puts a signature's tensors in this order, for the runtimes that bind by position."""
        old = self.signatures[name]
        graph = old.graph
        graph.inputs = [graph.inputs[old.inputs.index(key)] for key in inputs]
        graph.outputs = [graph.outputs[old.outputs.index(key)] for key in outputs]
        self.signatures[name] = Entry(graph, inputs, outputs)

    def lead_with(self, name: str) -> None:
        """Makes a signature the first graph, and the one that runs when none is named.

        If the first graph has no ops, as "init" has none, LiteRT uses its fast kernels for none.
        """
        place = self.graphs.index(self.signatures[name].graph)
        self.graphs[0], self.graphs[place] = self.graphs[place], self.graphs[0]

    def write(self, metadata: dict[str, Any] | None = None) -> bytes:
        """Equal constants are stored once. With `metadata`, inner tensors lose their names."""
        writer = _Writer(keep_names=metadata is None)
        model = schema.ModelT()
        model.version, model.subgraphs, model.signatureDefs = 3, [], []
        entries = {found.graph: (name, found) for name, found in self.signatures.items()}
        for graph in self.graphs:
            packed = writer.graph(graph)
            if graph in entries:
                model.signatureDefs.append(
                    _signature(*entries[graph], packed, len(model.subgraphs))
                )
            model.subgraphs.append(packed)
        if metadata is not None:
            stored = schema.MetadataT()
            stored.name, stored.buffer = entry.NAME, writer.buffer(entry.encode(metadata))
            model.metadata = [stored]
        model.buffers = [_Buffer(data) for data in writer.buffers]
        model.operatorCodes = [_code(*key) for key in writer.codes]
        builder = _Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _tensor(model: Any, packed: Any) -> Tensor:
    dtype, shape = _TYPES[packed.type], list(packed.shape or ())
    data, found = model.buffers[packed.buffer].data, packed.quantization
    tensor = Tensor(dtype, shape, packed.shapeSignature, name=(packed.name or b"").decode())
    tensor.is_variable = packed.isVariable
    if data is not None:
        is_plain = dtype in np.sctypeDict
        tensor.data = np.frombuffer(data, dtype if is_plain else "uint8")
        tensor.data = tensor.data.reshape(shape) if is_plain else tensor.data
    if found and found.scale is not None:
        tensor.scaling = Scaling(found.scale, int(found.zeroPoint[0]), found.quantizedDimension)
    return tensor


def _graph(model: Any, packed: Any, tensors: list[Tensor]) -> Graph:
    def listed(indices: Sequence[int] | None) -> list[Any]:
        return [None if index < 0 else tensors[index] for index in indices or ()]

    ops = []
    for op in packed.operators or ():
        code = model.operatorCodes[op.opcodeIndex]
        kind = _KINDS[flatbuffer_utils.get_builtin_code_from_operator_code(code)]
        options = op.builtinOptions or op.builtinOptions2
        ops.append(Op(kind, listed(op.inputs), listed(op.outputs), options, code.version))
    return Graph(ops, listed(packed.inputs), listed(packed.outputs))


class _Writer:
    """Numbers the buffers and the kinds of op, as it meets them."""

    def __init__(self, keep_names: bool) -> None:
        self.buffers: dict[bytes, int] = {b"": 0}
        self.codes: dict[tuple[str, int], int] = {}
        self._keep_names = keep_names

    def buffer(self, data: bytes) -> int:
        return self.buffers.setdefault(data, len(self.buffers))

    def graph(self, graph: Graph) -> Any:
        places = {tensor: index for index, tensor in enumerate(graph.tensors())}
        packed = schema.SubGraphT()
        packed.tensors = list(map(self._tensor, places))
        packed.inputs, packed.outputs = (
            [places[t] for t in s] for s in (graph.inputs, graph.outputs)
        )
        packed.operators = [self._op(op, places) for op in graph.ops]
        return packed

    def _op(self, op: Op, places: dict[Tensor, int]) -> Any:
        packed = schema.OperatorT()
        packed.opcodeIndex = self.codes.setdefault((op.kind, op.version), len(self.codes))
        packed.inputs = [places[tensor] if tensor else -1 for tensor in op.inputs]
        packed.outputs = [places[tensor] for tensor in op.outputs]
        name = type(op.options).__name__.removesuffix("T")
        for union, suffix in ((schema.BuiltinOptions, ""), (schema.BuiltinOptions2, "2")):
            if hasattr(union, name):
                setattr(packed, f"builtinOptions{suffix}", op.options)
                setattr(packed, f"builtinOptions{suffix}Type", getattr(union, name))
        return packed

    def _tensor(self, tensor: Tensor) -> Any:
        packed = schema.TensorT()
        packed.type = getattr(schema.TensorType, tensor.dtype.upper())
        packed.shape, packed.shapeSignature = (
            None if shape is None else np.array(shape, "<i4")
            for shape in (tensor.shape, tensor.free)
        )
        packed.isVariable, packed.name = (
            tensor.is_variable,
            (self._keep_names and tensor.name) or None,
        )
        packed.buffer = 0 if tensor.data is None else self.buffer(tensor.data.tobytes())
        if scaling := tensor.scaling:
            packed.quantization = found = schema.QuantizationParametersT()
            found.scale, found.quantizedDimension = scaling.scales.astype("<f4"), scaling.axis
            found.zeroPoint = np.full(len(scaling.scales), scaling.zero, "<i8")
        return packed


class _Builder(flatbuffers.Builder):
    """Stores equal shapes, scales and zero points once. They can be a tenth of a small file."""

    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if (key := (x.dtype.str, x.tobytes())) not in self._vectors:
            self._vectors[key] = super().CreateNumpyVector(x)
        return self._vectors[key]


class _Buffer(NamedTuple):
    """The schema's own buffer would not be aligned, which microcontrollers need."""

    data: bytes

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data:
            builder.Prep(_ALIGNMENT, len(self.data))
            vector = builder.CreateByteVector(self.data)
        schema.BufferStart(builder)
        if self.data:
            schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def _code(kind: str, version: int) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind), version
    largest = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
    code.deprecatedBuiltinCode = min(code.builtinCode, largest)
    return code


def _signature(name: str, found: Entry, graph: Any, index: int) -> Any:
    def bound(key: str, place: int) -> Any:
        pair = schema.TensorMapT()
        pair.name, pair.tensorIndex = key, place
        graph.tensors[place].name = graph.tensors[place].name or key
        return pair

    signature = schema.SignatureDefT()
    signature.signatureKey, signature.subgraphIndex, graph.name = name, index, name
    signature.inputs = list(map(bound, found.inputs, graph.inputs))
    signature.outputs = list(map(bound, found.outputs, graph.outputs))
    return signature
