import pytest

import seqkit


@pytest.fixture(params=["cpu", "portable"])
def path(request):
    if request.param == "cpu":
        probe = seqkit.layers.SimpleRNN(1)
        probe.build((1, 1, 1))
        if "GPU" in probe.path().reason or "cuda" in probe.path().reason:
            pytest.skip("the backend is running on a GPU")
    with seqkit.kernels.use_path(request.param):
        yield request.param
