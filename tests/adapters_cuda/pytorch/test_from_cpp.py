"""The parts of the allocator's interface that only C++ calls."""

import ctypes
import subprocess
from ctypes import byref, c_bool, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import EITHER, empty, full, item, use
from gpu_driver import MiB, cuda
from own_allocators import DriverAllocator
from tenure.adapters import _torch
from tenure.adapters.torch_cuda import install


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    path = tmp_path_factory.mktemp("from_cpp") / "from_cpp.so"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", Path(__file__).with_name("from_cpp.cpp")]
    subprocess.run([*command, *_torch.shim_flags(with_cuda=True), "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.largest_workspace.restype = library.base_allocation.restype = c_size_t
    return library


@pytest.mark.parametrize(
    "spec", ["pool", "pool(limit=200MiB)", "offload(pool(limit=200MiB), pinned)"]
)
def test_the_largest_workspace_can_be_had_and_little_more(spec, native):
    install(spec)
    cuda.stand_in_set_total_memory(0, c_uint64(256 * MiB))
    tensors = [full(32 * MiB, value) for value in range(6)][::2]
    largest = native.largest_workspace()
    assert largest == (160 if spec == "pool" else 104) * MiB
    workspace = empty(largest)
    assert torch.cuda.memory_allocated() == len(workspace) + 96 * MiB
    assert (native.largest_workspace(), list(map(item, tensors))) == (0, [0, 2, 4])


@pytest.mark.parametrize("source", ["cuda", "cuda(virtual_memory=off)"])
def test_a_workspace_allows_for_what_small_tensors_pin(source, native):
    install(f"pool({source}, limit=2GiB)")
    _tensors = [empty(size * MiB) for size in (1, 30, 3, 30, 5, 7) * 20][::2]
    assert len(empty(native.largest_workspace())) > 100 * MiB
    assert torch.cuda.memory_stats()["num_ooms"] == 0


@EITHER
def test_statistics_and_raw_blocks(allocator, native):
    use(allocator)
    _tensor = empty(1000)
    native.allocate_raw(c_size_t(5000))
    assert (native.allocated_bytes(), torch.cuda.max_memory_allocated()) == (1024, 6144)


@EITHER
def test_a_block_lies_in_its_base_allocation(allocator, native):
    use(allocator)
    own, size = DriverAllocator(), c_size_t()
    with torch.cuda.use_mem_pool(_pool := own.pool()):
        _first, private = empty(1000), empty(1000)
    base = native.base_allocation(c_void_p(private.data_ptr()), byref(size))
    assert own.segments == {base: size.value}
    _first, ordinary = empty(1000), empty(5 * MiB)
    base = native.base_allocation(c_void_p(ordinary.data_ptr()), byref(size))
    assert 0 <= ordinary.data_ptr() - base <= size.value - len(ordinary)


@EITHER
def test_a_tracker_sees_a_pools_segments_while_they_exist(allocator, native):
    use(allocator)
    own, seen = DriverAllocator(), []

    @ctypes.CFUNCTYPE(None, c_bool, c_size_t, c_size_t, c_uint64, c_int64)
    def note(added, address, size, pool, _reserved):
        if pool != 0:
            seen.append((added, size, pool, own.segments.get(address)))

    pool = own.pool()
    native.track_segments(note)
    with torch.cuda.use_mem_pool(pool):
        empty(30 * MiB)
    empty(MiB)
    expected = [(added, 30 * MiB, pool.id[1], 30 * MiB) for added in (True, False)]
    del pool
    assert (seen, gpu.physical_bytes()) == (expected, 2 * MiB)
