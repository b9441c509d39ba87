import resource
from contextlib import contextmanager

import pytest


@pytest.fixture
def full_disk():
    """Within it, the system refuses to let any file grow beyond a size."""

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited
