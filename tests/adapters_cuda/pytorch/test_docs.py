"""The manual's example."""

from cuda_tensors import empty
from docs.pages import BLOCKS
from gpu_driver import MiB, pool_stat


def test_the_example_puts_tensors_in_a_pool_with_its_limit():
    BLOCKS["cuda-frameworks/pytorch-on-cuda-and-c-resources.python"].run()
    _tensor = empty(MiB)
    assert (pool_stat("live_bytes"), pool_stat("limit_bytes")) == (MiB, 60 * 1024 * MiB)
