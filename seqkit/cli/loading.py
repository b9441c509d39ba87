"""Finds what a command's arguments name: files, models, templates and users' own code."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from seqkit import backend
from seqkit.errors import InputError, MissingExtraError

if TYPE_CHECKING:
    from seqkit.templates import Template


def require(paths: Sequence[Path]) -> None:
    """Finds a missing file before the seconds that loading a backend takes."""
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {path}. Check the path.")


def load_model(path: Path, imports: list[Path] | None) -> Any:
    require([path])
    for file in imports or []:
        _import(file)
    if path.is_file():
        from seqkit import runtime

        return runtime.load(path)
    from seqkit import templates

    _require_backend()
    return templates.load(path)


def find_template(task: str) -> type["Template"]:
    from seqkit import templates

    _require_backend()
    if task.endswith(".py"):
        raise InputError(f"Name the class too, as in {task}:MyTemplate.")
    file, colon, name = task.rpartition(":")
    if not colon:
        return templates.find(task)
    found = {
        key: value
        for key, value in vars(_import(Path(file))).items()
        if isinstance(value, type) and issubclass(value, templates.Template)
    }
    if name not in found:
        raise InputError(f"{file} has no template class {name!r}; it has {sorted(found)}.")
    if missing := sorted(found[name].__abstractmethods__):
        raise InputError(f"{name} does not implement {missing}. Add them, or subclass a task.")
    return found[name]


def _require_backend() -> None:
    name = backend.configured()
    if name not in backend.BACKENDS:
        raise InputError(f"KERAS_BACKEND must be one of {list(backend.BACKENDS)}; got {name!r}.")
    if importlib.util.find_spec(name) is None:
        raise MissingExtraError(f"The Keras backend {name!r}", name)


def _import(file: Path) -> ModuleType:
    """Runs a user's file as a module, which can import its neighbours."""
    require([file])
    # The prefix keeps a file called, say, random.py from replacing the module of that name.
    spec = importlib.util.spec_from_file_location(f"seqkit_user_{file.stem}", file.absolute())
    if spec is None or spec.loader is None:
        raise InputError(f"{file} is not a Python file. Give one that ends in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.absolute().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # The file's own code may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == spec.origin]
        where = f"{file}{lines[-1] if lines else ''}"
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    return module
