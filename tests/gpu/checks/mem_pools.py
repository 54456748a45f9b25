"""`torch.cuda.MemPool`: plain, with an allocator that sleeps as vLLM's does, and with NCCL's."""

import contextlib
import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch
from common import MiB, crowd, filled, holds, need_kernels
from driver import Driver
from torch import distributed


def is_in(pool, tensor):
    return any(0 <= tensor.data_ptr() - s["address"] < s["total_size"] for s in pool.snapshot())


def check_a_plain_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        kept, dropped = filled(1), filled(2)
    del dropped
    outside = filled(3)
    crowd()
    assert (is_in(pool, kept), is_in(pool, outside)) == (True, False)

    held = sum(segment["total_size"] for segment in pool.snapshot())
    with torch.cuda.use_mem_pool(pool):
        assert holds(filled(4), 4)
    assert sum(segment["total_size"] for segment in pool.snapshot()) == held

    identifier = pool.id
    del pool
    torch.cuda.empty_cache()
    assert holds(kept, 1)
    del kept
    torch.cuda.empty_cache()
    assert identifier not in [s["segment_pool_id"] for s in torch.cuda.memory_snapshot()]


class SleepingAllocator:
    """Gives its physical memory back while it sleeps, and keeps the addresses."""

    def __init__(self):
        self.driver, self.sizes, self.saved = Driver(), {}, {}
        self.hooks = (
            ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(self._allocate),
            ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(self._free),
        )
        addresses = (ctypes.cast(hook, c_void_p).value for hook in self.hooks)
        self.for_pytorch = torch._C._cuda_customAllocator(*addresses)

    def sleep(self):
        torch.cuda.synchronize()
        for address, size in self.sizes.items():
            self.saved[address] = ctypes.create_string_buffer(size)
            self.driver.call("cuMemcpyAsync", self.saved[address], address, size, None)
            torch.cuda.synchronize()
            self.driver.call("cuMemUnmap", address, size)

    def wake(self):
        for address, size in self.sizes.items():
            self.driver.map_new_memory(address, size)
            self.driver.call("cuMemcpyAsync", address, self.saved[address], size, None)
        torch.cuda.synchronize()

    def _allocate(self, size, device, stream):
        address = c_uint64()
        self.driver.call("cuMemAddressReserve", byref(address), size, 0, 0, 0)
        self.driver.map_new_memory(address.value, size)  # which needs whole pages of 2 MiB
        self.sizes[address.value] = size
        return address.value

    def _free(self, address, size, device, stream):
        torch.cuda.synchronize()
        self.driver.call("cuMemUnmap", address, size)
        self.driver.call("cuMemAddressFree", address, size)
        del self.sizes[address]


def check_sleeping_and_waking():
    allocator, result = SleepingAllocator(), filled(0)
    pool = torch.cuda.MemPool(allocator.for_pytorch)
    with torch.cuda.use_mem_pool(pool):
        weights = [filled(n, size) for n, size in enumerate((1000, MiB, 8 * MiB, 33 * MiB + 1))]
    assert {s["address"]: s["total_size"] for s in pool.snapshot()} == allocator.sizes
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result.copy_(weights[2])

    free = torch.cuda.mem_get_info()[0]
    allocator.sleep()
    assert torch.cuda.mem_get_info()[0] - free >= sum(map(torch.numel, weights))
    crowd()  # which faults if the offloader reads a sleeping tensor
    torch.cuda.empty_cache()
    allocator.wake()
    graph.replay()
    assert holds(result, 2)
    assert all(holds(tensor, n) for n, tensor in enumerate(weights))

    del graph, weights, pool
    torch.cuda.empty_cache()
    assert allocator.sizes == {}


@contextlib.contextmanager
def nccl():
    need_kernels()
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    device, store = torch.device("cuda:0"), distributed.HashStore()
    distributed.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=device)
    yield distributed.group.WORLD._get_backend(device)
    distributed.destroy_process_group()


def gathers(value, size=8 * MiB):
    result = filled(0, size)
    distributed.all_gather_into_tensor(result, filled(value, size), async_op=True).wait()
    return holds(result, value)


def check_registering_a_pool_with_nccl():
    with nccl() as backend:
        pool = torch.cuda.MemPool(backend.mem_allocator)
        with torch.cuda.use_mem_pool(pool):
            assert gathers(1)
        backend.register_mem_pool(pool)
        crowd()
        with torch.cuda.use_mem_pool(pool):
            assert gathers(2)
            assert gathers(3, 48 * MiB)  # NCCL hears of the new segments from the allocator
        backend.deregister_mem_pool(pool)
        del pool


def check_registering_every_segment_with_nccl():
    os.environ["TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "1"
    early = filled(1)
    with nccl():
        for value in (2, 3):
            assert gathers(value)
            crowd()
            torch.cuda.empty_cache()
        distributed.all_reduce(early)
        assert holds(early, 1)
