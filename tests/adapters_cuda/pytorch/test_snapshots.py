"""Memory history, snapshots and out-of-memory observers."""

import pickle
import random
import time

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import EITHER, capture, empty, full, item, replay, use
from gpu_driver import MiB
from own_allocators import DriverAllocator
from tenure.adapters.torch_cuda import install
from torch.cuda import _memory_viz
from torch.cuda.memory import _dump_snapshot, _record_memory_history, _snapshot


def record(**options):
    _record_memory_history(**{"stacks": "python", **options})


def events(*actions):
    return [each for each in _snapshot()["device_traces"][0] if each["action"] in actions]


def live_blocks(snapshot):
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    return [block for block in blocks if block["state"] == "active_allocated"]


def names(entry):
    return [frame["name"] for frame in entry.get("frames", [])]


def rewind(snapshot):
    """Undoes the history as PyTorch's viewer does, which needs each block and each range that was
    added to lie in one segment. Returns the reserved bytes at the start, and their peak."""
    segments = [
        (each["address"], each["address"] + each["total_size"]) for each in snapshot["segments"]
    ]
    blocks = {each["address"]: each["requested_size"] for each in live_blocks(snapshot)}

    def around(start, size):
        (found,) = (each for each in segments if each[0] <= start and start + size <= each[1])
        return found

    sizes = []
    for event in reversed([{"action": "start"}, *snapshot["device_traces"][0]]):
        sizes.append(sum(end - start for start, end in segments))
        start, size = event.get("addr"), event.get("size")
        match event["action"]:
            case "alloc":
                around(start, size)
                assert blocks.pop(start) == size
            case "free_completed":
                around(start, size)
                assert blocks.setdefault(start, size) is size
            case "segment_alloc" | "segment_map":
                segments.remove(found := around(start, size))
                segments += [
                    each
                    for each in ((found[0], start), (start + size, found[1]))
                    if each[0] < each[1]
                ]
            case "segment_free" | "segment_unmap":
                assert not any(each[0] < start + size and start < each[1] for each in segments)
                touching = [
                    each for each in segments if each[1] == start or each[0] == start + size
                ]
                joined = [(start, start + size), *(touching if "unmap" in event["action"] else [])]
                segments = [each for each in segments if each not in joined]
                segments.append((min(joined)[0], max(joined)[1]))
    return sizes[-1], max(sizes)


def assert_adds_up(snapshot):
    figures = torch.cuda.memory_stats()
    for segment in snapshot["segments"]:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
    assert (
        sum(each["allocated_size"] for each in snapshot["segments"])
        == figures["allocated_bytes.all.current"]
    )
    assert (
        sum(each["total_size"] for each in snapshot["segments"])
        == figures["reserved_bytes.all.current"]
    )
    assert figures["reserved_bytes.all.current"] == gpu.physical_bytes()


def churn(seed, pools):
    choice, tensors = random.Random(seed), []
    for _ in range(400):
        if len(tensors) > choice.randrange(30):
            del tensors[choice.randrange(len(tensors))]
        elif choice.random() < 0.03:
            torch.cuda.empty_cache()
        elif pools and choice.random() < 0.2:
            with torch.cuda.use_mem_pool(choice.choice(pools)):
                tensors.append(empty(int(2 ** choice.uniform(8, 22))).zero_())
        else:
            tensors.append(empty(int(2 ** choice.uniform(14, 25))).zero_())
    return tensors


@pytest.mark.parametrize(
    "spec",
    [
        "pool",
        "pool(handle_size=2MiB, slack=0)",
        "pool(cuda(virtual_memory=off))",
        "offload(pool(limit=128MiB), pinned)",
    ],
)
def test_a_history_can_be_rewound_and_adds_up(spec, tmp_path):
    install(spec)
    pools = [torch.cuda.MemPool(), torch.cuda.MemPool(no_split=True), DriverAllocator().pool()]
    _earlier = churn(0, pools)
    at_start = torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    record()
    _later = churn(1, pools)
    del _earlier, pools[0]
    _last = churn(2, [])
    snapshot = _snapshot()
    assert_adds_up(snapshot)
    first, peak = rewind(snapshot)
    assert first == at_start
    assert torch.cuda.max_memory_allocated() <= peak <= torch.cuda.max_memory_reserved()
    assert "slack" not in spec or gpu.pool_stat("stitched_allocations") > 0

    _dump_snapshot(tmp_path / "snapshot.pickle")
    trace = replay(tmp_path / "snapshot.pickle")["trace"]
    assert trace["allocator"] == "pool(cuda:0)"
    assert trace["recorded_peak_reserved_bytes"] == peak
    assert 0 <= torch.cuda.max_memory_allocated() - trace["peak_live_bytes"] < MiB


def test_under_another_policy_each_block_is_in_a_segment():
    install("cache(cuda)")
    _earlier = churn(0, [])
    record()
    _later = churn(1, [])
    snapshot = _snapshot()
    assert len(live_blocks(snapshot)) == len(_earlier) + len(_later)
    rewind(snapshot)


def test_torchs_viewer_reads_a_snapshot(tmp_path):
    install()
    record()
    _tensors = churn(3, [torch.cuda.MemPool()])
    _dump_snapshot(tmp_path / "snapshot.pickle")
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    total = _memory_viz.Bytes(torch.cuda.memory_reserved())
    assert f"total_reserved: {total}" in _memory_viz.segsum(snapshot)
    assert "del " in _memory_viz.trace(snapshot)
    for plot in (_memory_viz.trace_plot, _memory_viz.segment_plot):
        assert "add_local_files" in plot(snapshot)
    assert "churn" in _memory_viz.memory(snapshot, format_flamegraph=str)


@EITHER
@pytest.mark.parametrize("context", [None, "state", "alloc", "all"])
def test_call_stacks_are_kept_as_asked(allocator, context):
    def drop(tensors):
        tensors.pop()

    use(allocator)
    record(context=context)
    tensors = [empty(1000), empty(2000)]
    drop(tensors)
    assert [("empty" in names(each)) for each in live_blocks(_snapshot())] == [context is not None]
    assert ("empty" in names(events("alloc")[0])) == (context in ("alloc", "all"))
    assert ("drop" in names(events("free_requested")[0])) == (context == "all")


@EITHER
def test_events_have_their_sizes_streams_and_times(allocator):
    use(allocator)
    record()
    stream, before = torch.cuda.Stream(), time.time_ns() // 1000
    with torch.cuda.stream(stream), torch.profiler.record_function("step"):
        address = empty(1000).data_ptr()
    found = events("alloc", "free_requested", "free_completed")
    assert [each["action"] for each in found] == ["alloc", "free_requested", "free_completed"]
    assert {(e["addr"], e["size"], e["stream"]) for e in found} == {
        (address, 1000, stream.cuda_stream)
    }
    assert abs(found[0]["time_us"] - before) < 3600e6  # so it counts Unix microseconds
    assert len(_snapshot()["device_traces"]) == torch.cuda.device_count()
    torch.cuda.empty_cache()
    assert _snapshot()["device_traces"][0][-1]["action"] in ("segment_free", "segment_unmap")


@EITHER
def test_the_history_is_a_ring_that_can_be_filtered_and_cleared(allocator):
    use(allocator)
    record(
        max_entries=4, skip_actions=["free_requested", "snapshot"], global_record_annotations=True
    )
    assert torch._C._cuda_isHistoryEnabled()
    torch.cuda.memory._set_memory_metadata("warm-up")
    with torch.profiler.record_function("step"):
        for size in range(1, 9):
            empty(size)
    snapshot = _snapshot()
    trace = snapshot["device_traces"][0]
    assert [(each["size"], each["user_metadata"]) for each in trace[::2]] == [
        (7, "warm-up"),
        (8, "warm-up"),
    ]
    assert [(each["name"], each["stage"]) for each in snapshot["external_annotations"]] == [
        ("step", "START"),
        ("step", "END"),
    ]
    kept = empty(1)
    record(enabled=None)
    assert (torch._C._cuda_isHistoryEnabled(), _snapshot()["device_traces"][0]) == (False, [])
    assert "empty" in names(live_blocks(_snapshot())[0])
    del kept
    _other = empty(1)
    assert names(live_blocks(_snapshot())[0]) == []


@EITHER
def test_an_observer_can_dump_the_state_that_ran_out(allocator):
    use(allocator)
    record()
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(
        lambda *figures: seen.append((figures, _snapshot()))
    )
    _held = full(2 * MiB, 1)
    total = torch.cuda.mem_get_info()[1]
    with pytest.raises(torch.OutOfMemoryError, match=r"allocate 80\.00 GiB\. GPU 0 has a total"):
        empty(total)
    ((figures, snapshot),) = seen
    assert figures == (0, total, total, torch.cuda.mem_get_info()[0])
    last = snapshot["device_traces"][0][-1]
    assert (last["action"], last["size"], last["device_free"]) == ("oom", total, figures[3])
    assert torch.cuda.memory_stats()["num_ooms"] == 1


@EITHER
def test_a_snapshot_in_a_capture_shows_each_stream_of_the_graph(allocator):
    use(allocator)
    record()
    stream, side = torch.cuda.Stream(), torch.cuda.Stream()
    with capture(stream) as graph:
        source = full(3 * MiB, 2)
        side.wait_stream(stream)
        with torch.cuda.stream(side):
            result = source.clone()
        stream.wait_stream(side)
        segments = torch.cuda.memory_snapshot()
    graph.replay()
    streams = [each["stream"] for each in segments if each["segment_pool_id"] == graph.pool()]
    assert (sorted(streams), item(result)) == (sorted([stream.cuda_stream, side.cuda_stream]), 2)
