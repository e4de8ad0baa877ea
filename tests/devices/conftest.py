import pytest
import torch

from tests.devices.emulation import emulated
from tests.devices.networks import convolutional_case

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["emulated", pytest.param("a_gpu", marks=needs_a_gpu)])
def gpu(request):
    """The name of the last GPU. `scripts/gpu` selects the real one's tests by "a_gpu"."""
    if request.param == "a_gpu":
        yield f"cuda:{torch.cuda.device_count() - 1}"
    else:
        with emulated():
            yield "cuda:1"


@pytest.fixture
def case():
    return convolutional_case()
