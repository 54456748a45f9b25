"""Checkpoints of a private pool, and Inductor's graph trees, which restore them."""

import functools
from unittest import mock

import gpu_driver as gpu
import pytest
import torch
from cuda_offloading import LIMIT, SIZE, is_near
from cuda_tensors import EITHER, capture, empty, full, item, use
from gpu_driver import MiB, pool_stat
from tenure.adapters.torch_cuda import install

# Inductor is slow to import, so the parent does it, and must not ask the driver for devices.
with mock.patch("torch._C._cuda_getDeviceCount", return_value=2):
    from torch._inductor import config, cudagraph_trees
    from torch._inductor.cudagraph_trees import get_block_addrs

SPECS = [
    "native",
    "pool",
    "pool(cuda(virtual_memory=off))",
    f"offload(pool(limit={4 * LIMIT}), pinned)",
]


def copy_each(targets, sources):
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def begin(spec):
    torch._foreach_copy_ = copy_each  # which the stand-in carries out, unlike a kernel
    if spec != "native":
        install(spec)
    config.triton.slow_path_cudagraph_asserts = True  # which holds the allocator to its tensors
    config.triton.fast_path_cudagraph_asserts = True


def graphed(function, example, outputs=1, static=()):
    compiled = cudagraph_trees.cudagraphify_impl(
        lambda arguments: function(arguments.pop()),
        [example],
        list(static),
        device_index=0,
        is_backward=False,
        is_inference=True,
        stack_traces=[None] * outputs,
    )
    return lambda argument: compiled([argument])


def manager():
    return cudagraph_trees.get_container(0).tree_manager


def storage_of(tensor):
    return tensor.untyped_storage()._cdata


@EITHER
def test_a_checkpoint_brings_blocks_back_at_their_addresses(allocator):
    use(allocator)
    stream = torch.cuda.Stream()
    with capture(stream) as first:
        outputs = [full(size, 5).clone() for size in (100, 3 * MiB, 30 * MiB)]
    pool, addresses = first.pool(), [each.data_ptr() for each in outputs]
    state = torch._C._cuda_getCheckpointState(0, pool)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set(addresses))
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set(addresses[1:]))
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, {*addresses, 0})

    del outputs
    with capture(stream, pool=pool) as _second:
        stale = full(50 * MiB, 6)
    revived = torch._C._construct_storage_from_data_pointer(addresses[2], stale.device, 30 * MiB)
    torch._C._cuda_setCheckpointPoolState(0, state, [storage_of(stale)], [revived._cdata])
    assert sorted(get_block_addrs(pool)) == sorted(addresses)
    assert torch._C._has_Standard_Deleter(revived._cdata)
    assert not torch._C._has_Standard_Deleter(storage_of(stale))

    with capture(stream, pool=pool) as third:
        full(30 * MiB, 7)
    first.replay()
    third.replay()
    assert revived[0] == 5
    del revived, stale
    for address in addresses[:2]:
        torch.cuda.caching_allocator_delete(address)
    assert get_block_addrs(pool) == []
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(addresses[0])


def test_a_pool_that_is_gone_has_no_checkpoint():
    install()
    with capture(torch.cuda.Stream()) as graph:
        empty(1)
    pool = graph.pool()
    state = torch._C._cuda_getCheckpointState(0, pool)
    graph.reset()
    with pytest.raises(RuntimeError, match="no memory pool"):
        torch._C._cuda_setCheckpointPoolState(0, state, [], [])


@pytest.mark.parametrize("spec", SPECS)
def test_a_tree_branches_without_overwriting_live_outputs(spec):
    begin(spec)
    example = full(SIZE, 0)
    root = graphed(lambda x: (x.clone().clone(), x.clone()), example, 2)
    left = graphed(lambda x: (x.clone().fill_(200).clone(),), example)
    right = graphed(lambda x: (full(2 * SIZE, 201)[:SIZE].clone(), x.clone()), example, 2)
    for step in range(1, 13):
        torch.compiler.cudagraph_mark_step_begin()
        kept, dropped = root(full(SIZE, step))
        if step % 4 == 0:
            dropped = None
        results = left(kept) if step < 5 or step % 2 else right(kept)
        assert list(map(item, results)) in ([200], [201, step])
        assert (item(kept), dropped is None or item(dropped) == step) == (step, True)
        del kept, dropped, results
    assert manager().debug_checkpointing_counter > 0
    assert manager().path_state == cudagraph_trees.ExecutionState.EXECUTION

    del root, left, right
    cudagraph_trees.reset_cudagraph_trees()
    torch.cuda.empty_cache()
    assert {each["segment_pool_id"] for each in torch.cuda.memory_snapshot()} == {(0, 0)}


def test_a_recording_reuses_the_memory_of_its_warm_up():
    begin("pool")
    example = full(10 * MiB, 1)
    model = graphed(lambda x: (x.clone().clone(),), example, static=[0])
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert item(model(example)[0]) == 1
    torch.cuda.empty_cache()
    assert gpu.physical_bytes() <= 3 * 10 * MiB + 2 * MiB


def test_a_compiled_function_is_recorded_and_replayed():
    begin("pool")
    model = torch.compile(lambda x: x.clone(), backend="cudagraphs")
    launches = functools.partial(gpu.cuda.stand_in_calls_to, b"cuGraphLaunch")
    with torch.no_grad():
        assert [item(model(full(MiB, value))) for value in range(6)] == [*range(6)]
    assert launches() >= 4


def test_idle_tensors_make_way_for_a_tree_whose_memory_stays():
    begin(f"offload(pool(limit={LIMIT}), pinned)")
    weight = full(SIZE, 3)
    model = graphed(lambda x: (x.clone().clone(),), weight, static=[0])
    for step in range(5):
        idle = [full(SIZE, 10 + each) for each in range(2 * LIMIT // SIZE)]
        torch.compiler.cudagraph_mark_step_begin()
        weight.fill_(step)
        (result,) = model(weight)
        assert [item(each) for each in idle] == [*range(10, 10 + len(idle))]
        assert (item(result), is_near(result)) == (step, True)
        del result
    assert manager().path_state == cudagraph_trees.ExecutionState.EXECUTION
    assert pool_stat("moved_out_bytes") > 0
    assert gpu.cuda.stand_in_peak_physical_bytes(0) <= LIMIT
