"""The examples on the pages about layers and cells run as they are written."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.once
@pytest.mark.parametrize("page", ["layers.md", "cells.md"])
def test_examples_run_and_report_a_path(page, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "__main__"})
    assert re.match(r"(cpu|portable), because", capsys.readouterr().out)
