"""Writes a Swift class for the SignatureRunner of LiteRT on iOS."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from seqkit.apps.interface import Constant, Interface, Method, Test, Value
from seqkit.apps.spelling import block, comment, indented, listed, number, paragraphs, quoted

_TYPES = {
    "float32": "Float",
    "float64": "Double",
    "int32": "Int32",
    "int64": "Int64",
    "int16": "Int16",
    "uint8": "UInt8",
    "bool": "Bool",
    "string": "String",
}
_NORMALIZATIONS = {
    "NFC": ["precomposedStringWithCanonicalMapping"],
    "NFD": ["decomposedStringWithCanonicalMapping"],
    # This is NFKC by its definition.
    "NFKC": ["decomposedStringWithCompatibilityMapping", "precomposedStringWithCanonicalMapping"],
    "NFKD": ["decomposedStringWithCompatibilityMapping"],
    "case folding": ["unicodeScalars.map(folded).joined()"],
}

_OPENING = """
private let interpreter: Interpreter
private var runners: [String: SignatureRunner] = [:]
private var shapes: [String: [String: [Int]]] = [:]

init(modelPath: String, options: Interpreter.Options? = nil) throws {
    interpreter = try Interpreter(modelPath: modelPath, options: options)
}

struct Failure: Error, CustomStringConvertible {
    let description: String
}

/// A tensor's values, row by row, and its shape.
struct Shaped<Element> {
    var values: [Element]
    var shape: [Int]
}
"""

_CALLS = """
fileprivate struct Packed {
    let data: Data
    let shape: [Int]

    func unpacked<Element>() -> [Element] {
        data.withUnsafeBytes { Array($0.bindMemory(to: Element.self)) }
    }

    func shaped<Element>() -> Shaped<Element> { Shaped(values: unpacked(), shape: shape) }
}

fileprivate func call(_ signature: String, _ inputs: [String: Packed]) throws -> [String: Packed] {
    let runner = try runners[signature] ?? interpreter.signatureRunner(with: signature)
    runners[signature] = runner
    var data: [String: Data] = [:]
    for name in runner.inputs {
        guard let input = inputs[name] else { throw Failure(description: "\\(name) is missing.") }
        if shapes[signature]?[name] != input.shape {
            try runner.resizeInput(named: name, toShape: Tensor.Shape(input.shape))
            shapes[signature, default: [:]][name] = input.shape
        }
        data[name] = input.data
    }
    try runner.invoke(with: data)
    var results: [String: Packed] = [:]
    for name in runner.outputs {
        let tensor = try runner.output(named: name)
        results[name] = Packed(data: tensor.data, shape: tensor.shape.dimensions)
    }
    return results
}

// -1 stands for the length that fits.
fileprivate func packed<Element>(_ values: [Element], _ shape: [Int]) throws -> Packed {
    let free = values.count / shape.reduce(1) { $0 * max($1, 1) }
    let lengths = shape.map { $0 < 0 ? free : $0 }
    guard !values.isEmpty, values.count == lengths.reduce(1, *) else {
        throw Failure(description: "\\(values.count) values do not fill the shape \\(shape).")
    }
    return Packed(data: values.withUnsafeBytes { Data($0) }, shape: lengths)
}
"""

_ENCODED = """
// Normalized UTF-8. Zeros pad it to a fixed width, and stand for an empty text.
fileprivate func encoded(_ text: String, _ width: Int, mayCut: Bool) throws -> Packed {
    let bytes = %s.utf8
    let size = width < 0 ? max(bytes.count, 1) : width
    guard mayCut || bytes.count <= size else {
        throw Failure(description: "A text has \\(bytes.count) bytes; the limit is \\(size).")
    }
    var data = Data(bytes)
    data.count = size
    return Packed(data: data, shape: [size])
}
"""

_FOLDED = """
// Foundation's folding is not Unicode's. Only Cherokee and the dotless i break this rule.
private func folded(_ scalar: Unicode.Scalar) -> String {
    switch scalar.value {
    case 0x13A0...0x13FF, 0xAB70...0xABBF: return String(scalar).uppercased()
    case 0x131: return String(scalar)
    default: return String(scalar).lowercased().uppercased().lowercased()
    }
}
"""

_DECODED = """
fileprivate func decoded(_ text: Packed) -> [String] {
    let bytes: [UInt8] = text.unpacked()
    let width = text.shape[text.shape.count - 1]
    return (0..<(text.shape.count == 1 ? 1 : text.shape[0])).map { row in
        String(decoding: bytes[(row * width)...].prefix(width).filter { $0 != 0 }, as: UTF8.self)
    }
}
"""

_STREAM = """
/// One sequence. It is a value, so a copy goes on from here on its own.
struct Stream {
    fileprivate let model: %s
    fileprivate var parts: [String: Packed]

%s

    /// Begins a new sequence.
    mutating func reset() throws {
        self = try model.newStream()
    }
}

func newStream() throws -> Stream {
    try Stream(model: self, parts: call("init", [:]))
}
"""

_SELECT = """
/// Keeps these rows of the state, in this order: one for each beam. They may repeat.
mutating func select(rows: [Int]) {
    parts = parts.mapValues { part in
        let width = part.data.count / part.shape[0]
        var data = Data()
        for row in rows { data.append(part.data[(row * width)..<((row + 1) * width)]) }
        return Packed(data: data, shape: [rows.count] + part.shape.dropFirst())
    }
}
"""

_SELF_TEST = """
var latest: [String: Packed] = %s
func run(_ signature: String, _ inputs: [String: Packed]) throws {
    latest.merge(try call(signature, latest.merging(inputs) { $1 })) { $1 }
}
func expect<Element>(_ name: String, _ number: (Element) -> Double, _ wanted: [Double]) throws {
    let found = (latest[name]!.unpacked() as [Element]).prefix(wanted.count).map(number)
    let largest: Double = wanted.reduce(1) { abs($1) > $0 ? abs($1) : $0 }
    let limit = Element.self == Float.self ? %s * largest : 0
    func near(_ y: Double, _ x: Double) -> Bool { x.isNaN ? !y.isFinite : abs(y - x) <= limit }
    guard found.elementsEqual(wanted, by: near) else {
        throw Failure(description: "The file gives \\(found) for \\(name), not \\(wanted).")
    }
}
"""


def write(interface: Interface) -> str:
    """The source of one Swift file."""
    changes = (f".{part}" for step in interface.normalization for part in _NORMALIZATIONS[step])
    steps = [_method(method) for method in interface.methods if method.carries]
    stream = indented([paragraphs(*steps, _SELECT * interface.has_beams)])
    body = paragraphs(
        _OPENING,
        "\n".join(map(_constant, interface.constants)),
        *(_result(method) for method in interface.methods if method.result),
        *(_method(method) for method in interface.methods if not method.carries),
        _STREAM % (interface.name, stream) if steps else "",
        _self_test(interface) if interface.tests else "",
        _CALLS,
        _ENCODED % "\n        ".join(["text", *changes]) * interface.takes_text,
        _FOLDED * interface.folds,
        _DECODED * interface.gives_text,
    )
    return paragraphs(
        "// Written by `seqkit inspect --code swift`. Write it again after each export.",
        "import Foundation\nimport TensorFlowLite",
        f"/// {interface.advice}\n" + block(f"final class {interface.name} {{", [body]),
    )


def _result(method: Method) -> str:
    fields = (f"{_documentation([v.summary])}let {v.name}: {_type(v)}" for v in method.outputs)
    return block(f"struct {method.result} {{", fields)


def _method(method: Method) -> str:
    owner = "model." * method.carries
    inputs = _dictionary([f"{_string(v.key)}: {owner}{_passed(v)}" for v in method.inputs])
    inputs = f"parts.merging({inputs}) {{ $1 }}" if method.carries else inputs
    lines = [f"let results = try {owner}call({_string(method.key)}, {inputs})"]
    lines += ["for name in parts.keys { parts[name] = results[name] }"] * method.carries
    if method.result:
        result = method.result
        value = _call(result, [f"{v.name}: {_received(v, owner)}" for v in method.outputs])
    else:
        result, value = _type(method.outputs[0]), _received(method.outputs[0], owner)
    parameters = [f"{v.name}: {_type(v)}" for v in method.inputs]
    opening = f"{'mutating ' * method.carries}{_call(f'func {method.name}', parameters)}"
    body = block(f"{opening} throws -> {result} {{", [*lines, f"return {value}"])
    return _documentation(method.notes("- Parameter {}:", "- Returns:")) + body


def _self_test(interface: Interface) -> str:
    first = "try newStream().parts" if interface.state else "[:]"
    opening = _SELF_TEST % (first, interface.tolerance)
    lines = (line for test in interface.tests for line in _expectation(test, interface.state))
    return "/// Throws unless the file gives, on this device, the answers stored in it.\n" + block(
        "func selfTest() throws {", [opening.strip(), *lines]
    )


def _expectation(test: Test, state: list[Value]) -> list[str]:
    inputs = [
        f"{_string(key)}: packed({_array(x)} as [{_TYPES[x.dtype.name]}], {list(x.shape)})"
        for key, x in test.inputs.items()
    ]
    lines = [f"try run({_string(test.method.key)}, {_dictionary(inputs)})"]
    for value in test.method.outputs + state * test.method.carries:
        double = "x ? 1 : 0" if value.dtype == "bool" else "Double(x)"
        conversion = f"{{ (x: {_TYPES[value.dtype]}) in {double} }}"
        wanted = _array(np.array(test.outputs[value.key]))
        lines.append(f"try expect({_string(value.key)}, {conversion}, {wanted})")
    return lines


def _constant(constant: Constant) -> str:
    name, kind, value = constant
    own = "Int" if kind == "int32" else _TYPES[kind]
    if isinstance(value, list):
        return listed(f"static let {name}: [{own}] = [", (_literal(x, kind) for x in value), "]")
    return f"static let {name}: {own} = {_literal(value, kind)}"


def _type(value: Value) -> str:
    scalar = _TYPES[value.dtype]
    forms = {"scalar": scalar, "array": f"[{scalar}]", "shaped": f"Shaped<{scalar}>"}
    return (forms | {"text": "String", "texts": "[String]"})[value.form]


def _passed(value: Value) -> str:
    name, shape, may_cut = value.name, list(value.shape), _literal(value.may_cut, "bool")
    return {
        "scalar": f"packed([{name}], {shape})",
        "array": f"packed({name}, {shape})",
        "shaped": f"packed({name}.values, {name}.shape)",
        "text": f"encoded({name}, {math.prod(shape)}, mayCut: {may_cut})",
    }[value.form]


def _received(value: Value, owner: str) -> str:
    found = f"results[{_string(value.key)}]!"
    return {
        "scalar": f"{found}.unpacked()[0]",
        "array": f"{found}.unpacked()",
        "shaped": f"{found}.shaped()",
        "text": f"{owner}decoded({found})[0]",
        "texts": f"{owner}decoded({found})",
    }[value.form]


def _call(function: str, arguments: list[str]) -> str:
    # Before Swift 6.1, no comma may follow the last argument.
    return listed(f"{function}(", arguments, ")").replace(",\n)", "\n)")


def _dictionary(pairs: Iterable[str]) -> str:
    return "[:]" if (written := listed("[", pairs, "]")) == "[]" else written


def _array(values: np.ndarray) -> str:
    return listed("[", (_literal(x, values.dtype.name) for x in values.flat), "]")


def _literal(value: Any, kind: str) -> str:
    if kind == "string":
        return _string(value)
    if kind.startswith("float"):
        return number(value, "{}", ".nan", f"{_TYPES[kind]}.infinity")
    return str(value).lower()


def _string(text: str) -> str:
    return quoted(text, lambda character: f"\\u{{{ord(character):x}}}")


def _documentation(notes: list[str]) -> str:
    return "".join(f"{line}\n" for line in comment(notes, "/// "))
