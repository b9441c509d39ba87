"""Chooses the writer for a language and a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqkit.apps import cpp, kotlin, swift
from seqkit.apps.interface import Interface
from seqkit.errors import InputError

#: For each target of an export, its languages.
_WRITERS = {"phone": {"kotlin": kotlin.write, "swift": swift.write}, "micro": {"cpp": cpp.write}}


def write_code(language: str, name: str, metadata: Mapping[str, Any], ops: Iterable[str]) -> str:
    """One source file, in ASCII, with a class called after `name`."""
    writers = _WRITERS[metadata["target"]]
    if language not in writers:
        raise InputError(
            "The code is kotlin or swift for a file with --target phone, and cpp with --target "
            f"micro. This file's target is {metadata['target']}; got {language!r}."
        )
    return writers[language](Interface.of(name, metadata, ops))
