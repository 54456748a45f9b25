"""Allocating, limits and devices."""

import os

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import empty, full, item
from gpu_driver import MiB, cuda, pool_stat
from tenure.adapters.torch_cuda import install


def test_size_zero_is_null():
    install()
    assert [empty(0).data_ptr(), torch.cuda.caching_allocator_alloc(0)] == [0, 0]
    torch.cuda.caching_allocator_delete(0)


def test_raw_blocks_come_from_the_pool():
    install()
    pointer = torch.cuda.caching_allocator_alloc(MiB)
    assert torch.cuda.memory_allocated() == pool_stat("live_bytes") == MiB
    torch.cuda.caching_allocator_delete(pointer)
    assert torch.cuda.memory_allocated() == pool_stat("live_bytes") == 0


@pytest.mark.parametrize(
    "spec", ["pool", "pool(cuda(virtual_memory=off))", "arena(size=1GiB, page=256)"]
)
def test_blocks_are_aligned_and_counted_as_torchs_own(spec):
    install(spec)
    sizes = [1, 256, 700, 3 * MiB + 1, 5, 70_000, 256]
    tensors = [empty(size) for size in sizes]
    assert [tensor.data_ptr() % 512 for tensor in tensors] == [0] * len(sizes)
    assert torch.cuda.memory_allocated() == sum(-(-size // 512) * 512 for size in sizes)


def test_running_out_is_torchs_own_error_and_changes_nothing():
    install("pool(limit=8MiB)")
    kept = full(4 * MiB, 1)
    for size in (6 * MiB, 2**59):
        with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. .*MiB"):
            empty(size)
    assert torch.cuda.memory_stats()["num_ooms"] == 2
    with pytest.raises(torch.OutOfMemoryError):
        empty(2**62)
    assert torch.cuda.memory_allocated() == 4 * MiB
    assert (item(full(4 * MiB, 2)), item(kept)) == (2, 1)


def test_running_out_names_the_flag():
    install("pool(limit=4MiB)")
    with pytest.raises(torch.OutOfMemoryError, match="tenure run --offload pinned"):
        empty(5 * MiB)


def test_a_failing_driver_is_not_out_of_memory():
    install()
    empty(1)
    cuda.stand_in_fail_nth(gpu.c_uint64(1), 999, b"cuMemCreate", 0)
    with pytest.raises(RuntimeError, match="cuMemCreate") as raised:
        empty(64 * MiB)
    assert not isinstance(raised.value, torch.OutOfMemoryError)


def test_the_memory_fraction_limits_one_device_within_the_specs_limit():
    cuda.stand_in_set_total_memory(0, gpu.c_uint64(64 * MiB))
    install("pool(limit=32MiB)")
    torch.cuda.set_per_process_memory_fraction(0.25)
    assert [torch.cuda.get_per_process_memory_fraction(each) for each in (0, 1)] == [0.25, 1]
    empty(16 * MiB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(18 * MiB)
    torch.cuda.set_per_process_memory_fraction(1.0)
    empty(32 * MiB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(34 * MiB)


@pytest.mark.parametrize("peers", [True, False])
def test_devices_copy_to_each_other(peers, capfd):
    cuda.stand_in_set_peer_capable(0, 1, peers)
    cuda.stand_in_set_peer_capable(1, 0, peers)
    install()
    assert item(full(3 * MiB, 5).to("cuda:1")) == 5
    assert capfd.readouterr().err == ""
    torch.cuda.empty_cache()
    assert [gpu.physical_bytes(device) for device in (0, 1)] == [0, 0]


def test_a_forked_child_drops_tensors_and_cannot_allocate():
    install()
    tensor = full(MiB, 1)
    calls = cuda.stand_in_calls()
    if (child := os.fork()) == 0:
        status = 1
        try:
            del tensor
            torch.cuda.empty_cache()
            with pytest.raises(RuntimeError, match="forked"):
                torch._C._cuda_cudaCachingAllocator_raw_alloc(1, 0)  # past PyTorch's own check
            status = cuda.stand_in_calls() != calls
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert item(tensor) == 1
