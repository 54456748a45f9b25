"""The manual's example. It is here because this folder builds the CUDA half of PyTorch anyway."""

import doubles
from cuda_torch import Tensor
from docs.pages import BLOCKS
from gpu_driver import MiB, pool_stat


def test_the_three_adapters_share_one_pool():
    cupy, rmm = doubles.import_cupy(), doubles.import_rmm()
    BLOCKS["cuda-frameworks/pytorch-on-cuda-cupy-rmm-and-c-resources.python"].run()
    resource = rmm.mr.get_current_device_resource()
    held = Tensor(MiB), cupy.cuda.alloc(2 * MiB), resource.allocate(4 * MiB)
    assert (pool_stat("live_bytes"), pool_stat("limit_bytes")) == (7 * MiB, 60 * 1024 * MiB)
    resource.deallocate(held[2], 4 * MiB)
