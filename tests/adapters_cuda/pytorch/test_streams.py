"""Streams and threads. The stand-in runs work as late as it may, and fails a test in which two
accesses have no order between them."""

import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import allocator_calls, empty, full, item
from gpu_driver import MiB, cuda, pool_stat
from tenure.adapters.torch_cuda import install
from torch.cuda import ExternalStream, Stream


def new_stream(external):
    return ExternalStream(gpu.new_stream()) if external else Stream()


@pytest.mark.parametrize("side", [False, True])
def test_a_warm_step_on_torchs_own_streams_calls_no_driver(side):
    install()
    with torch.cuda.stream(Stream() if side else None):
        for _ in range(4):
            cuda.stand_in_reset_counts()
            tensors = [empty(size) for size in (3 * MiB, 100, 9 * MiB)]
            del tensors
        assert allocator_calls() == 0


@pytest.mark.parametrize("recorded", [True, False])
def test_record_stream_keeps_a_block_for_the_other_stream(recorded):
    install("pool(limit=4MiB)")
    side, source, target = Stream(), full(2 * MiB, 1), empty(2 * MiB)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        target.copy_(source)
    if recorded:
        source.record_stream(side)
    del source
    assert item(full(2 * MiB, 2)) == 2
    with torch.cuda.stream(side):
        arrived = item(target)
    if recorded:
        assert arrived == 1
    else:
        assert b"[race]" in cuda.stand_in_take_violations()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "spec", ["pool", "pool(limit=4MiB)", "pool(lanes=on)", "cache", "persistent"]
)
def test_no_other_stream_takes_what_queued_work_still_reads(spec, external):
    """As under FSDP2, whose optimiser reads gradients of another stream's with no record_stream."""
    install(spec)
    reducing, third, result = new_stream(external), Stream(), empty(2 * MiB)
    with torch.cuda.stream(reducing):
        gradient = full(2 * MiB, 1)
        assert item(gradient) == 1
    result.copy_(gradient)
    del gradient
    with torch.cuda.stream(third):
        assert item(full(2 * MiB, 2)) == 2
    assert item(result) == 1


def test_a_recorded_block_is_not_handed_out_until_its_work_is_over():
    """A wait on the allocating stream would not do, since another may use the new tensor first."""
    install()
    side, third, tensor = Stream(), Stream(), empty(64 * MiB)
    with torch.cuda.stream(side):
        tensor.fill_(1).record_stream(side)
    del tensor
    tensor = empty(64 * MiB)
    with torch.cuda.stream(third):
        assert (item(tensor.fill_(2)), pool_stat("host_waits")) == (2, 0)


def test_record_stream_finds_the_device():
    install("pool(limit=2MiB)")
    _first = empty(1)
    with torch.cuda.device(1):
        side, tensor = Stream(), empty(2 * MiB)
    with torch.cuda.stream(side):
        tensor.fill_(1)
    tensor.record_stream(side)
    del tensor
    with torch.cuda.device(1):
        assert item(full(2 * MiB, 2)) == 2


def test_record_stream_ignores_memory_that_is_not_the_allocators():
    install()
    owner, side = empty(2 * MiB), Stream()
    interface = {"shape": (16,), "typestr": "|u1", "data": (owner.data_ptr() + 512, False)}
    foreign = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
    assert foreign.data_ptr() == owner.data_ptr() + 512
    cuda.stand_in_reset_counts()
    for tensor in (foreign, empty(0)):
        tensor.record_stream(side)
    del owner, foreign
    assert cuda.stand_in_calls_to(b"cuEventRecord") == pool_stat("live_bytes") == 0


def test_an_external_stream_may_be_destroyed_before_its_tensors():
    install("pool(limit=4MiB)")
    handle = gpu.new_stream()
    with torch.cuda.stream(ExternalStream(handle)):
        tensor = full(4 * MiB, 1)
    gpu.destroy_stream(handle)
    del tensor
    assert torch.cuda.memory_allocated() == 0
    assert gpu.new_stream() == handle  # another stream, with the same handle
    with torch.cuda.stream(ExternalStream(handle)):
        assert item(full(4 * MiB, 2)) == 2
    torch.cuda.empty_cache()
    assert gpu.physical_bytes() == 0


def test_an_external_stream_reuses_its_memory_without_waiting():
    install()
    handle = gpu.new_stream()
    with torch.cuda.stream(ExternalStream(handle)):
        for value in range(20):
            full(8 * MiB, value)
    assert pool_stat("peak_reserved_bytes") == 8 * MiB
    assert cuda.stand_in_pending_work(gpu.c_void_p(handle)) == 20


def test_threads_free_each_others_tensors():
    install()
    streams = [new_stream(external=number == 0) for number in range(4)]

    def make(number):
        with torch.cuda.stream(streams[number % 4]):
            tensor = full(random.Random(number).randrange(1, 3 * MiB), number)
            return tensor, item(tensor)

    with ThreadPoolExecutor(4) as threads:
        assert [value for _, value in threads.map(make, range(200))] == list(range(200))
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), pool_stat("invalid_frees")) == (0, 0)
    assert gpu.physical_bytes() == 0
