"""The examples on the pages that need no files run as they are written."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.once
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("layers.md", r"(cpu|portable), because"),
        ("cells.md", r"(cpu|portable), because"),
        ("long-sequences.md", r"\{'loss': (0\.00|[\d.]+e-)"),
        ("clipping.md", r"\[\d"),
    ],
)
def test_examples_run_and_print(page, printed, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "__main__"})
    assert re.match(printed, capsys.readouterr().out)
