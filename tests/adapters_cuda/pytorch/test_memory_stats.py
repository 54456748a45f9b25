"""What PyTorch's statistics and its profiler say of memory."""

import json

import gpu_driver as gpu
import pytest
import torch
from cuda_offloading import is_near
from cuda_tensors import empty, full, item
from gpu_driver import MiB
from tenure.adapters.torch_cuda import install
from torch.profiler import ProfilerActivity


@pytest.mark.parametrize("interface", [torch.cuda, torch.accelerator])
def test_statistics_come_from_tenure(interface):
    install()
    small, large = empty(1000), empty(6 * MiB)
    del large
    figures = interface.memory_stats(0)
    assert figures["requested_bytes.all.current"] == len(small)
    assert figures["allocated_bytes.large_pool.freed"] == 6 * MiB
    assert (figures["allocation.all.allocated"], figures["active.small_pool.current"]) == (2, 1)
    assert interface.memory_allocated(0) == 1024
    assert interface.max_memory_allocated(0) == 6 * MiB + 1024
    assert interface.memory_reserved(0) == gpu.physical_bytes() == 8 * MiB
    assert interface.memory_reserved(1) == interface.max_memory_allocated(1) == 0

    interface.empty_cache()
    assert (interface.memory_reserved(0), interface.max_memory_reserved(0)) == (2 * MiB, 8 * MiB)
    assert interface.memory_stats(0)["reserved_bytes.all.freed"] == 6 * MiB
    interface.reset_peak_memory_stats(0)
    assert (interface.max_memory_allocated(0), interface.max_memory_reserved(0)) == (1024, 2 * MiB)
    interface.reset_accumulated_memory_stats(0)
    totals = {k: v for k, v in interface.memory_stats(0).items() if k.endswith(("ated", "freed"))}
    assert set(totals.values()) == {0}
    with pytest.raises(RuntimeError, match="Invalid device"):
        interface.memory_stats(2)


def test_the_summary_has_every_row():
    install()
    _tensor = empty(3 * MiB)
    assert "Allocated memory | 3072 KiB | 3072 KiB" in " ".join(torch.cuda.memory_summary().split())


def test_the_profiler_sees_allocations(tmp_path):
    install()
    with torch.profiler.profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profile:
        empty(4096)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    found = [event["args"] for event in events if event["name"] == "[memory]"]
    assert [(each["Device Type"], each["Bytes"]) for each in found] == [(1, 4096), (1, -4096)]
    assert found[0]["Total Reserved"] == 2 * MiB


def test_tensors_past_the_limit_overflow_and_the_statistics_stay_in_order():
    install("offload(pool(limit=4MiB), pinned(capacity=64MiB))")
    tensors = [full(2 * MiB, value) for value in range(5)]
    assert list(map(item, tensors)) == [*range(5)]
    assert torch.cuda.memory_allocated() == 2 * MiB * sum(map(is_near, tensors)) > 0
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_reserved() == 4 * MiB
    assert gpu.physical_bytes() == 4 * MiB
    assert torch.cuda.memory_stats()["requested_bytes.all.current"] == 10 * MiB
    with pytest.raises(torch.OutOfMemoryError, match=r"pinned\(capacity=SIZE\)"):
        empty(65 * MiB)
