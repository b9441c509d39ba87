"""Carries models to a process on another backend: config, weights and the user's code.

`model.save` would leave the code behind.
"""

import base64
import io
import marshal
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import keras

from seqkit.errors import ExportError


class Built:
    """Gives back its model when called. In the other process, `example` builds the model first."""

    def __init__(self, model: keras.Model, example: Any = None) -> None:
        self.model, self.example = model, example

    def __call__(self) -> keras.Model:
        return self.model


def dumps(value: Any) -> tuple[bytes, list[keras.Layer]]:
    """A pickle in which each Keras model travels by its config, and the layers of those models."""
    layers: list[keras.Layer] = []

    def reduced(model: keras.Model, example: Any) -> tuple[Any, ...]:
        found = parts(model)
        layers.extend(part for part in found if isinstance(part, keras.Layer))
        return pack(model, found), example

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, Built):
                return _rebuilt, reduced(item.model, item.example)
            if isinstance(item, keras.Model):
                return unpack, reduced(item, None)
            return super().reducer_override(item)

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue(), layers


def _rebuilt(packed: bytes, example: Any) -> Built:
    return Built(unpack(packed, example))


def parts(model: keras.Model) -> list[Any]:
    """Every layer, initializer, function and the like that the model holds, itself included."""
    found: dict[int, Any] = {}
    pending: list[Any] = [model]
    while pending:
        item = pending.pop()
        if id(item) in found or isinstance(item, type | ModuleType | keras.Optimizer):
            continue
        if isinstance(item, Mapping):
            children = list(item.values())
        elif isinstance(item, list | tuple):
            children = list(item)
        elif hasattr(type(item), "get_config"):
            children = list(getattr(item, "__dict__", {}).values())
        elif isinstance(item, FunctionType):
            children = []
        else:
            continue
        found[id(item)] = item
        pending += children
    return [item for item in found.values() if not isinstance(item, Mapping | list | tuple)]


def pack(model: keras.Model, parts: list[Any]) -> bytes:
    """The model as bytes for `unpack`. They hold code, so they are only for our own child."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Keras warns of loading lambdas.
            config = keras.saving.serialize_keras_object(model)
    except (NotImplementedError, TypeError, ValueError, OSError) as error:
        raise ExportError(
            "Export rebuilds the model from its config, and that is incomplete. "
            + " ".join(str(error).partition("Example:")[0].split())
        ) from error
    code = {part if isinstance(part, FunctionType) else type(part) for part in parts}
    code = {item for item in code if not (item.__module__ or "keras.").startswith("keras.")}
    names = {keras.saving.get_registered_name(item): item for item in code}
    names |= {item.__name__: item for item in code}
    lambdas = {f"lambda_{id(item)}": item for item in code if item.__name__ == "<lambda>"}
    config = _rewritten(config, lambda node: _portable(node, lambdas))
    # The loss and metrics are left behind, and so is their code.
    needed = {name: item for name, item in (names | lambdas).items() if repr(name) in repr(config)}
    with ExitStack() as stack:
        for module in _own_modules(list(needed.values())):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps((config, needed, model.get_weights()))
        except (pickle.PicklingError, TypeError) as error:
            raise ExportError(
                f"The code of {sorted(needed)} cannot be sent to the converter: {error}. "
                "Keep such objects out of the global names that it uses."
            ) from error


def unpack(packed: bytes, example: Any) -> keras.Model:
    """The model in float32 on the current backend. `example` builds it, if its config does not."""
    config, code, weights = pickle.loads(packed)
    with keras.saving.custom_object_scope(code):
        model = keras.saving.deserialize_keras_object(config, custom_objects=code, safe_mode=False)
    for layer in parts(model):  # A constructor may fix a policy that the config does not show.
        if isinstance(layer, keras.Layer) and layer.compute_dtype.endswith("16"):
            layer.dtype_policy = "float32"
    if len(model.weights) != len(weights):
        model(example)
    model.set_weights(weights)
    return model


def _rewritten(node: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    if isinstance(node, dict):
        return {key: _rewritten(value, change) for key, value in change(node).items()}
    if type(node) in (list, tuple):
        return type(node)(_rewritten(item, change) for item in node)
    return node


def _portable(node: dict[str, Any], lambdas: dict[str, Any]) -> dict[str, Any]:
    """One dict of a config without training set-up, 16-bit types or bare bytecode."""
    if node.get("class_name") == "__lambda__":
        # Keras keeps a lambda's bytecode but not its globals, so name the function instead.
        dumped = node["config"].get("code") or node["config"]["value"][0]
        bytecode = marshal.loads(base64.b64decode(dumped))
        twins = [name for name, function in lambdas.items() if function.__code__ == bytecode]
        if len(twins) == 1:
            return {"module": "builtins", "class_name": "function", "config": twins[0]}
    if node.get("class_name") == "DTypePolicy":
        return {**node, "config": {"name": "float32"}}
    if node.get("dtype") in ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16"):
        node = {**node, "dtype": "float32"}
    return {key: value for key, value in node.items() if key != "compile_config"}


def _own_modules(code: list[Any]) -> set[ModuleType]:
    """The user's modules behind `code`. Importing one again might fail, or start a training."""
    names = {base.__module__ for item in code for base in getattr(item, "__mro__", [item])}
    names -= cloudpickle.list_registry_pickle_by_value()
    modules = (
        sys.modules.get(name) for name in names if not name.startswith(("keras.", "seqkit."))
    )
    return {
        module
        for module in modules
        if module
        and (file := getattr(module, "__file__", None))
        and module.__name__ not in sys.stdlib_module_names
        and not {"site-packages", "dist-packages"} & set(Path(file).parts)
    }
