"""`torch.cuda.MemPool`. A test with `allocator` holds for PyTorch's own allocator too."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import c_uint64

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import EITHER, capture, empty, full, item, replay, use
from gpu_driver import MiB, cuda
from own_allocators import DriverAllocator, SleepingAllocator
from tenure.adapters import _cuda, _limit
from tenure.adapters._library import library
from tenure.adapters.torch_cuda import install
from torch.cuda import MemPool, use_mem_pool

SPECS = pytest.mark.parametrize("spec", ["pool", "pool(cuda(virtual_memory=off))"])


def is_in(pool, tensor):
    address = tensor.data_ptr()
    return any(0 <= address - each["address"] < each["total_size"] for each in pool.snapshot())


@EITHER
def test_a_pool_serves_its_thread_and_keeps_what_was_freed(allocator):
    use(allocator)
    pool = MemPool()
    assert pool.use_count() == 1
    with use_mem_pool(pool), ThreadPoolExecutor(1) as thread:
        assert pool.use_count() == 2
        inside, elsewhere = full(30 * MiB, 1), thread.submit(empty, MiB).result()
    assert (is_in(pool, inside), is_in(pool, elsewhere), is_in(pool, empty(1))) == (1, 0, 0)
    address = inside.data_ptr()
    del inside, elsewhere
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == gpu.physical_bytes() == 30 * MiB
    assert empty(30 * MiB).data_ptr() != address
    with use_mem_pool(pool):
        assert empty(30 * MiB).data_ptr() == address
    del pool
    torch.cuda.empty_cache()
    assert gpu.physical_bytes() == 0


@EITHER
def test_the_innermost_pool_wins_even_in_a_capture(allocator):
    use(allocator)
    outer, inner = MemPool(), MemPool()
    with use_mem_pool(outer), use_mem_pool(inner):
        assert is_in(inner, empty(1))
    with capture(torch.cuda.Stream()) as graph:
        with use_mem_pool(inner):
            tensor = full(3 * MiB, 4)
        result = tensor.clone()
    graph.replay()
    assert (is_in(inner, tensor), is_in(inner, result), item(result)) == (True, False, 4)


def test_a_pool_of_growing_tensors_needs_only_the_largest():
    install()
    with use_mem_pool(_pool := MemPool()):
        for size in range(2, 200, 6):
            empty(size * MiB)
    assert gpu.physical_bytes() == 194 * MiB


@EITHER
@pytest.mark.parametrize("own", [False, True])
def test_small_tensors_do_not_spoil_the_room_of_a_large_one(allocator, own):
    use(allocator)
    kept = []
    with use_mem_pool(_pool := DriverAllocator().pool() if own else MemPool()):
        for _ in range(5):
            empty(40 * MiB)
            kept.append(empty(1000))
    assert gpu.physical_bytes() == 42 * MiB
    assert torch.cuda.memory_stats()["reserved_bytes.small_pool.current"] == 2 * MiB


def test_a_pool_outgrows_its_first_addresses():
    install()
    with use_mem_pool(pool := MemPool()):
        tensors = [full(1, 5), empty(3072 * MiB), empty(3072 * MiB), empty(512 * MiB)]
    assert all(is_in(pool, each) for each in tensors)
    assert (item(tensors[0]), gpu.physical_bytes()) == (5, (2 * 3072 + 512 + 2) * MiB)


@SPECS
def test_tensors_outlive_their_pool_and_keep_only_their_own_pages(spec):
    install(spec)
    with use_mem_pool(pool := MemPool()):
        tensors = [full(4 * MiB, value) for value in range(8)]
    kept = tensors[1::5]
    del tensors, pool
    torch.cuda.empty_cache()
    assert gpu.physical_bytes() == torch.cuda.memory_reserved()
    assert gpu.physical_bytes() == 8 * MiB or "virtual_memory=off" in spec
    _bystander = full(24 * MiB, 99)
    assert list(map(item, kept)) == [1, 6]
    del kept, _bystander
    torch.cuda.empty_cache()
    assert gpu.physical_bytes() == 0


def test_running_out_says_what_pools_keep():
    install("pool(limit=16MiB)")
    with use_mem_pool(_pool := MemPool()):
        empty(12 * MiB)
    with pytest.raises(torch.OutOfMemoryError, match=r"12.00 MiB of the live bytes are free"):
        empty(8 * MiB)


def test_running_out_takes_back_a_released_pool():
    install("pool(limit=16MiB)")
    with use_mem_pool(pool := MemPool()):
        tensor = full(12 * MiB, 1)
    del pool, tensor
    assert item(full(16 * MiB, 2)) == 2


def test_freed_bytes_go_only_to_their_stream_once_other_users_are_done():
    install()
    side = torch.cuda.Stream()
    with use_mem_pool(_pool := MemPool()):
        tensor, copy = full(12 * MiB, 1), empty(12 * MiB)
        address = tensor.data_ptr()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            copy.copy_(tensor)
        tensor.record_stream(side)
        del tensor
        other = full(12 * MiB, 2)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            assert address not in (other.data_ptr(), empty(12 * MiB).data_ptr())
        assert (empty(12 * MiB).data_ptr(), item(copy)) == (address, 1)


@EITHER
def test_a_pool_lends_its_free_bytes_only_if_asked_to(allocator):
    use(allocator)
    cuda.stand_in_set_total_memory(0, c_uint64(64 * MiB))
    pools = [MemPool(), MemPool(use_on_oom=True)]
    for pool in pools:
        with use_mem_pool(pool):
            empty(30 * MiB)
    borrowed = full(20 * MiB, 3)
    assert (is_in(pools[1], borrowed), item(borrowed)) == (True, 3)
    with pytest.raises(torch.OutOfMemoryError):
        empty(20 * MiB)


def test_under_offloading_a_pool_lends_before_a_tensor_overflows():
    install("offload(pool(limit=64MiB), pinned)")
    with use_mem_pool(pool := MemPool(use_on_oom=True)):
        empty(60 * MiB)
    assert is_in(pool, empty(50 * MiB))


@EITHER
def test_an_own_allocator_is_asked_for_torchs_sizes(allocator):
    use(allocator)
    own = DriverAllocator()
    with use_mem_pool(pool := own.pool()):
        tensors = [full(size, 7) for size in (MiB, MiB, 3 * MiB, 21 * MiB + 1)]
    assert sorted(own.segments.values()) == [2 * MiB, 20 * MiB, 22 * MiB]
    assert {each["address"]: each["total_size"] for each in pool.snapshot()} == own.segments
    figures = torch.cuda.memory_stats()
    assert figures["reserved_bytes.all.current"] == gpu.physical_bytes() == 44 * MiB
    assert (figures["segment.all.current"], figures["segment.small_pool.current"]) == (3, 1)
    assert figures["inactive_split_bytes.all.current"] == 44 * MiB - torch.cuda.memory_allocated()

    survivor = tensors[2]
    if allocator == "native":  # which leaves the wait to cudaFree
        torch.cuda.synchronize()
    del tensors, pool
    assert (sorted(own.freed), item(survivor)) == ([2 * MiB, 22 * MiB], 7)
    del survivor
    torch.cuda.empty_cache()
    assert own.segments == {}
    assert (torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()) == (0, 44 * MiB)


@EITHER
@pytest.mark.parametrize("own", [False, True])
def test_without_splitting_each_tensor_starts_a_segment(allocator, own):
    use(allocator)
    pool = DriverAllocator().pool(no_split=True) if own else MemPool(no_split=True)
    with use_mem_pool(pool):
        empty(30 * MiB)
        tensors = [empty(size) for size in (100, 100, 3 * MiB, 3 * MiB)]
    assert {each.data_ptr() for each in tensors} == {each["address"] for each in pool.snapshot()}
    assert torch.cuda.memory_allocated() == sum(each["total_size"] for each in pool.snapshot())


@EITHER
def test_a_model_sleeps_and_wakes_under_its_graph(allocator):
    use(allocator)
    own = SleepingAllocator()
    with use_mem_pool(_pool := own.pool()):
        weights = full(40 * MiB, 1)
    with capture(torch.cuda.Stream()) as graph:
        result = weights[-MiB:].clone()
    torch.cuda.empty_cache()
    awake = gpu.physical_bytes()
    own.sleep()
    torch.cuda.empty_cache()
    assert gpu.physical_bytes() == awake - 40 * MiB
    own.wake()
    weights.fill_(2)
    graph.replay()
    assert item(result) == 2


@EITHER
def test_a_graph_is_captured_into_a_pool_with_an_own_allocator(allocator):
    use(allocator)
    own = DriverAllocator()
    pool = own.pool()
    with capture(torch.cuda.Stream(), pool=pool.id) as graph:
        result = full(3 * MiB, 8).clone()
    graph.replay()
    assert (is_in(pool, result), item(result), len(own.segments)) == (True, 8, 1)


def test_the_cache_makes_way_for_an_own_allocator():
    install()
    cuda.stand_in_set_total_memory(0, c_uint64(64 * MiB))
    empty(60 * MiB)
    with use_mem_pool(_pool := DriverAllocator().pool()):
        tensor = full(40 * MiB, 1)
        with pytest.raises(torch.OutOfMemoryError, match="own allocator had no room for 40"):
            empty(40 * MiB)
    assert item(tensor) == 1


def test_an_own_allocators_memory_counts_against_the_limit():
    install("pool(limit=64MiB)")
    empty(60 * MiB)
    with use_mem_pool(pool := DriverAllocator().pool()):
        empty(40 * MiB)
        with pytest.raises(torch.OutOfMemoryError, match=r"take 42.00 MiB: the limit is 64"):
            empty(42 * MiB)
    with pytest.raises(torch.OutOfMemoryError, match=r"the other 40.00 MiB of the limit of 64"):
        empty(26 * MiB)
    assert cuda.stand_in_peak_physical_bytes(0) <= 64 * MiB
    del pool
    assert item(full(64 * MiB, 1)) == 1


def install_with_default_limit():
    _limit.FAR, _limit._for_gpus = "pinned", True  # as under `tenure run --offload pinned`
    install()
    cuda.stand_in_set_total_memory(0, c_uint64(1024 * MiB))


def test_a_capture_may_use_the_margin_of_the_default_limit():
    install_with_default_limit()
    _idle = empty(600 * MiB)
    with capture(torch.cuda.Stream()) as graph:
        result = empty(400 * MiB)[:1].fill_(3)
        with pytest.raises(torch.OutOfMemoryError, match="nothing moves during a capture"):
            empty(100 * MiB)
    graph.replay()
    assert item(result) == 3


def test_a_sleeping_pool_takes_nothing_from_the_default_limit():
    install_with_default_limit()
    own = SleepingAllocator()
    with use_mem_pool(_pool := own.pool()):
        _weights = empty(600 * MiB)
    own.sleep()
    _tensors = [empty(100 * MiB) for _ in range(7)]
    assert gpu.pool_stat("far_bytes") == 0


def test_another_policy_has_no_private_pools():
    install("cache(cuda)")
    with pytest.raises(RuntimeError, match="is not a pool"):
        MemPool()


def test_a_recording_has_the_tensors_of_pools(tmp_path):
    install(f"pool(record={tmp_path / 'trace'})")
    with use_mem_pool(_pool := MemPool()):
        empty(5 * MiB), empty(3 * MiB)
    assert library().tenure_record_finish(_cuda.allocator_of(0).handle) == 0
    assert replay(tmp_path / "trace")["trace"]["peak_live_bytes"] == 8 * MiB
