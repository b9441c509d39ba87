"""What an exported file holds, as JSON and as text."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from seqkit.errors import InputError
from seqkit.runtime import ExportedModel, metadata, vectors

_SHOWN, _WIDTH = 8, 100


def inspect(model: ExportedModel) -> dict[str, Any]:
    """A JSON-ready account of a file. It runs the test vectors."""
    try:
        failure = vectors.failure(model, model.metadata)
    except InputError as error:
        failure = str(error)
    kept = "seqkit", "quantize", "target", "arena", "not_streaming", "signatures", "app"
    return {
        "size": len(model.content),
        "bytes": _bytes(model.content),
        **{key: model.metadata[key] for key in kept},
        "ops": count_ops(model.content),
        "tests": {"count": len(model.metadata["tests"]), "failure": failure},
    }


def count_ops(content: bytes) -> dict[str, int]:
    """How often each op stands in the file's graphs, the commonest first."""
    from ai_edge_litert import schema_py_generated as schema

    model, names = schema.Model.GetRootAs(content), _names(schema.BuiltinOperator)
    kinds = [names[code.BuiltinCode()] for code in _each(model, "OperatorCodes")]
    ops = (op for graph in _each(model, "Subgraphs") for op in _each(graph, "Operators"))
    return dict(Counter(kinds[op.OpcodeIndex()] for op in ops).most_common())


def describe(found: Mapping[str, Any]) -> str:
    """The result of `inspect`, for reading."""
    lines = [f"{found['size']:,} bytes, written by seqkit {found['seqkit']}"]
    lines += _table((name, f"{size:>11,}") for name, size in found["bytes"].items())
    lines += ["", f"quantize: {found['quantize']}", f"target: {found['target']}"]
    if found["arena"]:
        lines.append(f"arena: {found['arena']:,} bytes")
    if found["not_streaming"]:
        lines.append(f"It cannot stream: {found['not_streaming']}.")
    for name, signature in found["signatures"].items():
        lines += ["", f"{name}: {signature['description']}"]
        lines += _table(_tensors(signature))
    counts = ", ".join(f"{op}\0{count}" for op, count in found["ops"].items())
    wrapped = textwrap.fill(counts, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    lines += ["", f"ops: {sum(found['ops'].values())}", wrapped.replace("\0", " ")]
    if found["app"]:
        lines += ["", "app:", *_table((key, _abridged(x)) for key, x in found["app"].items())]
    count, failure = found["tests"]["count"], found["tests"]["failure"]
    verdict = f"FAIL here: {failure}" if failure else f"all {count} pass here"
    return "\n".join([*lines, "", f"test vectors: {verdict if count else 'none'}"])


def _tensors(signature: Mapping[str, Any]) -> Iterable[tuple[str, ...]]:
    """A row for each input and output. A part of the state is both, and has one row."""
    state = signature["state"]
    roles = {
        "in": [spec for spec in signature["inputs"] if spec["name"] not in state],
        "out": [spec for spec in signature["outputs"] if spec["name"] not in state],
        "state": [spec for spec in signature["inputs"] if spec["name"] in state],
    }
    for role, specs in roles.items():
        for spec in specs:
            shape = ", ".join("any" if length is None else str(length) for length in spec["shape"])
            yield role, spec["name"], spec["dtype"], f"({shape})", spec["description"]


def _bytes(content: bytes) -> dict[str, int]:
    """What takes the file's room. The constants are weights, and tables such as a tokenizer's."""
    from ai_edge_litert import schema_py_generated as schema

    model, names = schema.Model.GetRootAs(content), _names(schema.TensorType)
    tensors = [t for graph in _each(model, "Subgraphs") for t in _each(graph, "Tensors")]
    kinds = {tensor.Buffer(): f"{names[tensor.Type()].lower()} constants" for tensor in tensors}
    sizes: Counter[str] = Counter()
    for buffer, kind in kinds.items():
        sizes[kind] += model.Buffers(buffer).DataLength()
    scalings = [s for tensor in tensors if (s := tensor.Quantization()) and s.ScaleLength()]
    # Tensors may share these arrays, which are views of the file.
    arrays = (array for s in scalings for array in (s.ScaleAsNumpy(), s.ZeroPointAsNumpy()))
    own = (entry.Buffer() for entry in _each(model, "Metadata") if entry.Name() == metadata.NAME)
    parts = {
        **dict(sizes.most_common()),
        "scales": sum({array.ctypes.data: array.nbytes for array in arrays}.values()),
        "metadata": model.Buffers(next(own)).DataLength(),
    }
    parts["graphs"] = len(content) - sum(parts.values())
    return {name: size for name, size in parts.items() if size}


def _each(table: Any, field: str) -> list[Any]:
    return list(map(getattr(table, field), range(getattr(table, f"{field}Length")())))


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


def _abridged(value: Any) -> str:
    is_long = isinstance(value, list) and len(value) > _SHOWN
    text = json.dumps(value[:_SHOWN] if is_long else value, ensure_ascii=False)
    text = text if len(text) <= 2 * _WIDTH else f"{text[: 2 * _WIDTH]} ..."
    return f"{text} and {len(value) - _SHOWN:,} more" if is_long else text


def _table(rows: Iterable[tuple[str, ...]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
