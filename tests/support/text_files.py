"""What the tests of the text templates' files share."""

import re
import shutil
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import strategies as st

from seqkit.errors import ExportError
from seqkit.export import quantization
from seqkit.layers.tied import tied_embedding

SPACES = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isspace()]
# Some share their first bytes with a space, and some change under normalization.
_TRICKY = [
    "\r\n",
    "\0",
    "\u200b",
    "\u2027",
    "\u3001",
    "\u00a1",
    "\u0105",
    "e\u0301",
    "🙂",
    ".",
    "'",
]


def texts(pieces):
    """Any Unicode, and mixtures of a vocabulary's pieces with what lies between words."""
    parts = (st.sampled_from(some) for some in (list(pieces), SPACES, _TRICKY, " \n\r"))
    return st.text() | st.lists(st.one_of(*parts, st.text(max_size=2))).map("".join)


def raw(text):
    """All that an app does to a text."""
    return unicodedata.normalize("NFC", text).encode()


def page_client(page, path):
    """The names that a page's client defines, once it has opened the file at `path`."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text.partition("## On a phone")[2], re.DOTALL)
    shutil.copy(path, re.search(r"\w+\.tflite", code)[0])
    exec(code, names := {})
    return names


def refusal(task, data, path):
    """Why a quantizer that turns the table upside down is not let through."""
    table, quantized = tied_embedding(task.model).get_weights()[0], quantization.quantized

    def spoiled(content, *rest):
        return quantized(content.replace(table.tobytes(), table[::-1].tobytes()), *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ExportError) as error:
        patch.setattr(quantization, "quantized", spoiled)
        task.export(path, "dynamic", data=data)
    assert not path.exists()
    return str(error.value)
