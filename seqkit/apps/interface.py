"""What a file's metadata says, in the terms that the writers of all languages need."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from seqkit.apps.spelling import camel, distinct
from seqkit.errors import InputError
from seqkit.runtime import vectors

DTYPES = ("float32", "int32", "int64", "int16", "uint8", "bool")
NORMALIZATIONS = ("NFC", "NFD", "NFKC", "NFKD", "case folding")
#: The most input values in a self-test. The JVM limits a method to 64 kB.
_TESTED_VALUES = 2500

Form = Literal["scalar", "array", "shaped", "text", "texts"]
_Forms = Mapping[int, Form]


@dataclass(frozen=True)
class Value:
    """An input or output.

    Attributes:
        key, name: What the file calls it, and the code.
        shape: -1 is a free length.
        form: How an app sees it. An "array" is flat; a "shaped" one has several free lengths,
            and so brings its shape; "texts" are the rows of an output's table of bytes.
        may_cut: Whether a text that is too long is cut, and not refused.
    """

    key: str
    name: str
    dtype: str
    shape: tuple[int, ...]
    description: str
    form: Form
    may_cut: bool

    @property
    def summary(self) -> str:
        shape = ", ".join("any" if length < 0 else str(length) for length in self.shape)
        if self.form in ("array", "shaped") and len(self.shape) > 1:
            return f"{self.description} Shape ({shape}), row by row.".strip()
        return self.description


@dataclass(frozen=True)
class Method:
    """A signature, whose `inputs` and `outputs` leave out the state."""

    key: str
    name: str
    description: str
    inputs: list[Value]
    outputs: list[Value]
    carries: bool

    @property
    def result(self) -> str:
        """The name of a type that holds the outputs, or "" if there is only one."""
        return "" if len(self.outputs) == 1 else f"{self.name[0].upper()}{self.name[1:]}Outputs"

    def notes(self, parameter: str, returns: str) -> list[str]:
        """Its documentation, given a language's tags. `parameter` has a place for the name."""
        tagged = [(parameter.format(value.name), value) for value in self.inputs]
        tagged += [] if self.result else [(returns, self.outputs[0])]
        return [self.description, *(f"{tag} {v.summary}" for tag, v in tagged if v.summary)]


class Constant(NamedTuple):
    """An entry of `app`: one value, or a list of values of one kind."""

    name: str
    kind: Literal["string", "int32", "int64", "float64", "bool"]
    value: Any


class Test(NamedTuple):
    """A stored call. An input that is left out is the latest output of that name."""

    method: Method
    inputs: dict[str, np.ndarray]
    outputs: dict[str, list[float]]


@dataclass(frozen=True)
class Interface:
    """The class to write.

    Attributes:
        methods: The first is the file's first graph.
        state: The parts that a stream carries.
        normalization: What the app does to each text, in order.
        arena: The bytes that it took in tflite-micro, or 0 if it did not run there.
    """

    name: str
    methods: list[Method]
    state: list[Value]
    constants: list[Constant]
    normalization: list[str]
    tests: list[Test]
    tolerance: float
    ops: list[str]
    arena: int

    @classmethod
    def of(cls, name: str, metadata: Mapping[str, Any], ops: Iterable[str]) -> Self:
        signatures = {key: s for key, s in metadata["signatures"].items() if key != "init"}
        # Which ranks of bytes are text. A bare model's are numbers.
        text: dict[str, _Forms] = {"inputs": {}, "outputs": {}}
        if metadata["preprocessor"] is not None:
            text = {"inputs": {1: "text"}, "outputs": {1: "text", 2: "texts"}}
        methods: list[Method] = []
        state: list[Value] = []
        for (key, found), own in zip(
            signatures.items(), distinct(map(camel, signatures)), strict=True
        ):
            inputs, outputs = (
                _values([s for s in found[side] if s["name"] not in found["state"]], text[side])
                for side in ("inputs", "outputs")
            )
            carried = [spec for spec in found["inputs"] if spec["name"] in found["state"]]
            methods.append(Method(key, own, found["description"], inputs, outputs, bool(carried)))
            state = state or _values(carried, {})
        app = {key: value for key, value in metadata["app"].items() if value is not None}
        return cls(
            name=camel(name, capital=True).removesuffix("Model") + "Model",
            methods=methods,
            state=state,
            constants=list(map(_constant, distinct(map(camel, app)), app.values())),
            normalization=_normalization(app.get("normalization")),
            tests=_short_tests(metadata["tests"], methods, state),
            tolerance=vectors.TOLERANCES[metadata["quantize"]],
            ops=sorted(ops),
            arena=int(metadata["arena"] or 0),
        )

    @property
    def advice(self) -> str:
        """The class's documentation."""
        normalizes = " It normalizes each text itself." * bool(self.normalization)
        return f"Use it, and its streams, from one thread at a time.{normalizes}"

    @property
    def has_beams(self) -> bool:
        """Whether the state has any number of rows."""
        return any(-1 in part.shape for part in self.state)

    @property
    def takes_text(self) -> bool:
        return any(v.form == "text" for m in self.methods for v in m.inputs)

    @property
    def folds(self) -> bool:
        return self.takes_text and "case folding" in self.normalization

    @property
    def gives_text(self) -> bool:
        return any(v.form in ("text", "texts") for m in self.methods for v in m.outputs)


def _values(specs: Sequence[Mapping[str, Any]], text: _Forms) -> list[Value]:
    values = []
    for spec, name in zip(specs, distinct(camel(spec["name"]) for spec in specs), strict=True):
        if spec["dtype"] not in DTYPES:
            raise InputError(
                f"Code can be written for tensors of {list(DTYPES)}, and {spec['name']!r} is "
                f"{spec['dtype']}. Cast it in the model, and export again."
            )
        shape = tuple(-1 if length is None else int(length) for length in spec["shape"])
        form: Form = "shaped" if shape.count(-1) > 1 else "array" if set(shape) - {1} else "scalar"
        if spec["dtype"] == "uint8":
            form = text.get(len(shape), form)
        facts = spec["dtype"], shape, spec["description"], form, bool(spec["may_cut"])
        values.append(Value(spec["name"], name, *facts))
    return values


def _constant(name: str, value: Any) -> Constant:
    items = value if isinstance(value, list) else [value]
    types = set(map(type, items))
    if types == {bool}:
        return Constant(name, "bool", value)
    if types == {int} and (bits := max(item.bit_length() for item in items)) < 64:
        return Constant(name, "int32" if bits < 32 else "int64", value)
    if float in types and types <= {int, float}:
        return Constant(name, "float64", np.array(value, float).tolist())
    # What has no simple type is left as JSON.
    texts = [item if isinstance(item, str) else json.dumps(item) for item in items]
    return Constant(name, "string", texts if isinstance(value, list) else texts[0])


def _normalization(entry: Any) -> list[str]:
    steps = str(entry).split(", ") if entry else []
    if not set(steps) <= set(NORMALIZATIONS):
        raise InputError(
            f"Code can be written for the normalizations {list(NORMALIZATIONS)}, and the file "
            f"asks for {entry!r}. Name those in `for_apps`, with commas between them."
        )
    return steps


def _short_tests(
    stored: Sequence[Mapping[str, Any]], methods: Sequence[Method], state: list[Value]
) -> list[Test]:
    """The stored calls, less those that are long and those that need their outputs."""
    by_key, room = {method.key: method for method in methods}, _TESTED_VALUES
    tests: list[Test] = []
    lost: set[str] = set()
    for test in stored:
        if (method := by_key.get(test["signature"])) is None:
            continue
        dtypes = {value.key: value.dtype for value in method.inputs + state * method.carries}
        inputs = {key: np.array(x, dtypes[key]) for key, x in test["inputs"].items()}
        size, made = sum(x.size for x in inputs.values()), set(test["outputs"])
        if size > room or lost & (set(dtypes) - set(inputs)):
            lost |= made
            continue
        outputs = {
            key: [math.nan if x is None else float(x) for x in values]
            for key, values in test["outputs"].items()
        }
        tests.append(Test(method, inputs, outputs))
        room, lost = room - size, lost - made
    return tests
