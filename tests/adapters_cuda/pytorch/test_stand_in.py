"""PyTorch with its own allocator, which is a right client on real GPUs, and so must be one here."""

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import empty, full, item
from gpu_driver import MiB, cuda

both_kinds_of_segment = pytest.mark.parametrize("expandable", [False, True])


def use_expandable_segments(expandable):
    torch.cuda.memory._set_allocator_settings(f"expandable_segments:{expandable}")


@both_kinds_of_segment
def test_bytes_travel_between_the_host_and_two_devices(expandable):
    use_expandable_segments(expandable)
    values = torch.arange(1000.0)
    first = values.pin_memory().to("cuda:0", non_blocking=True)
    second = first.clone().to("cuda:1")
    assert torch.equal(second.cpu(), values)
    assert {each["is_expandable"] for each in torch.cuda.memory_snapshot()} == {expandable}
    del first, second
    torch.cuda.empty_cache()
    assert [gpu.physical_bytes(device) for device in (0, 1)] == [0, 0]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64])
def test_zeroing_works_and_stays_within_the_tensor(dtype):
    tensor = torch.ones(6, dtype=dtype).cuda()
    tensor[:2].zero_()
    tensor[3:5].zero_()
    assert tensor.tolist() == [0, 0, 1, 0, 0, 1]


def test_other_kernels_are_work_that_changes_nothing():
    tensor, stream = full(MiB, 1), torch.cuda.Stream(priority=-1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        tensor.add_(1)
    event = stream.record_event()
    assert (cuda.stand_in_calls_to(b"cuLaunchKernel"), stream.priority) == (1, -1)
    assert not event.query()
    event.synchronize()
    assert (stream.query(), item(tensor)) == (True, 1)


def test_a_missing_wait_is_a_race():
    tensor = full(MiB, 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor.clone()
    assert b"[race]" in cuda.stand_in_take_violations()


@both_kinds_of_segment
def test_a_graph_replays_its_copies_and_fills(expandable):
    use_expandable_segments(expandable)
    source, graph = empty(4 * MiB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = source.clone(), full(4 * MiB, 7)
    for value in (1, 2):
        source.fill_(value)
        graph.replay()
        assert list(map(item, results)) == [value, 7]


def test_waiting_in_a_capture_fails_it():
    tensor = full(1, 1)
    with pytest.raises(RuntimeError, match="Invalidated"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        item(tensor)
    assert b"[capture]" in cuda.stand_in_take_violations()


def test_a_full_device_is_out_of_memory_and_nothing_worse():
    cuda.stand_in_set_total_memory(0, gpu.c_uint64(64 * MiB))
    with pytest.raises(torch.OutOfMemoryError, match=r"total capacity of 64\.00 MiB"):
        empty(66 * MiB)
    assert item(full(64 * MiB, 1)) == 1
