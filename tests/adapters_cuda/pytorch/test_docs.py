"""The manual's example, which needs the CUDA builds of all three frameworks."""

from cuda_tensors import empty
from docs.pages import BLOCKS
from gpu_driver import MiB, pool_stat


def test_the_three_adapters_share_one_pool():
    import cupy
    import rmm

    BLOCKS["cuda-frameworks/pytorch-on-cuda-cupy-rmm-and-c-resources.python"].run()
    _held = empty(MiB), cupy.cuda.alloc(2 * MiB), rmm.DeviceBuffer(size=4 * MiB)
    assert (pool_stat("live_bytes"), pool_stat("limit_bytes")) == (7 * MiB, 60 * 1024 * MiB)
