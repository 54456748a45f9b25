"""CUDA graphs, made by hand and by graph trees."""

import copy
import gc

import torch
from common import MiB, crowd, filled, holds, need_kernels


def check_graphs_that_share_a_pool():
    source, other = filled(0), filled(9)
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        middle = source.clone().clone()
    with torch.cuda.graph(second, pool=first.pool()):
        result = middle.clone().clone()
    crowd()
    torch.cuda.empty_cache()
    bystanders = [other.clone() for _ in range(4)]
    for value in (3, 4):
        source.copy_(filled(value))
        first.replay()
        second.replay()
        assert holds(result, value)
    assert all(holds(tensor, 9) for tensor in bystanders)

    torch.cuda.empty_cache()
    held = torch.cuda.memory_reserved()
    del first, second, middle, result
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= held - 16 * MiB


def check_graphed_training():
    need_kernels()
    linear = torch.nn.Linear
    plain = torch.nn.Sequential(linear(512, 2048), torch.nn.GELU(), linear(2048, 512)).cuda()
    sample = torch.randn(64, 512, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(plain), (sample,))
    for _ in range(5):
        batch = torch.randn_like(sample)
        for model in (plain, graphed):
            model.zero_grad()
            model(batch).square().mean().backward()
            torch.cuda.empty_cache()
        for ours, theirs in zip(graphed.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)


def check_a_tree_that_branches():
    """Recording a second branch after a replay restores a checkpoint of the pool."""
    from torch._inductor import config, cudagraph_trees

    config.triton.slow_path_cudagraph_asserts = True  # PyTorch then audits the pool's snapshots
    runs = []

    def graphed(function, outputs, static=()):
        def model(inputs):
            runs.append(function)
            arguments = inputs.copy()
            inputs.clear()
            return function(*arguments)

        options = {"device_index": 0, "is_backward": False, "is_inference": True}
        return cudagraph_trees.cudagraphify_impl(
            model, [], static, stack_traces=[None] * outputs, **options
        )

    source = filled(0)
    trunk = graphed(lambda x: [x.clone().clone(), x[:MiB].clone(), x[:512].clone()], 3, static=[0])
    left = graphed(lambda x: [x.clone().clone()], 1)
    right = graphed(lambda x: [x[: 3 * MiB].clone().clone()], 1)
    for value, branch in enumerate([left] * 3 + [right] * 3 + [left, right] * 2):
        torch.compiler.cudagraph_mark_step_begin()
        source.copy_(filled(value))
        large, kept, dropped = trunk([source])
        del dropped
        [result] = branch([large])
        if value % 3 == 2:
            crowd()
        assert holds(result, value)
        assert holds(kept, value)
        del large, kept, result
    assert len(runs) == 6, "each function runs to warm up and to be recorded, and is then replayed"
    assert cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0

    del trunk, left, right, branch
    cudagraph_trees.reset_cudagraph_trees()
    gc.collect()
    torch.cuda.empty_cache()
    assert {segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()} == {(0, 0)}
