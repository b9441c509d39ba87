"""Runs the client from a task's page as a stranger would, and then the runtime beside it."""

import json
import re
import subprocess
import sys
from pathlib import Path


def answers(page, by_client, by_runtime):
    """The values of two expressions, from a process that may import only NumPy and LiteRT."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    client = re.findall(r"```python\n(.*?)```", text.partition("## On a phone")[2], re.DOTALL)[0]
    script = f"""
import json, sys
{client}
first = {by_client}
assert "seqkit" not in sys.modules
import seqkit.runtime
print(json.dumps([first, {by_runtime}]))
assert not {{"scipy", "pandas", "duckdb", "keras"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
