"""A saved template on disk: a folder with a JSON manifest and a Keras file."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqkit import __version__
from seqkit.data import Preprocessor
from seqkit.disk import atomic, checkpoints
from seqkit.errors import InputError
from seqkit.keras_imports import spare_tensorflow
from seqkit.templates.config import REPORTING
from seqkit.templates.source import Source

if TYPE_CHECKING:
    import keras

    from seqkit.templates.base import Template

FORMAT = 1
MANIFEST = "seqkit.json"
MODEL = "model.keras"
#: The folder of a run's checkpoints, and within it that of its best model.
UNFINISHED, BEST = "unfinished", "best"


def check_destination(path: str | os.PathLike) -> None:
    """Refuses a place where saving would fail, or would destroy anything but a saved model."""
    path = Path(path).resolve()
    names, run = atomic.contents(path), path / UNFINISHED
    if checkpoints.found_in(run):  # It is a run's folder, whatever logs have since joined it.
        names &= {MODEL, MANIFEST}
    elif run.is_dir() and atomic.contents(run) <= {BEST}:
        names.remove(UNFINISHED)
    if names and not _is_manifest(path / MANIFEST):
        raise InputError(
            f"{path} is not empty and is not a seqkit model. Choose a new or empty folder."
        )
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and a model needs a folder. Choose another path.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not writable. Choose another folder.")


def write(path: str | os.PathLike, manifest: dict[str, Any], model: "keras.Model") -> None:
    """Saves so that, stopped at any moment, `path` holds the old model or the new one."""
    check_destination(path)
    path = Path(path).resolve()
    content = json.dumps({"format": FORMAT, "seqkit": __version__, **manifest}, indent=1)
    replacing = (path / MANIFEST).exists()
    with atomic.scratch(path) as draft:
        model.save(draft / MODEL)
        # Two files cannot be replaced in one step. So the copy that counts travels inside the
        # Keras archive, and the one beside it marks the folder and is there to be read by people.
        with zipfile.ZipFile(draft / MODEL, "a") as archive:
            archive.writestr(MANIFEST, content)
        (draft / MANIFEST).write_text(content, encoding="utf-8")
        for name in (MODEL, MANIFEST) if replacing else (MANIFEST, MODEL):
            atomic.publish(draft / name, path / name)


def remove(path: Path) -> None:
    """Deletes a saved model's own files, and the folder if nothing else is in it."""
    if _is_manifest(path / MANIFEST):
        with atomic.scratch(path):
            (path / MODEL).unlink(missing_ok=True)
            (path / MANIFEST).unlink()
    with suppress(OSError):
        path.rmdir()


def restore(template: "Template", path: str | os.PathLike) -> None:
    """Makes a template the one that is saved in `path`, but for how it reports its progress."""
    manifest = read_manifest(path)
    for name in list(vars(template)):
        if isinstance(getattr(type(template), name, None), cached_property):
            delattr(template, name)
    options = {name: x for name, x in manifest["options"].items() if name not in REPORTING}
    template.config = dataclasses.replace(template.config, **options)
    template.history, template._chosen = manifest["history"], manifest["chosen"]
    template._source = manifest["source"] and Source.from_dict(manifest["source"])
    template._run, template._tracked_key = manifest.get("run"), manifest.get("tracked")
    template._preprocessor = Preprocessor.from_dict(manifest["preprocessor"])
    from seqkit.training.state import seeded

    with seeded(template.config.seed):  # Layers draw new seeds, on which further training depends.
        template._model = read_model(path, template.layer_modules)


def read_manifest(path: str | os.PathLike) -> dict[str, Any]:
    """The task, options and preprocessor of a saved model. Loads no backend."""
    path = Path(path)
    if not (path / MODEL).is_file():
        problem = f"has no {MODEL}" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a folder written by `seqkit train` or `save`.")
    try:
        with zipfile.ZipFile(path / MODEL) as archive:
            manifest = json.loads(archive.read(MANIFEST))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{path / MODEL} is damaged ({error}). Save the model again.") from error
    if manifest.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {manifest.get('format')}, from seqkit {manifest.get('seqkit')}, "
            f"and seqkit {__version__} reads format {FORMAT}. Upgrade seqkit."
        )
    return manifest


def read_model(path: str | os.PathLike, modules: Sequence[str]) -> "keras.Model":
    """Builds the network from classes that are already imported; runs no code from the file."""
    import keras

    from seqkit.templates.blank_weights import blank_weights

    for module in ("seqkit.layers", *modules):
        import_module(module)  # This registers its layers.
    spare_tensorflow()
    own = [c for c in subclasses(keras.Layer) if not c.__module__.startswith(("keras.", "seqkit."))]
    try:
        with blank_weights():
            return keras.saving.load_model(
                Path(path, MODEL).absolute(),
                custom_objects={layer.__name__: layer for layer in own},
                compile=False,
                safe_mode=True,
            )
    except (TypeError, ValueError, OSError, zipfile.BadZipFile) as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise InputError(
            f"The network in {path} cannot be loaded. If it has a layer or cell of your own, "
            f"import that class first. Keras said: {str(cause).split('Full object')[0][:300]}"
        ) from error


def subclasses(cls: type) -> Iterator[type]:
    """Every imported descendant of `cls`; among siblings, the newest comes last."""
    child: type
    for child in cls.__subclasses__():
        yield child
        yield from subclasses(child)


def _is_manifest(path: Path) -> bool:
    try:
        return {"format", "seqkit"} <= set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
