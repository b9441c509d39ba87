"""What the quality benchmarks print about a training."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from seqkit.templates import Template


@contextmanager
def reporting_cost(task: Template) -> Iterator[None]:
    """Times a block that trains `task`, and prints that with the model's size."""
    start, used = time.perf_counter(), time.process_time()
    yield
    minutes, used = (time.perf_counter() - start) / 60, (time.process_time() - used) / 60
    print(f"{task.model.count_params():,} parameters, {len(task.history['loss'])} epochs")
    print(f"{minutes:.1f} minutes; {used:.1f} of processor time")
