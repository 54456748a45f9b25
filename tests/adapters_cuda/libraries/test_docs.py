"""The manual's example."""

import cupy
import numba.cuda
import rmm
from docs.pages import BLOCKS
from gpu_driver import MiB, pool_stat


def test_the_three_adapters_share_one_pool():
    BLOCKS["cupy-rmm-numba/cupy-rmm-and-numba.python"].run()
    _held = (
        cupy.empty(MiB, "u1"),
        rmm.DeviceBuffer(size=2 * MiB),
        numba.cuda.device_array(MiB, "u4"),
    )
    assert (pool_stat("live_bytes"), pool_stat("limit_bytes")) == (7 * MiB, 60 * 1024 * MiB)
