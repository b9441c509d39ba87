"""A template as an `mlflow.pyfunc` model: the saved model, and the user's code that it needs."""

import dataclasses
import os
import pickle
import platform
import sys
import sysconfig
import threading
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from seqkit import __version__
from seqkit.data.reading.options import FileOptions
from seqkit.errors import InputError
from seqkit.templates import payloads, storage
from seqkit.templates.base import Template, find

_SAVED, _CODE = "template", "code-{}.{}.pickle"
_FOR_TRAINING = ("_", "build_", "prepare", "assemble", "train", "sample", "plots", "gauge")
# MLflow's scoring server and MLServer set these.
_SERVING = ("__pyfunc_model_path__", "MLSERVER_MODEL_URI")
# These are about files, or have one looked up, and a request has no say in the server's.
_NOT_PARAMS = (*vars(FileOptions()), "path_column", "speaker_pattern", "timezone")


def requirements() -> list[str]:
    import keras

    return [f"seqkit[{keras.backend.backend()}]=={__version__}", f"keras=={keras.__version__}"]


def params(template: Template) -> list[tuple[str, str, Any]]:
    """The name, type and default of each option of `predict`, and of `describe` in its place."""
    options = template.preprocessor.options_of("predict")
    # A reading option has no default of its own: the model's holds.
    defaults = {f.name: f.default for f in dataclasses.fields(template.preprocessor.Options)}
    names = [f.name for f in dataclasses.fields(options) if f.name not in _NOT_PARAMS]
    found = [(name, options._types(name)[0], defaults.get(name)) for name in names]
    plain = [(name, kind.__name__, x) for name, kind, x in found if kind in (bool, int, float, str)]
    return [*plain, ("describe", "bool", False)]


def save(template: Template, path: Path) -> None:
    """Writes what `_load_pyfunc` reads. Code goes in only if answering takes it."""
    template.save(path / _SAVED)
    own = _own_parts(template.model)
    cls = type(template) if _answers_itself(template) else find(template.task)
    preprocessor = type(template.preprocessor)
    if not (own or _is_foreign(cls) or _is_foreign(preprocessor)):
        return
    # Importing the user's modules again might fail, or start a training.
    with ExitStack() as stack:
        for module in _uninstalled_modules():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _code_in(path).write_bytes(cloudpickle.dumps((cls, preprocessor, own)))


class Model:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self._defaults = {name: default for name, _, default in params(template)}
        self._is_served = any(map(os.environ.get, _SERVING))
        self._turn = threading.Lock()  # A server calls from many threads, which Keras cannot take.

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> list[Any]:
        options = {name: x for name, x in (params or {}).items() if x != self._defaults[name]}
        answer = self.template.describe if options.pop("describe", False) else self.template.predict
        try:
            inputs = payloads.read(self.template.preprocessor, model_input, self._is_served)
            with self._turn:
                return answer(inputs, **options)
        except InputError as error:
            if not self._is_served:
                raise
            from mlflow.exceptions import MlflowException

            # The server hides the message of any other error.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def get_raw_model(self) -> Template:
        return self.template


def _load_pyfunc(data_path: str) -> Model:
    """MLflow looks this name up. Like any MLflow model, and unlike `seqkit.load`, it runs code."""
    path, own = Path(data_path), {}
    manifest = storage.read_manifest(path / _SAVED)
    if other := set(path.glob(_CODE.format("*", "*"))) - {_code_in(path)}:
        raise InputError(
            f"The model's own classes are in {other.pop().name}, and Python "
            f"{platform.python_version()} cannot run them. Use the version in that name."
        )
    import keras

    if _code_in(path).exists():
        cls, preprocessor, own = pickle.loads(_code_in(path).read_bytes())
        preprocessor.__init_subclass__()  # Unpickling made the class before it set its `kind`.
    else:
        cls = find(manifest["task"])
    template = cls(**manifest["options"])
    with keras.saving.custom_object_scope(own):
        storage.restore(template, path / _SAVED)
    return Model(template)


def _code_in(path: Path) -> Path:
    return path / _CODE.format(*sys.version_info)


def _own_parts(model: Any) -> dict[str, Any]:
    """The user's classes and functions that the model's config names, by those names."""
    import keras

    from seqkit.export.transfer import parts

    code = {part if isinstance(part, FunctionType) else type(part) for part in parts(model)}
    config = repr(keras.saving.serialize_keras_object(model))
    return {
        name: item
        for item in filter(_is_foreign, code)
        for name in (keras.saving.get_registered_name(item), item.__name__)
        if repr(name) in config
    }


def _answers_itself(template: Template) -> bool:
    """Whether its class does more than build and train. Such hooks may well refer to data."""
    names = (name for cls in type(template).__mro__ if _is_foreign(cls) for name in vars(cls))
    return template._needs_class() or not all(name.startswith(_FOR_TRAINING) for name in names)


def _is_foreign(item: Any) -> bool:
    package = (item.__module__ or "").partition(".")[0]
    return package not in ("seqkit", "keras", "abc", "builtins")


def _uninstalled_modules() -> list[ModuleType]:
    """The user's own Python files, which another machine will not have."""
    libraries = [folder for folder in sys.path if any(Path(folder).glob("*.dist-info"))]
    installed = tuple(os.path.join(f, "") for f in (sysconfig.get_path("stdlib"), *libraries) if f)
    registered = cloudpickle.list_registry_pickle_by_value()
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
        and (file := str(vars(module).get("__file__"))).endswith(".py")
        and not file.startswith(installed)
        and name == module.__name__
        and name not in registered
        and name.partition(".")[0] not in ("seqkit", "keras")
    ]
