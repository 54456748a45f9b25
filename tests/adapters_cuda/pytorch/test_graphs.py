"""Graph pools. A replay writes to all the memory that its capture used, freed or not."""

from concurrent.futures import ThreadPoolExecutor

import cuda_torch
import gpu_driver as gpu
import pytest
import torch
from cuda_torch import Tensor, capture, on_stream, use_mem_pool
from gpu_driver import MiB, cuda
from tenure.adapters.torch_cuda import install
from torch.cuda import CUDAGraph

SIZE = 4 * MiB


def assert_replay_spares_others(*graphs):
    torch.cuda.empty_cache()
    bystanders = [Tensor(SIZE, 99) for _ in range(6)]
    for graph in graphs:
        graph.replay()
    assert [each.item() for each in bystanders] == [99] * 6


def held_after_empty_cache():
    torch.cuda.empty_cache()
    return gpu.physical_bytes()


@pytest.mark.parametrize("warm_up", [False, True])
def test_a_graph_keeps_its_memory_until_it_is_reset(warm_up):
    install()
    stream = gpu.new_stream()
    if warm_up:  # or else the first allocation ever is in the capture
        with on_stream(stream):
            Tensor(SIZE, 1).clone()
    with capture(CUDAGraph(), stream) as graph:
        result = Tensor(SIZE, 7).clone().clone()
    gpu.call("cuCtxSynchronize")
    assert_replay_spares_others(graph)
    assert result.item() == 7
    assert held_after_empty_cache() == 2 * SIZE
    graph.reset()
    assert held_after_empty_cache() == SIZE
    assert result.item() == 7
    del result
    assert held_after_empty_cache() == 0


def test_memory_of_a_graph_that_is_still_running_is_not_reused():
    install("pool(limit=4MiB)")
    with capture(CUDAGraph(), gpu.new_stream()) as graph:
        Tensor(SIZE, 7)
    with on_stream(gpu.new_stream()):
        graph.replay()
    graph.reset()
    assert Tensor(SIZE, 1).item() == 1


def test_a_shared_pool_lasts_as_long_as_its_last_graph():
    install()
    stream = gpu.new_stream()
    with capture(CUDAGraph(), stream) as first:
        Tensor(SIZE, 1).clone()
    with capture(CUDAGraph(), stream, pool=first.pool()) as second:
        Tensor(SIZE, 2).clone()
    assert held_after_empty_cache() == 2 * SIZE
    first.reset()
    assert_replay_spares_others(second)
    second.reset()
    assert held_after_empty_cache() == 0


def test_a_capture_forks_to_a_side_stream_and_another_thread():
    install()
    stream, side = gpu.new_stream(), gpu.new_stream()
    with on_stream(side):
        Tensor(SIZE, 0).item()

    def backward(tensor):
        with on_stream(side):
            tensor.record_stream(side)
            return tensor.clone().clone()

    with capture(CUDAGraph(), stream) as graph, ThreadPoolExecutor(1) as thread:
        source = Tensor(SIZE, 3)
        gpu.wait(side, stream)
        result = thread.submit(backward, source).result()
        del source
        Tensor(SIZE, 4)  # beside the side stream's work, so not in the memory that it reads
        gpu.wait(stream, side)
    assert_replay_spares_others(graph)
    assert result.item() == 3


def test_ordinary_work_goes_on_during_a_capture():
    install()
    stream, other = gpu.new_stream(), gpu.new_stream()
    with capture(CUDAGraph(), stream) as old:
        Tensor(SIZE, 1)
    garbage = Tensor(SIZE, 2)
    with capture(CUDAGraph(), stream) as graph:
        result = Tensor(SIZE, 5).clone()
        del garbage
        old.reset()
        with on_stream(other):
            ordinary = Tensor(3 * SIZE, 6)
            Tensor(SIZE, 8)
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() >= torch.cuda.memory_allocated() == 4 * SIZE
    assert_replay_spares_others(graph)
    assert (result.item(), gpu.first_byte(ordinary.pointer, other)) == (5, 6)


def test_two_captures_at_once_keep_apart():
    install()
    streams, graphs = [gpu.new_stream(), gpu.new_stream()], [CUDAGraph(), CUDAGraph()]
    graphs[0].others, graphs[1].others = streams[1:], streams[:1]
    relaxed = {"capture_error_mode": "relaxed"}
    with capture(graphs[0], streams[0], **relaxed), capture(graphs[1], streams[1], **relaxed):
        Tensor(SIZE, 1)
        with on_stream(streams[0]):
            Tensor(2 * SIZE, 2)
    graphs[1].reset()
    assert held_after_empty_cache() == 2 * SIZE
    assert_replay_spares_others(graphs[0])


def test_a_conditional_node_reopens_the_pool_in_mid_capture():
    install()
    with capture(CUDAGraph(), gpu.new_stream()) as graph:
        source = Tensor(SIZE, 1).clone()
        cuda_torch.end_pool(graph.pool())
        cuda_torch.begin_pool(graph.pool(), gpu.is_capturing)
        result = source.clone().clone()
    assert_replay_spares_others(graph)
    assert result.item() == 1


def test_a_capture_on_an_external_stream_reuses_its_memory():
    install()
    stream, graph = gpu.new_stream(), CUDAGraph()
    with on_stream(stream, external=True):
        graph.capture_begin()
        result = Tensor(SIZE, 1).clone().clone().clone()
        graph.capture_end()
    gpu.destroy_stream(stream)
    assert held_after_empty_cache() == 2 * SIZE
    assert_replay_spares_others(graph)
    del result
    graph.reset()
    assert held_after_empty_cache() == 0


def test_running_out_spares_the_capture():
    install("pool(limit=8MiB)")
    with capture(CUDAGraph(), gpu.new_stream()) as graph:
        with pytest.raises(torch.OutOfMemoryError):
            Tensor(3 * SIZE)
        result = Tensor(SIZE, 1)
    graph.replay()
    assert result.item() == 1


def test_a_failed_capture_gives_its_memory_back():
    install()
    stream = gpu.new_stream()

    def spoil():
        with capture(CUDAGraph(), stream):
            Tensor(SIZE, 1)
            gpu.spoil_capture(stream)

    with pytest.raises(RuntimeError, match="cuStreamEndCapture"):
        spoil()
    assert held_after_empty_cache() == 0
    with on_stream(stream):
        for _ in range(3):
            cuda.stand_in_reset_counts()
            Tensor(SIZE)
        assert cuda.stand_in_calls() == 0


def test_a_pool_has_one_scope_at_a_time():
    install()
    pool = cuda_torch.new_pool()
    with use_mem_pool(pool), pytest.raises(RuntimeError, match="already recording"):
        cuda_torch.begin_pool(pool, gpu.is_capturing)


def test_a_scope_without_a_capture_holds_nothing():
    install()
    with use_mem_pool(cuda_torch.new_pool()):
        kept = Tensor(SIZE, 1).clone()
        assert held_after_empty_cache() == SIZE
    assert kept.item() == 1
    del kept
    assert held_after_empty_cache() == 0


def test_a_block_from_a_scope_lasts_as_long_as_the_pools_graphs():
    install()
    stream, pool = gpu.new_stream(), cuda_torch.new_pool()
    with capture(CUDAGraph(), stream, pool=pool) as first:
        Tensor(1, 0)
    with use_mem_pool(pool):
        workspace = Tensor(SIZE)
    with capture(CUDAGraph(), stream, pool=pool) as second:
        gpu.fill(workspace.pointer, SIZE, 1, stream)
    del workspace
    assert_replay_spares_others(second)
    first.reset()
    second.reset()
    assert held_after_empty_cache() == 0


def test_a_scope_serves_a_capture_begun_through_the_driver():
    install()
    stream, pool = gpu.new_stream(), cuda_torch.new_pool()
    cuda_torch.begin_pool(pool, lambda _: True)
    with on_stream(stream):
        gpu.begin_capture(stream)
        Tensor(SIZE, 1)
        launchable = gpu.end_capture(stream)
    cuda_torch.end_pool(pool)
    bystander = Tensor(SIZE, 2)
    gpu.launch(launchable)
    assert bystander.item() == 2
    cuda_torch.release_pool(pool)
    assert held_after_empty_cache() == SIZE
