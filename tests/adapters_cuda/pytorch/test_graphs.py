"""Graph pools. A replay writes to all the memory that its capture used, freed or not."""

from concurrent.futures import ThreadPoolExecutor

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import allocator_calls, capture, empty, full, item
from gpu_driver import MiB, cuda
from tenure.adapters.torch_cuda import install
from torch.cuda import ExternalStream, Stream

SIZE = 16 * MiB


def assert_replay_spares_others(*graphs):
    torch.cuda.empty_cache()
    bystanders = [full(SIZE, 99) for _ in range(6)]
    for graph in graphs:
        graph.replay()
    assert list(map(item, bystanders)) == [99] * 6


def blocks_held():
    """It rounds away the pages in which a graph keeps the state of the random generator."""
    torch.cuda.empty_cache()
    return gpu.physical_bytes() // SIZE


@pytest.mark.parametrize("warm_up", [False, True])
def test_a_graph_keeps_its_memory_until_it_is_reset(warm_up):
    install()
    stream, graph = Stream(), torch.cuda.CUDAGraph()
    if warm_up:
        with torch.cuda.stream(stream):
            full(SIZE, 1).clone()
    with torch.cuda.graph(graph, stream=stream):
        result = full(SIZE, 7).clone().clone()
    torch.cuda.synchronize()
    assert_replay_spares_others(graph)
    assert (item(result), blocks_held()) == (7, 2)
    graph.reset()
    assert (blocks_held(), item(result)) == (1, 7)
    del result, graph
    assert blocks_held() == gpu.physical_bytes() == 0


def test_memory_of_a_graph_that_is_still_running_is_not_reused():
    install(f"pool(limit={SIZE + 4 * MiB})")
    with capture(Stream()) as graph:
        full(SIZE, 7)
    torch.cuda.synchronize()
    with torch.cuda.stream(Stream()):
        graph.replay()
    graph.reset()
    assert item(full(SIZE, 1)) == 1


def test_a_shared_pool_lasts_as_long_as_its_last_graph():
    install()
    stream = Stream()
    with capture(stream) as first:
        full(SIZE, 1).clone()
    with capture(stream, pool=first.pool()) as second:
        full(SIZE, 2).clone()
    assert blocks_held() == 2
    first.reset()
    assert_replay_spares_others(second)
    second.reset()
    assert blocks_held() == 0


def test_a_capture_forks_to_a_side_stream_and_another_thread():
    install()
    stream, side = Stream(), Stream()
    with torch.cuda.stream(side):
        item(full(SIZE, 0))

    def backward(tensor):
        with torch.cuda.stream(side):
            tensor.record_stream(side)
            return tensor.clone().clone()

    with capture(stream) as graph, ThreadPoolExecutor(1) as thread:
        source = full(SIZE, 3)
        side.wait_stream(stream)
        result = thread.submit(backward, source).result()
        del source
        full(SIZE, 4)  # beside the side stream's work, so not in the memory that it reads
        stream.wait_stream(side)
    assert_replay_spares_others(graph)
    assert item(result) == 3


def test_ordinary_work_goes_on_during_a_capture():
    install()
    stream, other = Stream(), Stream()
    with capture(stream) as old:
        full(SIZE, 1)
    garbage = full(SIZE, 2)
    with capture(stream) as graph:
        result = full(SIZE, 5).clone()
        del garbage
        old.reset()
        with torch.cuda.stream(other):
            ordinary = full(3 * SIZE, 6)
            full(SIZE, 8)
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() // SIZE >= torch.cuda.memory_allocated() // SIZE == 4
    assert_replay_spares_others(graph)
    assert item(result) == 5
    with torch.cuda.stream(other):
        assert item(ordinary) == 6


def test_two_captures_at_once_keep_apart():
    install()
    streams, relaxed = [Stream(), Stream()], {"capture_error_mode": "relaxed"}
    with capture(streams[0], **relaxed) as outer:
        cuda.stand_in_run_all()  # each capture sets the generator's state from its own stream
        with capture(streams[1], **relaxed) as inner:
            full(SIZE, 1)
            with torch.cuda.stream(streams[0]):
                full(2 * SIZE, 2)
    torch.cuda.synchronize()
    inner.reset()
    assert blocks_held() == 2
    assert_replay_spares_others(outer)


def test_a_conditional_node_reopens_the_pool_in_mid_capture():
    install()
    pool = torch.cuda.graph_pool_handle()
    with capture(Stream(), pool=pool) as graph:
        source = full(SIZE, 1).clone()
        torch._C._cuda_endAllocateToPool(0, pool)
        torch._C._cuda_beginAllocateCurrentStreamToPool(0, pool)
        result = source.clone().clone()
    assert_replay_spares_others(graph)
    assert item(result) == 1


def test_a_capture_on_an_external_stream_reuses_its_memory():
    install()
    handle = gpu.new_stream()
    with capture(ExternalStream(handle)) as graph:
        result = full(SIZE, 1).clone().clone().clone()
    gpu.destroy_stream(handle)
    assert blocks_held() == 2
    assert_replay_spares_others(graph)
    del result, graph
    assert blocks_held() == gpu.physical_bytes() == 0


def test_running_out_spares_the_capture():
    install(f"pool(limit={2 * SIZE})")
    with capture(Stream()) as graph:
        with pytest.raises(torch.OutOfMemoryError):
            empty(3 * SIZE)
        result = full(SIZE, 1)
    graph.replay()
    assert item(result) == 1


def test_a_failed_capture_gives_its_memory_back():
    install()
    stream = Stream()

    def spoil():
        with capture(stream):
            full(SIZE, 1)
            gpu.spoil_capture(stream.cuda_stream)

    with pytest.raises(RuntimeError, match="cudaErrorStreamCaptureInvalidated"):
        spoil()
    assert blocks_held() == 0
    with torch.cuda.stream(stream):
        for _ in range(3):
            cuda.stand_in_reset_counts()
            empty(SIZE)
        assert allocator_calls() == 0


def test_allocations_go_on_once_a_failed_captures_stream_is_destroyed():
    install()
    handle = gpu.new_stream()

    def spoil():
        with capture(ExternalStream(handle)):
            full(SIZE, 1)
            gpu.spoil_capture(handle)

    with pytest.raises(RuntimeError, match="cudaErrorStreamCaptureInvalidated"):
        spoil()
    gpu.destroy_stream(handle)
    assert item(full(SIZE, 2)) == 2
    # Only that stream can tell that the capture is over, so it is asked once.
    assert cuda.stand_in_take_violations().decode().count("cuStreamIsCapturing") == 1


def test_a_pool_has_one_scope_at_a_time():
    install()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool), pytest.raises(RuntimeError, match="already recording"):
        torch._C._cuda_beginAllocateToPool(0, pool.id)


def test_a_block_from_a_scope_lasts_as_long_as_the_pools_graphs():
    install()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        workspace = empty(SIZE)
    with capture(Stream(), pool=pool.id) as graph:
        workspace.fill_(1)
    del workspace
    assert_replay_spares_others(graph)
    del graph, pool
    assert blocks_held() == 0


def test_a_scope_serves_a_capture_begun_through_the_driver():
    install()
    stream, pool = Stream(), torch.cuda.MemPool()
    with torch.cuda.stream(stream), torch.cuda.use_mem_pool(pool):
        gpu.begin_capture(stream.cuda_stream)
        full(SIZE, 1)
        launchable = gpu.end_capture(stream.cuda_stream)
    bystander = full(SIZE, 2)
    gpu.launch(launchable)
    assert item(bystander) == 2
    del pool
    assert blocks_held() == 1


def test_dropping_a_graph_calls_no_driver_to_wait():
    """It may happen during another library's capture, or while a kernel waits for the host."""
    install()
    with capture(torch.cuda.Stream()) as graph:
        full(SIZE, 1)
    cuda.stand_in_reset_counts()
    del graph
    assert cuda.stand_in_possible_waits() == 0


def test_under_offloading_a_dropped_graph_makes_room_before_any_tensor_does():
    install(f"offload(pool(limit={4 * SIZE}), pinned)")
    with capture(torch.cuda.Stream()) as graph:
        full(2 * SIZE, 1)
    del graph
    tensors = [full(SIZE, value) for value in range(3)]
    assert (list(map(item, tensors)), gpu.pool_stat("far_bytes")) == ([0, 1, 2], 0)
