"""The code that `seqkit inspect --code` writes, from hand-made metadata."""

import json
import re
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String

from seqkit.apps import write_code
from seqkit.apps.interface import Interface
from seqkit.errors import InputError

pytestmark = pytest.mark.once

TARGETS = {"kotlin": "phone", "swift": "phone", "cpp": "micro"}
ODD = [
    '"); exit(1); ("',
    "*/ exit(1) /* ??/",
    "${exit(1)} $x \\(exit(1)) %s {0}",
    "two\nlines\r\u2028\0" + "7",
    "żółć 🙂 \u202e\\",
]
texts = st.text() | st.lists(st.sampled_from('"\\/*?$(){}%\n a')).map("".join)


def spec(name, shape=(1,), dtype="float32", description="A value."):
    return {
        "name": name,
        "shape": shape,
        "dtype": dtype,
        "description": description,
        "may_cut": False,
    }


def signature(inputs, outputs, state=(), description="A call."):
    return {
        "description": description,
        "inputs": [*inputs, *state],
        "outputs": [*outputs, *state],
        "state": [part["name"] for part in state],
    }


def call(name, inputs, /, **outputs):
    return {"signature": name, "inputs": inputs, "outputs": outputs}


def adder(target="phone", note="A value.", names=("x", "before"), **changes):
    """A file whose step adds two values to a total, and gives the total before that."""
    x, before = names
    total = [spec("total", description=note)]
    step = signature([spec(x, (1, 2), description=note)], [spec(before)], total, note)
    first = {"init": signature([], total)} if target == "phone" else {}
    return {
        "target": target,
        "quantize": "none",
        "arena": 64,
        "preprocessor": None,
        "app": {},
        "signatures": first | {"step": step},
        "tests": [
            call("step", {x: [[1, 2]]}, **{before: [0], "total": [3]}),
            call("step", {x: [[0.5, -1]]}, **{before: [3], "total": [2.5]}),
        ],
    } | changes


def code_tokens(language, source):
    """What an independent lexer finds outside strings and comments."""
    # The Kotlin lexer takes seconds to load.
    tokens = get_lexer_by_name(language.replace("kotlin", "java")).get_tokens(source)
    return [x for kind, x in tokens if x.strip() and kind not in Comment and kind not in String]


@pytest.mark.parametrize("language", TARGETS)
def test_labels_and_descriptions_stay_text(language):
    def written(text):
        metadata = adder(TARGETS[language], text, app={"title": text})
        return write_code(language, "adder", metadata, ["ADD"])

    plain = code_tokens(language, written("Plain."))

    @settings(max_examples=12)
    @given(texts)
    @example(" ".join(ODD))
    def check(text):
        source = written(text)
        assert re.fullmatch("[ -~\n]*", source)
        assert code_tokens(language, source) == plain
        # Kotlin's comments nest, and a backslash joins two lines of C++.
        comments = re.sub(r".*[tT]itle.* = .*", "", source)
        assert "/*" not in re.sub(r"(?m)^ */\*\*", "", comments)
        assert "\\\n" not in source

    check()


@settings(max_examples=30)
@given(texts)
@example("".join(ODD))
def test_a_literal_spells_its_text(text):
    def literal(language):
        source = write_code(language, "adder", adder(app={"title": text}), [])
        return re.search("title: String = (.*)", source)[1]

    assert json.loads(literal("kotlin")) == text
    assert "$" not in literal("kotlin")
    python = re.sub(
        r"\\\\|\\u\{(\w+)\}", lambda m: f"\\U{m[1]:0>8}" if m[1] else m[0], literal("swift")
    )
    assert python[1:-1].encode().decode("unicode_escape") == text


@settings(max_examples=30)
@given(texts, st.lists(texts, min_size=1, max_size=4, unique=True))
@example("2 fast;", ["class", "class2", "self", "a_b", "aB", "results", "NULL", "日本", "語"])
def test_names_become_distinct_identifiers(file, keys):
    inputs = [spec(key) for key in keys]
    signatures = {f"{key}.": signature(inputs, inputs) for key in keys}
    metadata = adder(signatures=signatures, tests=[], app=dict.fromkeys(keys, 1))
    found = Interface.of(file, metadata, [])
    assert re.fullmatch("[A-Z][a-zA-Z0-9]*", found.name)
    for scope in (found.methods, found.methods[0].inputs, found.constants):
        names = {item.name for item in scope}
        assert len(names) == len(keys)
        assert all(re.fullmatch("[a-z][a-zA-Z0-9]*", name) for name in names)
        assert not names & {"class", "self", "results", "null"}


def test_a_long_list_stays_within_the_limits_of_the_jvm():
    labels = [f"|{index} " + "🙂" * 20 for index in range(2000)]
    source = write_code("kotlin", "adder", adder(app={"labels": labels}), [])
    literals = re.findall('"[^"]*"', re.search(r"val labels.*?split\(.*?\)", source, re.S)[0])
    *pieces, mark = map(json.loads, literals)
    assert "".join(pieces).split(mark) == labels
    assert max(len(piece.encode("utf-16")) for piece in pieces) * 1.5 < 2**16


def test_a_self_test_leaves_out_a_long_call_and_those_that_need_it():
    memory, text = spec("memory", (None,)), spec("text", (None,), "uint8")
    signatures = {"encode": signature([text], [memory]), "decode": signature([memory], [spec("y")])}
    tests = [
        made
        for length in (3, 100_000, 5)
        for made in (
            call("encode", {"text": [1] * length}, memory=[length]),
            call("decode", {}, y=[length]),
        )
    ]
    kept = Interface.of("file", adder(signatures=signatures, tests=tests), []).tests
    assert [test.outputs for test in kept] == [{n: [x]} for x in (3, 5) for n in ("memory", "y")]


@pytest.mark.parametrize(
    ("language", "preprocessor", "expected"),
    [
        ("kotlin", {}, "fun read(text: String): List<String>"),
        ("kotlin", None, "fun read(text: ByteArray): ByteArray"),
        ("swift", {}, "func read(text: String) throws -> [String]"),
        ("swift", None, "func read(text: [UInt8]) throws -> [UInt8]"),
    ],
)
def test_only_a_templates_bytes_are_text(language, preprocessor, expected):
    read = signature([spec("text", (None,), "uint8")], [spec("best", (5, 9), "uint8")])
    metadata = adder(signatures={"read": read}, tests=[], preprocessor=preprocessor)
    assert expected in write_code(language, "file", metadata, [])


@pytest.mark.parametrize(
    ("language", "metadata", "message"),
    [
        ("java", adder(), "kotlin or swift .* got 'java'"),
        ("cpp", adder(), "target is phone"),
        ("swift", adder("micro"), "target is micro"),
        ("kotlin", adder(app={"normalization": "NFC, stemming"}), "asks for 'NFC, stemming'"),
        ("swift", adder(signatures={"f": signature([spec("z", dtype="float64")], [])}), "'z' is"),
    ],
)
def test_what_cannot_be_written_is_refused(language, metadata, message):
    with pytest.raises(InputError, match=message):
        write_code(language, "file", metadata, [])


#: As much of tflite-micro as the header uses. Its one graph is that of `adder`.
MICRO = """
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteTensor { struct { void* raw; } data; size_t bytes; };
namespace tflite {
inline const void* GetModel(const void* file) { return file; }
template <int> struct MicroMutableOpResolver { TfLiteStatus AddAdd() { return kTfLiteOk; } };
struct MicroInterpreter {
    float x[2], total, before, after, gain;
    TfLiteTensor in[2] = {{{x}, 8}, {{&total}, 4}}, out[2] = {{{&before}, 4}, {{&after}, 4}};
    MicroInterpreter(const void* file, MicroMutableOpResolver<1>&, uint8_t*, size_t)
        : gain(*static_cast<const float*>(file)) {}
    TfLiteStatus AllocateTensors() { return kTfLiteOk; }
    TfLiteTensor* input(size_t index) { return in + index; }
    TfLiteTensor* output(size_t index) { return out + index; }
    TfLiteStatus Invoke() { before = total; after = gain * total + x[0] + x[1]; return kTfLiteOk; }
};
}
"""
MAIN = r"""
#include <cstdio>
#include "model.h"
int main() {
    for (float gain : {1.0f, 1.01f}) {
        an_adder_model::Model<> model(&gain);
        an_adder_model::State state;
        an_adder_model::Outputs outputs;
        std::printf("%d", model.SelfTest(state, outputs));
        if (model.Begin() == kTfLiteOk) std::printf("%d", model.SelfTest(state, outputs));
    }
    for (const char* label : an_adder_model::kLabels) std::printf("|%s", label);
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="It needs g++.")
def test_the_header_compiles_and_its_self_test_tells_a_wrong_answer(tmp_path):
    labels = [text.replace("\0", "\1") for text in ODD]
    metadata = adder("micro", " ".join(ODD), ("class", ODD[0]), app={"labels": labels})
    source = write_code("cpp", 'an "adder"', metadata, ["ADD"])
    (tmp_path / "model.h").write_text(re.sub('(#include "tensorflow.*\n)+', MICRO, source))
    (tmp_path / "main.cpp").write_text(MAIN)
    command = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "main.cpp", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    # A step fails before Begin.
    assert subprocess.check_output(tmp_path / "main").decode().split("|") == ["0100", *labels]
