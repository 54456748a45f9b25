"""Statistics, memory history, snapshots and out-of-memory errors."""

import json
import pickle
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from common import MiB, Skip, crowd, filled, holds, is_offloading
from torch.cuda import _memory_viz


def check_statistics():
    tensor = torch.empty(64 * MiB - 1, dtype=torch.uint8, device="cuda")
    figures = torch.cuda.memory_stats()
    assert figures["requested_bytes.large_pool.current"] == 64 * MiB - 1
    assert figures["allocated_bytes.all.current"] == 64 * MiB
    assert figures["allocation.all.current"] == 1
    assert torch.accelerator.memory_allocated() == 64 * MiB
    del tensor
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (0, 64 * MiB)
    assert "Allocated memory" in torch.cuda.memory_summary()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 64 * MiB <= torch.cuda.max_memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 0


def record_a_snapshot(path):
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = [filled(1, size) for size in (1000, 3 * MiB, 30 * MiB)]
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        kept.append(filled(1))
    with torch.cuda.stream(torch.cuda.Stream()):
        kept.append(filled(1))
    torch.cuda.synchronize()
    crowd()
    torch.cuda.empty_cache()
    assert all(holds(tensor, 1) for tensor in kept)
    torch.cuda.memory._dump_snapshot(path)
    return pickle.loads(path.read_bytes()), kept, pool


def check_a_snapshot_agrees_with_the_statistics():
    with tempfile.TemporaryDirectory() as folder:
        snapshot, kept, _pool = record_a_snapshot(Path(folder, "snapshot.pickle"))
    segments = snapshot["segments"]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    assert all(sum(block["size"] for block in s["blocks"]) == s["total_size"] for s in segments)
    live = [b for s in segments for b in s["blocks"] if b["state"] == "active_allocated"]
    assert sorted(block["requested_size"] for block in live) == sorted(map(len, kept))
    assert all("record_a_snapshot" in str(block["frames"]) for block in live)
    actions = [event["action"] for event in snapshot["device_traces"][0]]
    if not is_offloading():  # where a tensor that comes back to the GPU is another event
        assert actions.count("alloc") == torch.cuda.memory_stats()["allocation.all.allocated"]
    assert actions.count("alloc") - actions.count("free_requested") == len(kept)


def check_pytorchs_viewer_and_tenure_replay_read_a_snapshot():
    with tempfile.TemporaryDirectory() as folder:
        snapshot, *_ = record_a_snapshot(path := Path(folder, "snapshot.pickle"))
        assert "total_reserved" in _memory_viz.segsum(snapshot)
        assert "30.0MiB" in _memory_viz.trace(snapshot)
        assert "record_a_snapshot" in _memory_viz.memory(snapshot, format_flamegraph=str)
        assert "MemoryViz" in _memory_viz.trace_plot(snapshot)
        if not shutil.which("tenure"):
            raise Skip("the command was not built")
        report = json.loads(subprocess.check_output(["tenure", "replay", "--json", path]))
    actions = [event["action"] for event in snapshot["device_traces"][0]]
    assert report["trace"]["allocations"] == actions.count("alloc")


def check_running_out_of_memory():
    def observe(device, *_):
        seen.append(torch.cuda.memory._snapshot()["device_traces"][device])

    seen, kept, total = [], filled(5), torch.cuda.mem_get_info()[1]
    torch.cuda.memory._record_memory_history(stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(observe)
    for count, (fraction, size) in enumerate([(0.1, total // 5), (1.0, 2 * total)], 1):
        torch.cuda.set_per_process_memory_fraction(fraction)
        try:
            torch.empty(size, dtype=torch.uint8, device="cuda")
            message = "no error"
        except torch.OutOfMemoryError as error:
            message = str(error)
        assert message.startswith("CUDA out of memory"), message
        assert len(seen) == torch.cuda.memory_stats()["num_ooms"] == count
        assert [event["action"] for event in seen[-1]].count("oom") == count
        assert holds(kept, 5)
        assert holds(filled(6), 6)


def check_the_profiler():
    with torch.profiler.profile(profile_memory=True) as profile:
        filled(1).clone()
    assert max(event.device_memory_usage for event in profile.events()) >= 8 * MiB
