"""Runs the demo or the tests from a checkout, with nothing installed but Python.

    python run.py demo
    python run.py test

Each sets up a virtual environment in .venv, or in SEQKIT_VENV, and reuses it next time.
"""

import argparse
import os
import subprocess
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = Path(os.environ.get("SEQKIT_VENV", ROOT / ".venv")).resolve()
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))

# The tests run on the torch release that the benchmarks use.
TEST_TORCH = "torch==2.13.0"
OLDEST_KERAS = "keras==3.15.1"
#: Each backend has two suites. torch compiles nothing, so it runs the tests marked `once`.
TASKS = [
    f"tests/{name}" for name in ("clickstream", "forecast", "speech", "templates", "translation")
]
#: Where Keras releases differ in ways that matter here: masks, saving and private names.
ON_OLDEST_KERAS = [
    "tests/recurrent/test_padding.py",
    "tests/recurrent/test_accelerate.py",
    "tests/recurrent/test_saving.py",
    "tests/recurrent/test_state_and_dropout.py",
    "tests/templates/test_sentiment.py",
    "tests/export/test_streams.py",
    "tests/training",
    "tests/clipping/test_optimizers.py",
]


def install(*arguments: str, installer: tuple[str, ...] = ("pip",)) -> None:
    if not Path(PYTHON).exists():
        venv.create(VENV, with_pip=True)
    print("Installing", *arguments, flush=True)
    # Most of the backends' files are never imported, and compiling them all takes minutes.
    command = [PYTHON, "-m", *installer, "install", "--quiet", "--no-compile", *arguments]
    subprocess.run(command, check=True)


def demo() -> int:
    backend = os.environ.get("KERAS_BACKEND") or "jax"
    install("--editable", f"{ROOT}[{backend},export]")
    environment = os.environ | {"KERAS_BACKEND": backend}
    return subprocess.run([PYTHON, "-m", "seqkit", "demo"], env=environment).returncode


def test() -> int:
    # uv is much faster, but only pip follows a machine's setting for where a CPU-only torch is.
    install("--no-deps", "uv", TEST_TORCH)
    extras = "jax,torch,tensorflow,export,micro,dev"
    install("--editable", f"{ROOT}[{extras}]", TEST_TORCH, installer=("uv", "pip"))
    oldest = VENV / OLDEST_KERAS.replace("==", "-")
    if not oldest.exists():
        install("--no-deps", "--target", str(oldest), OLDEST_KERAS)
    each, older = ["-m", "not once"], {"PYTHONPATH": str(oldest)}
    on = {name: {"KERAS_BACKEND": name} for name in ("jax", "tensorflow", "torch")}
    rest = [f"--ignore={folder}" for folder in TASKS]
    suites = [
        ("torch: the rest", on["torch"], rest),
        ("jax: the rest", on["jax"], each + rest),
        ("torch: tasks", on["torch"], TASKS),
        ("jax: tasks", on["jax"], each + TASKS),
        ("tensorflow: the rest", on["tensorflow"], each + rest),
        ("tensorflow: tasks", on["tensorflow"], each + TASKS),
        (f"{OLDEST_KERAS} on torch", on["torch"] | older, each + ON_OLDEST_KERAS),
        (f"{OLDEST_KERAS} on jax", on["jax"] | older, [*each, "tests/training/test_checkpoint.py"]),
    ]
    print(f"Running {len(suites)} suites. Each prints when it ends.", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(any(list(pool.map(pytest, *zip(*suites, strict=True)))))


def pytest(title: str, variables: dict[str, str], arguments: list[str]) -> int:
    start = time.monotonic()
    result = subprocess.run(
        [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        cwd=ROOT,
        # Suites share the cores, and OpenMP threads that wait for a busy core spin.
        env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(f"\n{title}, {time.monotonic() - start:.0f} s\n{result.stdout}", flush=True)
    return result.returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["demo", "test"])
    command = {"demo": demo, "test": test}[parser.parse_args().command]
    if sys.version_info < (3, 11):  # noqa: UP036  This runs before anything is installed.
        sys.exit("seqkit needs Python 3.11 or later.")
    try:
        sys.exit(command())
    except subprocess.CalledProcessError:
        sys.exit("The installation failed. Its messages are above.")
