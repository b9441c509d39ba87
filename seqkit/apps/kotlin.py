"""Writes a Kotlin class for the Interpreter API of LiteRT on Android."""

import json
from typing import Any

import numpy as np

from seqkit.apps.interface import Constant, Interface, Method, Test, Value
from seqkit.apps.spelling import block, comment, indented, listed, number, paragraphs, quoted

_TYPES = {
    "float32": "Float",
    "float64": "Double",
    "int32": "Int",
    "int64": "Long",
    "int16": "Short",
    "uint8": "Byte",
    "bool": "Boolean",
    "string": "String",
}
#: The JVM limits a method and a string constant to 64 kB each.
_LONGEST_LIST, _LONGEST_STRING = 200, 8000

_OPENING = """
constructor(file: File) : this(Interpreter(file))

/** [buffer] is a mapped asset, or a direct buffer in native order. */
constructor(buffer: ByteBuffer) : this(Interpreter(buffer))

override fun close() = interpreter.close()

/** A tensor's values, row by row, and its shape. */
class Shaped<out T : Any>(val values: T, val shape: IntArray)
"""

_CALLS = """
private fun call(signature: String, inputs: Map<String, Shaped<Any>>): Map<String, Shaped<Any>> {
    val arrays = interpreter.getSignatureInputs(signature).associateWith { name ->
        val input = inputs.getValue(name)
        require(Arrays.getLength(input.values) == input.shape.fold(1, Int::times)) {
            "$name does not have the shape ${input.shape.toList()}."
        }
        nested(input.values, input.shape, 0)
    }%s
    interpreter.runSignature(arrays, emptyMap(), signature)
    return outputsOf(signature)
}

// LiteRT resizes an input to fit a nested array, but not to fit a buffer.
private fun nested(values: Any, shape: IntArray, start: Int): Any {
    if (shape.isEmpty()) return Arrays.get(values, start)!!
    val array = Arrays.newInstance(values.javaClass.componentType!!, *shape)
    if (shape.size == 1) return array.also { System.arraycopy(values, start, it, 0, shape[0]) }
    val row = shape.copyOfRange(1, shape.size)
    val width = row.fold(1, Int::times)
    for (i in 0 until shape[0]) Arrays.set(array, i, nested(values, row, start + i * width))
    return array
}

// The size of an output may be known only after the call.
private fun outputsOf(signature: String): Map<String, Shaped<Any>> =
    interpreter.getSignatureOutputs(signature).associateWith { name ->
        val tensor = interpreter.getOutputTensorFromSignature(name, signature)
        val size = tensor.numElements()
        val bytes = if (size == 0) ByteBuffer.allocate(0) else tensor.asReadOnlyBuffer()
        val values: Any = when (tensor.dataType()) {
            DataType.FLOAT32 -> FloatArray(size).also { bytes.asFloatBuffer().get(it) }
            DataType.INT32 -> IntArray(size).also { bytes.asIntBuffer().get(it) }
            DataType.INT64 -> LongArray(size).also { bytes.asLongBuffer().get(it) }
            DataType.INT16 -> ShortArray(size).also { bytes.asShortBuffer().get(it) }
            DataType.BOOL -> BooleanArray(size) { bytes.get(it).toInt() != 0 }
            else -> ByteArray(size).also { bytes.get(it) }
        }
        Shaped(values, tensor.shape())
    }

// -1 stands for the length that fits.
private fun shaped(values: Any, vararg shape: Int): Shaped<Any> {
    val size = Arrays.getLength(values)
    require(size > 0) { "An input needs at least one value." }
    val free = size / shape.fold(1) { product, length -> product * maxOf(length, 1) }
    return Shaped(values, IntArray(shape.size) { if (shape[it] < 0) free else shape[it] })
}
"""

_REFRESH = """
    // LiteRT updates the output shapes of a file's first graph only after a resize.
    if (signature == %s) interpreter.resizeInput(0, intArrayOf(0))"""

_ENCODED = """
// Normalized UTF-8. Zeros pad it to a fixed width, and stand for an empty text.
private fun encoded(text: String, width: Int, mayCut: Boolean): Shaped<Any> {
    val bytes = %s.toByteArray()
    val size = if (width < 0) maxOf(bytes.size, 1) else width
    require(mayCut || bytes.size <= size) { "A text has ${bytes.size} bytes; the limit is $size." }
    return shaped(bytes.copyOf(size), size)
}
"""

_DECODED = """
private fun decoded(bytes: Shaped<Any>): List<String> {
    val width = bytes.shape.last()
    return List(if (bytes.shape.size == 1) 1 else bytes.shape[0]) {
        String(bytes.values as ByteArray, it * width, width).replace("\\u0000", "")
    }
}
"""

_STREAM = """
/** One sequence. It is independent of all others. */
inner class Stream internal constructor(private var parts: Map<String, Shaped<Any>>) {
%s

    /** Begins a new sequence. */
    fun reset() {
        parts = outputsOf("init")
    }

    /** A stream that goes on from here on its own. */
    fun copy(): Stream = Stream(parts)
}

// runSignature refuses "init", which has no inputs. Its outputs are constants.
fun newStream(): Stream = Stream(outputsOf("init"))
"""

_SELECT = """
/** Keeps these rows of the state, in this order: one for each beam. They may repeat. */
fun select(rows: IntArray) {
    parts = parts.mapValues { (_, part) ->
        val width = Arrays.getLength(part.values) / part.shape[0]
        val values = Arrays.newInstance(part.values.javaClass.componentType!!, rows.size * width)
        rows.forEachIndexed { i, row ->
            System.arraycopy(part.values, row * width, values, i * width, width)
        }
        shaped(values, -1, *part.shape.copyOfRange(1, part.shape.size))
    }
}
"""

_SELF_TEST = """
val latest = HashMap<String, Shaped<Any>>(%s)
fun expect(signature: String, inputs: Map<String, Shaped<Any>>, stored: Map<String, DoubleArray>) {
    latest += call(signature, latest + inputs)
    for ((name, wanted) in stored) {
        val values = latest.getValue(name).values
        val largest = wanted.fold(1.0) { most, x -> if (abs(x) > most) abs(x) else most }
        val limit = if (values is FloatArray) %s * largest else 0.0
        wanted.forEachIndexed { i, x ->
            val found = when (val value = Arrays.get(values, i)) {
                is Boolean -> if (value) 1.0 else 0.0
                is Byte -> (value.toInt() and 255).toDouble()
                else -> (value as Number).toDouble()
            }
            check(if (x.isNaN()) !found.isFinite() else abs(found - x) <= limit) {
                "$signature gives $found for $name[$i], not $x."
            }
        }
    }
}
"""


def write(interface: Interface) -> str:
    """The source of one Kotlin file."""
    imports = [
        *["android.icu.lang.UCharacter"] * interface.folds,
        "java.io.File",
        "java.lang.reflect.Array as Arrays",
        "java.nio.ByteBuffer",
        *["java.text.Normalizer"] * (interface.takes_text and bool(interface.normalization)),
        *["kotlin.math.abs"] * bool(interface.tests),
        "org.tensorflow.lite.DataType",
        "org.tensorflow.lite.Interpreter",
    ]
    first = interface.methods[0]
    may_change = any(-1 in v.shape for v in first.outputs + interface.state * first.carries)
    constants = list(map(_constant, interface.constants))
    steps = [_method(method) for method in interface.methods if method.carries]
    body = paragraphs(
        _OPENING,
        *(_result(method) for method in interface.methods if method.result),
        *(_method(method) for method in interface.methods if not method.carries),
        _STREAM % indented([paragraphs(*steps, _SELECT * interface.has_beams)]) if steps else "",
        _self_test(interface) if interface.tests else "",
        block("companion object {", constants) if constants else "",
        _CALLS % (_REFRESH % _string(first.key) if may_change else ""),
        _ENCODED % _normalized(interface.normalization) * interface.takes_text,
        _DECODED * interface.gives_text,
    )
    opening = f"class {interface.name}(private val interpreter: Interpreter) : AutoCloseable {{"
    return paragraphs(
        "// Written by `seqkit inspect --code kotlin`. Write it again after each export.",
        "\n".join(f"import {name}" for name in imports),
        f"/** {interface.advice} */\n" + '@Suppress("UNCHECKED_CAST")\n' + block(opening, [body]),
    )


def _result(method: Method) -> str:
    fields = (f"{_documentation([v.summary])}val {v.name}: {_type(v)}," for v in method.outputs)
    return block(f"class {method.result}(", fields, ")")


def _method(method: Method) -> str:
    pairs = listed("mapOf(", (f"{_string(v.key)} to {_passed(v)}" for v in method.inputs), ")")
    inputs = " + ".join(["parts"] * method.carries + [pairs] * bool(method.inputs))
    lines = [f"val results = call({_string(method.key)}, {inputs})"]
    lines += ["parts = results.filterKeys { it in parts }"] * method.carries
    if method.result:
        result = method.result
        value = listed(f"{result}(", map(_received, method.outputs), ")")
    else:
        result, value = _type(method.outputs[0]), _received(method.outputs[0])
    parameters = (f"{v.name}: {_type(v)}" for v in method.inputs)
    opening = listed(f"fun {method.name}(", parameters, f"): {result} {{")
    notes = method.notes("@param {}", "@return")
    return _documentation(notes) + block(opening, [*lines, f"return {value}"])


def _self_test(interface: Interface) -> str:
    opening = _SELF_TEST % ('outputsOf("init")' * bool(interface.state), interface.tolerance)
    return (
        "/** Throws unless the file gives, on this device, the answers stored in it. */\n"
        + block("fun selfTest() {", [opening.strip(), *map(_expectation, interface.tests)])
    )


def _expectation(test: Test) -> str:
    inputs = (
        f"{_string(key)} to " + listed("shaped(", [_array(x), *map(str, x.shape)], ")")
        for key, x in test.inputs.items()
    )
    outputs = (f"{_string(key)} to {_array(np.array(x))}" for key, x in test.outputs.items())
    maps = (listed("mapOf(", pairs, ")") for pairs in (inputs, outputs))
    return listed("expect(", [_string(test.method.key), *maps], ")")


def _normalized(steps: list[str]) -> str:
    lines = [
        "UCharacter.foldCase(it, true)"
        if step == "case folding"
        else f"Normalizer.normalize(it, Normalizer.Form.{step})"
        for step in steps
    ]
    return "\n        ".join(["text", *(f".let {{ {line} }}" for line in lines)])


def _constant(constant: Constant) -> str:
    name, kind, value = constant
    if not isinstance(value, list):
        return f"val {name}: {_TYPES[kind]} = {_literal(value, kind)}"
    opening = f"val {name}: List<{_TYPES[kind]}> = "
    if len(value) <= _LONGEST_LIST:
        return listed(f"{opening}listOf(", (_literal(item, kind) for item in value), ")")
    texts = value if kind == "string" else list(map(json.dumps, value))
    used = set("".join(texts))
    mark = next(c for c in ("|", *map(chr, range(0xF0000, 0xFFFFE))) if c not in used)
    parsed = f".map {{ it.to{_TYPES[kind]}() }}" * (kind != "string")
    return f"{opening}{_string(mark.join(texts))}.split({_string(mark)}){parsed}"


def _type(value: Value) -> str:
    scalar = _TYPES[value.dtype]
    forms = {"scalar": scalar, "array": f"{scalar}Array", "shaped": f"Shaped<{scalar}Array>"}
    return (forms | {"text": "String", "texts": "List<String>"})[value.form]


def _passed(value: Value) -> str:
    name, shape = value.name, ", ".join(map(str, value.shape))
    return {
        "scalar": f"shaped({_TYPES[value.dtype].lower()}ArrayOf({name}), {shape})",
        "array": f"shaped({name}, {shape})",
        "shaped": name,
        "text": f"encoded({name}, {shape}, mayCut = {_literal(value.may_cut, 'bool')})",
    }[value.form]


def _received(value: Value) -> str:
    found = f"results.getValue({_string(value.key)})"
    array = f"{found}.values as {_TYPES[value.dtype]}Array"
    return {
        "scalar": f"({array})[0]",
        "array": array,
        "shaped": f"{found} as {_type(value)}",
        "text": f"decoded({found})[0]",
        "texts": f"decoded({found})",
    }[value.form]


def _array(values: np.ndarray) -> str:
    kind = values.dtype.name
    flat = values.astype(np.int8).flat if kind == "uint8" else values.flat
    return listed(f"{_TYPES[kind].lower()}ArrayOf(", (_literal(x, kind) for x in flat), ")")


def _literal(value: Any, kind: str) -> str:
    if kind == "string":
        return _string(value)
    if kind.startswith("float"):
        finite, own = "{}f" if kind == "float32" else "{}", _TYPES[kind]
        return number(value, finite, f"{own}.NaN", f"{own}.POSITIVE_INFINITY")
    return str(value).lower() + "L" * (kind == "int64")


def _string(text: str) -> str:
    def escape(character: str) -> str:
        return "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")

    if len(text) <= _LONGEST_STRING:
        return quoted(text, escape, special="$")
    # The compiler would make one constant of a sum.
    pieces = (text[i : i + _LONGEST_STRING] for i in range(0, len(text), _LONGEST_STRING))
    return listed("listOf(", map(_string, pieces), ').joinToString("")')


def _documentation(notes: list[str]) -> str:
    lines = comment(notes, " * ")
    if len(lines) == 1:
        return f"/**{lines[0].removeprefix(' *')} */\n"
    return "\n".join(["/**", *lines, " */\n"]) if lines else ""
