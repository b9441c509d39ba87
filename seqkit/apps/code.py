"""Chooses the writer for a language and a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqkit.apps import cpp, kotlin, swift
from seqkit.apps.interface import Interface
from seqkit.errors import InputError

LANGUAGES = {"kotlin": kotlin.write, "swift": swift.write, "cpp": cpp.write}


def write_code(language: str, name: str, metadata: Mapping[str, Any], ops: Iterable[str]) -> str:
    """One source file, in ASCII, with a class called after `name`."""
    if language not in LANGUAGES:
        raise InputError(f"The language must be one of {list(LANGUAGES)}; got {language!r}.")
    if language == "cpp" and metadata["target"] != "micro":
        raise InputError(
            "The C++ code is for tflite-micro, and this file is for a phone. Choose kotlin or "
            "swift, or export again with --target micro."
        )
    return LANGUAGES[language](Interface.of(name, metadata, ops))
