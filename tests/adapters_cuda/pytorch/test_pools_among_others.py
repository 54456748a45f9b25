"""Private pools beside other frameworks' blocks, and beside other threads."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import cuda_offloading
import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import EITHER, capture, empty, full, item, use
from gpu_driver import MiB, cuda, pool_stat
from own_allocators import DriverAllocator
from tenure.adapters import _cuda
from tenure.adapters._library import library
from tenure.adapters.torch_cuda import install
from torch.cuda import MemPool, Stream, use_mem_pool

SIZE = 4 * MiB


def allocate(size, stream=0, stream_use=_cuda.STREAM_ORDERED):
    """As RMM does, unless another use is given."""
    address = library().tenure_adapters_cuda_allocate(0, size, stream, stream_use)
    assert address > 0
    return address


def free(address, stream=0):
    library().tenure_adapters_cuda_free(0, address, stream)


class RmmAllocator(DriverAllocator):
    def obtain(self, size):
        return allocate(size)

    def give_back(self, address):
        free(address)


@pytest.mark.parametrize("stream_use", [_cuda.STREAM_ORDERED, _cuda.UNTIL_FREE])
def test_a_mem_pool_takes_no_block_of_another_framework(stream_use):
    """A pool that sleeps would lose its bytes."""
    install()
    own = DriverAllocator()
    with use_mem_pool(_pool := own.pool()):
        allocate(SIZE, stream_use=stream_use)
    assert own.segments == {}


def test_rmm_frees_on_another_stream_inside_a_mem_pools_scope():
    install()
    first, second = gpu.new_stream(), gpu.new_stream()
    with use_mem_pool(_pool := MemPool()):
        address = allocate(SIZE, first)
        gpu.wait(second, first)
        gpu.fill(address, SIZE, 1, second)
        free(address, second)
        address = allocate(SIZE, first)
    gpu.fill(address, SIZE, 2, first)
    assert gpu.first_byte(address, first) == 2


def test_an_own_allocator_takes_its_segments_from_rmm():
    install()
    own = RmmAllocator()
    with use_mem_pool(pool := own.pool()):
        tensor = full(SIZE, 3)
    assert (item(tensor), pool_stat("live_bytes"), len(own.segments)) == (3, 20 * MiB, 1)
    del tensor, pool
    assert pool_stat("live_bytes") == 0


def test_a_graph_keeps_the_blocks_of_another_framework():
    install()
    stream = Stream()
    with capture(stream) as graph:
        address = allocate(SIZE, stream.cuda_stream)
        gpu.fill(address, SIZE, 1, stream.cuda_stream)
        free(address, stream.cuda_stream)
    torch.cuda.empty_cache()
    bystander = full(SIZE, 2)
    graph.replay()
    assert item(bystander) == 2


def test_a_pool_is_released_while_another_thread_waits_for_a_segment():
    asked, released = threading.Event(), threading.Event()

    class SlowAllocator(DriverAllocator):
        def obtain(self, size):
            asked.set()
            released.wait()
            return super().obtain(size)

    install()
    own = SlowAllocator()
    pool = own.pool()

    def work():
        torch.cuda.synchronize()
        return empty(SIZE)

    torch._C._cuda_beginAllocateToPool(0, pool.id)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work)
        asked.wait()
        torch._C._cuda_endAllocateToPool(0, pool.id)
        torch._C._cuda_releasePool(0, pool.id)
        del pool
        released.set()
    assert own.freed == []
    assert item(result.result().fill_(5)) == 5
    del result
    torch.cuda.empty_cache()
    assert own.freed == [20 * MiB]


def test_a_scope_that_is_reopened_in_mid_capture_protects_it():
    """As after a conditional node."""
    install()
    stream, pool = Stream(), torch.cuda.graph_pool_handle()
    with capture(stream) as old:
        full(SIZE, 1)
    with capture(stream, pool=pool) as graph:
        result = full(SIZE, 2)
        torch._C._cuda_endAllocateToPool(0, pool)
        torch._C._cuda_beginAllocateCurrentStreamToPool(0, pool)
        old.reset()
        torch.cuda.empty_cache()
    graph.replay()
    assert item(result) == 2


def test_captures_frees_and_statistics_do_not_deadlock_with_moves():
    """Each takes a lock that the next one holds while it takes another."""
    cuda_offloading.install()
    stream, done = gpu.new_stream(), threading.Event()
    allocate(
        1, stream_use=_cuda.UNORDERED
    )  # from now on, each free looks for a reason to be deferred

    def open_a_capture():
        library().tenure_adapters_cuda_begin_graph(0, 1, stream)
        library().tenure_adapters_cuda_end_graph(0, 1)

    def repeat(action):
        while not done.is_set():
            action()

    torch.cuda.init()
    actions = [open_a_capture, lambda: free(allocate(1)), torch.cuda.memory_stats]
    with ThreadPoolExecutor(len(actions)) as threads:
        results = [threads.submit(repeat, action) for action in actions]
        try:
            for _ in range(5):
                training = cuda_offloading.Training()
                training.step()
                training.step()
                training.check()
        finally:
            done.set()
    for result in results:
        result.result()


@EITHER
def test_a_mem_pool_that_goes_leaves_other_released_pools_alone(allocator):
    """Or its destructor would wait for the device, though it has no memory."""
    use(allocator)
    own = DriverAllocator()
    with use_mem_pool(pool := own.pool()):
        tensor = empty(SIZE)
    del pool, tensor
    cuda.stand_in_reset_counts()
    MemPool()
    assert (own.freed, cuda.stand_in_possible_waits()) == ([], 0)


@pytest.mark.parametrize("is_private", [False, True])
def test_emptying_one_gpus_cache_spares_a_capture_on_its_peer(is_private):
    """It still waits for the peer's stream that has used the memory."""
    install()
    reader, copy = Stream(), empty(SIZE)
    with torch.cuda.device(1):
        pool = MemPool()
        with use_mem_pool(pool) if is_private else contextlib.nullcontext():
            tensor = full(SIZE, 3)
        torch.cuda.synchronize()
    torch.cuda.synchronize()
    gpu.copy(copy.data_ptr(), tensor.data_ptr(), SIZE, reader.cuda_stream)
    tensor.record_stream(reader)
    with capture(Stream(), capture_error_mode="thread_local") as graph:
        result = full(SIZE, 2)
        del tensor, pool
        with ThreadPoolExecutor(1) as thread:
            thread.submit(torch.cuda.empty_cache).result()
    graph.replay()
    assert (item(result), item(copy), gpu.physical_bytes(1)) == (2, 3, 0)


def test_a_capture_begins_only_once_a_peer_has_stopped_waiting_for_its_gpu():
    install()
    busy, stream = gpu.new_stream(), gpu.new_stream()
    tensor = empty(SIZE)
    with torch.cuda.device(1):
        full(SIZE, 1)
    cuda.stand_in_hold_stream(gpu.c_void_p(busy))
    gpu.fill(tensor.data_ptr(), SIZE, 1, busy)
    cuda.stand_in_reset_counts()
    with ThreadPoolExecutor(2) as threads:
        threads.submit(library().tenure_adapters_cuda_trim, 1)
        while cuda.stand_in_calls_to(b"cuCtxSynchronize") == 0:
            pass
        begun = threads.submit(library().tenure_adapters_cuda_begin_graph, 0, 1, stream)
        was_early = bool(wait([begun], timeout=0.1).done)
        cuda.stand_in_release_stream(gpu.c_void_p(busy))
    assert (was_early, begun.result()) == (False, 0)


def test_a_capture_begins_while_another_thread_frees_a_segment():
    freeing, capturing = threading.Event(), threading.Event()

    class SlowAllocator(DriverAllocator):
        def give_back(self, address):
            freeing.set()
            capturing.wait()
            super().give_back(address)

    install()
    own = SlowAllocator()
    with use_mem_pool(pool := own.pool()):
        tensor = empty(SIZE)
    del pool, tensor
    with ThreadPoolExecutor(1, initializer=torch.cuda.synchronize) as thread:
        emptied = thread.submit(torch.cuda.empty_cache)
        freeing.wait()
        with capture(Stream()) as graph:
            capturing.set()
            emptied.result()
            result = full(SIZE, 1)
    graph.replay()
    assert (item(result), own.freed) == (1, [20 * MiB])
