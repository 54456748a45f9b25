"""PyTorch's CUDA build, over the stand-in. It is imported once, and each test runs in a child."""

import gpu_driver
import pytest
from tenure.adapters._torch import load_torch_shim

gpu_driver.load_runtime()


@pytest.fixture(scope="session", autouse=True)
def _shim():
    """If it cannot be built, every child would try again, and go on with PyTorch's allocator."""
    load_torch_shim("torch_cuda", with_cuda=True)
