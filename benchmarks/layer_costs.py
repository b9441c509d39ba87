"""Peak memory of a training pass at growing lengths, and the time that the first pass takes.

    python benchmarks/layer_costs.py

Every figure comes from a new process. Memory is the growth of the resident set over three passes,
and is read from /proc, so this needs Linux.
"""

import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import contenders
from contenders import Case
from layer_speed import BACKENDS

LENGTHS = (250, 500, 1000)


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, case: Case) -> tuple[float, float]:
    run, _ = contenders.prepare(name, case)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident_megabytes("VmRSS"), time.perf_counter()
    run()
    first = time.perf_counter() - start
    run()
    run()
    return resident_megabytes("VmHWM") - before, first


def in_new_process(backend: str, name: str, case: Case) -> tuple[float, float]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, contenders.start_worker, (backend,)) as worker:
        return worker.submit(measure, name, case).result()


def main() -> None:
    print(f"LSTM, 32 x steps x 64 features, 128 units. Peak MB at {LENGTHS} steps.\n")
    print("| backend | seqkit, MB | Keras, MB | first pass, s: uncached | cached | Keras |")
    print("|---" * 6 + "|")
    cases = [Case("LSTM", 32, steps, 64, 128, False, True) for steps in LENGTHS]
    for backend in BACKENDS:
        with tempfile.TemporaryDirectory() as os.environ["SEQKIT_CACHE_DIR"]:
            _, uncached = in_new_process(backend, "seqkit", cases[0])
            ours, stock = (
                [in_new_process(backend, name, case) for case in cases]
                for name in ("seqkit", "Keras")
            )
        peaks = [", ".join(f"{peak:.0f}" for peak, _ in found) for found in (ours, stock)]
        firsts = [f"{seconds:.2f}" for seconds in (uncached, ours[0][1], stock[0][1])]
        print("|", " | ".join([backend, *peaks, *firsts]), "|", flush=True)


if __name__ == "__main__":
    main()
