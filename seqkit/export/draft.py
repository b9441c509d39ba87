"""A file that is complete, and has run, but is not yet written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from seqkit import processes
from seqkit.errors import ExportError
from seqkit.export import micro
from seqkit.export.flatbuffer import File
from seqkit.runtime import ExportedModel


@dataclass(frozen=True)
class Draft:
    """`latency` and `arena` are as in `Report`."""

    content: bytes
    metadata: dict[str, Any]
    ops: tuple[str, ...]
    latency: dict[str, float]
    arena: int | None

    @classmethod
    def rehearsed(
        cls, graphs: bytes, metadata: dict[str, Any], examples: Mapping[str, Sequence[Any]]
    ) -> Self:
        """Runs the examples in a process of their own, since a bad kernel can crash LiteRT."""
        file = File.read(graphs)
        ops = tuple(sorted({op.kind for graph in file.graphs for op in graph.ops}))
        if metadata["target"] == "micro":
            micro.require_ops(ops)
        request = file.write(metadata | {"tests": []}), dict(examples)
        with processes.calling("seqkit.export.rehearsal", request) as reply:
            try:
                tests, latency, arena = reply()
            except processes.Failure as failure:
                cause = "Its " * failure.died + str(failure)
                raise ExportError(f"The file does not run, and was not written. {cause}") from None
        metadata = metadata | {"tests": tests, "arena": arena}
        return cls(file.write(metadata), metadata, ops, latency, arena)

    @cached_property
    def model(self) -> ExportedModel:
        return ExportedModel(self.content, "the converted model")
