"""What would throw under a plugged-in allocator, through PyTorch's own Python functions."""

import json
import pickle
import sys

import cuda_torch
import gpu_driver as gpu
import pytest
import torch
from cuda_torch import Tensor
from gpu_driver import MiB
from tenure.adapters import _startup
from tenure.adapters.torch_cuda import install


@pytest.mark.parametrize("interface", [torch.cuda, torch.accelerator])
def test_statistics_come_from_tenure(interface):
    install()
    small, large = Tensor(1000), Tensor(6 * MiB)
    del large
    figures = interface.memory_stats(0)
    assert figures["requested_bytes.all.current"] == small.size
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
    _tensor = Tensor(3 * MiB)
    assert "Allocated memory | 3072 KiB | 3072 KiB" in " ".join(torch.cuda.memory_summary().split())


def test_the_profiler_sees_allocations(tmp_path):
    install()
    torch.version.cuda = None  # or it would look for CUPTI
    with torch.profiler.profile(profile_memory=True) as profile:
        Tensor(4096)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    found = [event["args"] for event in events if event["name"] == "[memory]"]
    assert [(each["Device Type"], each["Bytes"]) for each in found] == [(1, 4096), (1, -4096)]
    assert found[0]["Total Reserved"] == 2 * MiB


def test_history_is_off_with_one_warning(capfd, tmp_path):
    install()
    torch.cuda.memory._record_memory_history(max_entries=100)
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    torch.cuda.memory._record_memory_history(enabled=None)
    assert pickle.loads((tmp_path / "snapshot").read_bytes())["segments"] == []
    assert torch.cuda.memory_snapshot() == []
    (line,) = capfd.readouterr().err.splitlines()
    assert "tenure run --record" in line


@pytest.mark.parametrize("early", [True, False])
def test_cudnn_benchmark_is_off_with_one_warning_once_cuda_starts(early, capfd):
    install()
    torch.backends.cudnn.benchmark = early
    assert (torch.backends.cudnn.benchmark, capfd.readouterr().err) == (early, "")
    Tensor(1)
    assert not torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    with torch.backends.cudnn.flags(benchmark=True):
        assert not torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.benchmark
    (line,) = capfd.readouterr().err.splitlines()
    assert "cudnn.benchmark is off" in line


def test_graph_trees_are_off_with_one_warning(capfd):
    assert "torch._inductor.cudagraph_trees" not in sys.modules
    install()
    from torch._inductor import compile_fx, cudagraph_trees, utils

    torch.cuda.is_available = lambda: False  # or it would save the state of the generators

    def model(inputs):
        size, tensor = inputs
        assert tensor.data_ptr() % 16 == 0
        return [tensor.add_(size) * 2]

    options = {"device_index": 0, "stack_traces": [], "is_backward": False, "is_inference": True}
    for as_in_2_4 in (False, True):
        if as_in_2_4:
            compile_fx.clone_preserve_strides = vars(utils).pop("clone_preserve_strides")
        compiled = compile_fx.cudagraphify(model, mutated_input_idxs=(1,), **options)
        misaligned = torch.ones(3)[1:]
        assert compiled([2, misaligned])[0].tolist() == [6, 6]
        assert misaligned.tolist() == [3, 3]
    cudagraph_trees.get_manager(0, create_if_none_exists=False).set_to_running_backward()
    (line,) = capfd.readouterr().err.splitlines()
    assert "without CUDA graph trees" in line


def test_a_programs_own_allocator_wins(capfd):
    _startup._install("torch")  # as `tenure run` does
    assert "set_release_pool" in cuda_torch.current_allocator().hooks
    own = cuda_torch.Allocator(0, 0)
    torch.cuda.change_current_allocator(torch.cuda.memory._CUDAAllocator(own))
    assert cuda_torch.current_allocator() is own
    torch.cuda.init()
    with pytest.raises(RuntimeError, match="does not yet support"):
        torch.cuda.memory_stats()
    assert "the program has its own CUDA allocator" in capfd.readouterr().err
