"""Options, each declared once: the constructor, the command line and tracking all read these."""

import dataclasses
import difflib
import math
import numbers
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Self

from seqkit.errors import InputError

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


def option(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """A field of `Options`, with its help text and the values that it allows."""
    limits = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    limits = {word: limit for word, limit in limits.items() if limit is not None}
    metadata = {"help": help, "limits": limits, "choices": choices}
    return dataclasses.field(default=default, metadata=metadata)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt `name`: the nearest known one, or else all."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A set of checked options. A subclass declares each with `option`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _checked(field, self._types(field.name), getattr(self, field.name))
            object.__setattr__(self, field.name, value)

    @classmethod
    def create(cls, options: Mapping[str, Any]) -> Self:
        """Like the constructor, but an unknown key gets a suggestion."""
        for name in options:
            cls._types(name)
        return cls(**options)

    def filled(self, **defaults: Any) -> Self:
        """A copy in which the options that are None have these values."""
        blank = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **blank)

    @classmethod
    def parse(cls, settings: Iterable[str]) -> dict[str, Any]:
        """Turns `KEY=VALUE` strings into keyword arguments."""
        options = {}
        for setting in settings:
            name, equals, text = setting.partition("=")
            if not equals:
                raise InputError(
                    f"An option is written KEY=VALUE, as in epochs=3; got {setting!r}."
                )
            name = name.strip().replace("-", "_")
            options[name] = _parsed(text, cls._types(name))
        cls.create(options)
        return options

    @classmethod
    def _types(cls, name: str) -> tuple[type, ...]:
        names = [field.name for field in dataclasses.fields(cls)]
        if name not in names:
            raise InputError(f"There is no option {name!r}. {suggest(name, names)}")
        hint = typing.get_type_hints(cls)[name]
        return typing.get_args(hint) or (hint,)


def _parsed(text: str, types: tuple[type, ...]) -> Any:
    """`text` as the option's type, or as it is, for `_checked` to refuse."""
    if type(None) in types and text.lower() in ("", "none"):
        return None
    if types[0] is bool:
        return _BOOLEANS.get(text.lower(), text)
    try:
        return types[0](text)
    except ValueError:
        return text


def _checked(field: dataclasses.Field, types: tuple[type, ...], value: Any) -> Any:
    kind = types[0]
    if kind not in _TYPE_NAMES or (value is None and type(None) in types):
        return value
    limits, choices = field.metadata.get("limits", {}), field.metadata.get("choices")
    accepted: Any = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    valid = isinstance(value, accepted) and isinstance(value, bool) == (kind is bool)
    if valid and kind in (int, float):
        valid = limits.get("above", -math.inf) < value < limits.get("below", math.inf)
        valid = valid and limits.get("at least", value) <= value <= limits.get("at most", value)
    if not valid or (choices and value not in choices):
        wanted = f"one of {list(choices)}" if choices else _TYPE_NAMES[kind]
        bounds = " and".join(f" {word} {limit}" for word, limit in limits.items())
        wanted += f" that is{bounds}" if bounds else ""
        raise InputError(f"The option {field.name} must be {wanted}; got {value!r}.")
    return kind(value)
