"""The checkpoint format: a zip archive of one JSON document and the arrays that it refers to."""

import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from seqkit import __version__
from seqkit.disk import atomic
from seqkit.errors import InputError

FORMAT = 1
_HEADER, _STATE = "header.json", "state.json"
_NAME = re.compile(r"fit-(\d+)\.zip")


def path_of(folder: Path, fit: int) -> Path:
    """A run may call Keras's `fit` several times. Each has a file, counted from 1."""
    return folder / f"fit-{fit}.zip"


def found_in(folder: Path) -> list[Path]:
    """The checkpoints in a folder, by the order of their fits."""
    matches = filter(None, map(_NAME.fullmatch, atomic.contents(folder)))
    return [folder / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def write(path: Path, header: Mapping[str, Any], state: Any) -> None:
    """Replaces `path` in one step. `state` is what JSON holds, with arrays at any depth."""
    with atomic.scratch(path.parent) as drafts:
        with zipfile.ZipFile(drafts / path.name, "w") as archive:

            def store(value: Any) -> Any:
                if isinstance(value, np.generic):
                    return value.item()
                array = np.asarray(value)
                if array.dtype.hasobject:
                    raise InputError(f"A checkpoint cannot hold a {type(value).__name__}")
                name, dtype = f"{len(archive.filelist)}.npy", array.dtype
                # NumPy's format has no name for bfloat16 and its like.
                plain = array.view(f"u{dtype.itemsize}") if dtype.isbuiltin == 2 else array
                with archive.open(name, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, plain, allow_pickle=False)
                return {"$array": name, "view": None if plain is array else dtype.name}

            archive.writestr(_STATE, json.dumps(state, default=store))
            stamp = {"format": FORMAT, "seqkit": __version__}
            archive.writestr(_HEADER, json.dumps({**stamp, **header}, indent=1))
        atomic.publish(drafts / path.name, path)


def read_header(path: Path) -> dict[str, Any]:
    with _opened(path) as archive:
        header = dict(json.loads(archive.read(_HEADER)))
    if header.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {header.get('format')}, from seqkit {header.get('seqkit')}, and "
            f"seqkit {__version__} reads format {FORMAT}. Resume with the version that wrote it."
        )
    return header


def read_state(path: Path) -> Any:
    """Runs no code from the file, and checks each part against its checksum."""
    with _opened(path) as archive:

        def fetch(entry: dict[str, Any]) -> Any:
            if "$array" not in entry:
                return entry
            with archive.open(entry["$array"]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read():  # The checksum is compared only at the end.
                    raise ValueError("an array is longer than its shape")
            return array.view(entry["view"]) if entry["view"] else array

        return json.loads(archive.read(_STATE), object_hook=fetch)


def differences(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """In words, how the settings that both have differ. Those named "the ..." are hashes."""
    now = json.loads(json.dumps(settings))
    return "; ".join(
        f"{name} changed" if name.startswith("the ") else f"{name} was {old!r} and is {now[name]!r}"
        for name, old in saved.items()
        if now.get(name, old) != old
    )


def require_same(saved: Mapping[str, Any], settings: Mapping[str, Any], folder: Path) -> None:
    if changes := differences(saved, settings):
        raise InputError(
            f"The run cannot be resumed, since {changes}. Give what it began with, or delete "
            f"{folder} to start again."
        )


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}). Put back a copy, or delete "
            f"{path.parent} to start again."
        ) from error
