"""Writes a C++17 header that runs a file's step in tflite-micro."""

import math
import re
from collections.abc import Iterable
from typing import Any

from seqkit.apps.interface import Constant, Interface, Test, Value
from seqkit.apps.spelling import block, comment, distinct, listed, number, paragraphs, quoted

_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "int32_t",
    "int64": "int64_t",
    "int16": "int16_t",
    "uint8": "uint8_t",
    "bool": "bool",
    "string": "const char*",
}
#: The resolver's other methods are the ops' names in title case.
_SPELLINGS = {"BATCH_MATMUL": "BatchMatMul", "CUMSUM": "CumSum", "PADV2": "PadV2"}

_OPENING = """
// Written by `seqkit inspect --code cpp`. Write it again after each export.
//
//     static {space}::Model<> model(file);
//     static {space}::State state;
//     static {space}::Inputs inputs;
//     static {space}::Outputs outputs;
//     if (model.Begin() != kTfLiteOk) return;
//     while (Fill(inputs) && model.Step(inputs, state, outputs) == kTfLiteOk) Use(outputs);
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/schema/schema_generated.h"

// Newer versions keep these classes in tflite::micro, and older ones in tflite.
namespace tflite::micro::{space} {{
using Interpreter = MicroInterpreter;
using Resolver = MicroMutableOpResolver<{count}>;
}}
"""

_MEMBERS = """
template <typename T>
void Put(size_t index, const T& values) {{
    std::memcpy(interpreter_.input(index)->data.raw, &values, sizeof(T));
}}

template <typename T>
void Get(size_t index, T& values) {{
    std::memcpy(&values, interpreter_.output(index)->data.raw, sizeof(T));
}}

// Another file would have its tensors overrun.
static bool Fits(const TfLiteTensor* tensor, size_t bytes) {{
    return tensor != nullptr && tensor->bytes == bytes;
}}

alignas(16) uint8_t arena_[kBytes];
tflite::micro::{space}::Resolver resolver_;
tflite::micro::{space}::Interpreter interpreter_;
bool ready_ = false;
"""

_NEAR = """
template <typename T>
static bool Near(const T* found, std::initializer_list<double> wanted) {
    double largest = 1;
    for (double x : wanted) largest = std::fmax(largest, std::fabs(x));
    const double limit = std::is_floating_point_v<T> ? %s * largest : 0;
    for (double x : wanted) {
        const double y = static_cast<double>(*found++);
        if (std::isnan(x) ? std::isfinite(y) : !(std::fabs(y - x) <= limit)) return false;
    }
    return true;
}
"""


def write(interface: Interface) -> str:
    """The source of one header."""
    [step] = interface.methods
    space = re.sub("(?<=.)(?=[A-Z])", "_", interface.name).lower()
    names = distinct(f"k{c.name[0].upper()}{c.name[1:]}" for c in interface.constants)
    if interface.arena:
        arena = (
            "// Measured on a 64-bit computer. A device's optimized kernels may need more.\n"
            f"inline constexpr size_t kArenaBytes = {interface.arena};\n\n"
            "template <size_t kBytes = kArenaBytes>"
        )
    else:
        arena = (
            "// The export did not measure the arena. Give its size, as in Model<32768>.\n"
            "template <size_t kBytes>"
        )
    constructor = (
        "// `file` must be aligned to 16 bytes, and outlive the model.\n"
        "explicit Model(const void* file)\n"
        "    : interpreter_(tflite::GetModel(file), resolver_, arena_, kBytes) {}\n"
        "Model(const Model&) = delete;"
    )
    # The file's tensors are in this order.
    state = [("State", part) for part in interface.state]
    inputs = [("Inputs", value) for value in step.inputs] + state
    outputs = [("Outputs", value) for value in step.outputs] + state
    public = paragraphs(
        constructor,
        _begin(interface.ops, inputs, outputs),
        "\n".join([*comment([step.description], "// "), _step(inputs, outputs)]),
        _self_test(interface) if interface.tests else "",
    )
    near = _NEAR % interface.tolerance if interface.tests else ""
    private = paragraphs(near, _MEMBERS.format(space=space))
    return paragraphs(
        _OPENING.format(space=space, count=len(interface.ops)),
        f"namespace {space} {{",
        "\n".join(map(_constant, names, interface.constants)),
        _struct("Inputs", step.inputs),
        _struct("Outputs", step.outputs),
        "// One sequence. It begins as zeros, and a copy goes on from here on its own.\n"
        + _struct("State", interface.state),
        block(f"{arena}\nclass Model {{\npublic:", [public], ""),
        block("private:", [private], "};"),
        f"}}  // namespace {space}",
    )


def _struct(name: str, values: Iterable[Value]) -> str:
    lines = []
    for value in values:
        size = "" if value.form == "scalar" else f"[{math.prod(value.shape)}]"
        lines += comment([value.summary], "// ")
        lines.append(f"{_TYPES[value.dtype]} {value.name}{size} = {{}};")
    return block(f"struct {name} {{", lines, "};")


def _begin(
    ops: list[str], inputs: list[tuple[str, Value]], outputs: list[tuple[str, Value]]
) -> str:
    added = (_SPELLINGS.get(op, op.title().replace("_", "")) for op in ops)
    lines = [f"if (resolver_.Add{name}() != kTfLiteOk) return kTfLiteError;" for name in added]
    lines.append("if (interpreter_.AllocateTensors() != kTfLiteOk) return kTfLiteError;")
    fits = [
        f"Fits(interpreter_.{side}({index}), sizeof({owner}::{value.name}))"
        for side, tensors in (("input", inputs), ("output", outputs))
        for index, (owner, value) in enumerate(tensors)
    ]
    lines += [
        "ready_ = " + " &&\n    ".join(fits) + ";",
        "return ready_ ? kTfLiteOk : kTfLiteError;",
    ]
    return "// Call it once, before any step.\n" + block("TfLiteStatus Begin() {", lines)


def _step(inputs: list[tuple[str, Value]], outputs: list[tuple[str, Value]]) -> str:
    def copies(verb: str, tensors: list[tuple[str, Value]]) -> list[str]:
        return [f"{verb}({i}, {owner.lower()}.{v.name});" for i, (owner, v) in enumerate(tensors)]

    lines = [
        "if (!ready_) return kTfLiteError;",
        *copies("Put", inputs),
        "if (interpreter_.Invoke() != kTfLiteOk) return kTfLiteError;",
        *copies("Get", outputs),
        "return kTfLiteOk;",
    ]
    return block("TfLiteStatus Step(const Inputs& inputs, State& state, Outputs& outputs) {", lines)


def _self_test(interface: Interface) -> str:
    lines = ["state = State();"]
    for index, test in enumerate(interface.tests):
        lines += _expectation(f"kInputs{index}", test, interface.state)
    return (
        "// Whether the file gives, on this device, the answers stored in it. It overwrites both.\n"
        + block("bool SelfTest(State& state, Outputs& outputs) {", [*lines, "return true;"])
    )


def _expectation(name: str, test: Test, state: list[Value]) -> list[str]:
    fields = (
        listed("{", (_literal(x, v.dtype) for x in test.inputs[v.key].flat), "}")
        for v in test.method.inputs
    )
    lines = [
        listed(f"static const Inputs {name} = {{", fields, "};"),
        f"if (Step({name}, state, outputs) != kTfLiteOk) return false;",
    ]
    for owner, values in (("outputs", test.method.outputs), ("state", state)):
        for value in values:
            found = f"{'&' * (value.form == 'scalar')}{owner}.{value.name}"
            wanted = (_literal(x, "float64") for x in test.outputs[value.key])
            lines.append(listed(f"if (!Near({found}, {{", wanted, "})) return false;"))
    return lines


def _constant(name: str, constant: Constant) -> str:
    _, kind, value = constant
    opening = f"inline constexpr {_TYPES[kind]} {name}"
    if not isinstance(value, list):
        return f"{opening} = {_literal(value, kind)};"
    # No array may be empty.
    return listed(f"{opening}[] = {{", (_literal(x, kind) for x in value), "};") if value else ""


def _literal(value: Any, kind: str) -> str:
    if kind == "string":
        # Octal escapes end by themselves, and question marks could form trigraphs.
        return quoted(value, lambda c: "".join(f"\\{byte:03o}" for byte in c.encode()), "?")
    if kind.startswith("float"):
        return number(value, "{}f" if kind == "float32" else "{}", "NAN", "INFINITY")
    return str(value).lower()
