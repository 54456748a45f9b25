"""When the adapter takes PyTorch's CUDA memory over, and when it leaves it."""

import os
import warnings

import pytest
import tenure.adapters
import torch
from cuda_tensors import empty, full, item, plug_in
from gpu_driver import cuda
from tenure.adapters import AdapterError, _limit, _startup
from tenure.adapters.torch_cuda import install


def test_installing_does_not_start_cuda():
    install()
    install()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == 0
    assert (cuda.stand_in_calls(), torch.cuda.is_initialized()) == (0, False)
    assert item(full(100, 7)) == 7
    assert list(tenure.adapters.statistics()) == ["cuda:0"]


def test_a_torch_without_cuda_is_left_alone():
    torch.version.cuda = None
    install()
    assert torch.cuda.get_allocator_backend() == "native"


def test_it_says_when_it_comes_too_late():
    torch.cuda.init()
    with pytest.raises(AdapterError, match="has started CUDA already"):
        install()
    assert torch.cuda.get_allocator_backend() == "native"


def test_bad_specs_are_named():
    with pytest.raises(AdapterError, match="needs cuda memory"):
        install("pool(host)")
    install("pool(limt=1g)")
    with pytest.raises(RuntimeError, match="limt"):
        empty(1)
    install("pool(limit=1g)")
    assert item(full(1, 3)) == 3
    with pytest.raises(AdapterError, match="memory comes from pool"):
        install("pool(limit=2g)")


@pytest.mark.parametrize("given", [None, "1"])
def test_nccl_registers_no_buffer_in_a_graph_unless_asked_to(given):
    os.environ.pop("NCCL_GRAPH_REGISTER", None)
    os.environ.update({"NCCL_GRAPH_REGISTER": given} if given else {})
    install()
    assert os.environ["NCCL_GRAPH_REGISTER"] == (given or "0")


def test_cudnn_benchmark_stays_on(capfd):
    install()
    torch.backends.cudnn.benchmark = True
    empty(1)
    assert (torch.backends.cudnn.benchmark, capfd.readouterr().err) == (True, "")


def test_a_programs_own_allocator_wins(capfd):
    _startup._install("torch")  # as `tenure run` does
    assert torch.cuda.get_allocator_backend() == "tenure"
    plug_in(lambda *_: 4096, lambda *_: None)
    assert empty(1).data_ptr() == 4096
    assert "cuda:0" not in tenure.adapters.statistics()
    assert "the program has its own CUDA allocator" in capfd.readouterr().err


@pytest.mark.parametrize("early", [False, True])
def test_settings_may_name_the_native_backend_and_a_fraction(early):
    settings = "backend:native,expandable_segments:True,per_process_memory_fraction:0.5"
    if early:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = settings
        install()
        torch._C._accelerator_setAllocatorSettings("per_process_memory_fraction:0.5")
    else:
        install()
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = settings
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (item(full(1, 3)), torch.cuda.get_allocator_backend()) == (3, "tenure")
    with pytest.raises(torch.OutOfMemoryError, match=r"limit is 40\.00 GiB"):
        empty(41 << 30)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("__version__", "2.7.1", "needs PyTorch 2.8 or later"),
        ("CXX", "/bin/false", "could not build the shim"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
    ],
)
def test_without_a_shim_it_warns_once_unless_there_is_a_limit(name, value, reason, capfd):
    (vars(torch) if name == "__version__" else os.environ)[name] = value
    install()
    install("pool(slack=0)")
    (warning,) = capfd.readouterr().err.splitlines()
    assert "torch keeps its own allocator" in warning
    assert reason in warning
    assert (item(full(1, 3)), torch.cuda.get_allocator_backend()) == (3, "native")
    for spec in ("pool(limit=1g)", "offload(pool, pinned)"):
        with pytest.raises(AdapterError, match=reason):
            install(spec)
    _limit.SIZE, _limit._for_gpus = "1g", True  # as under `tenure run --limit`
    with pytest.raises(AdapterError, match=f"^tenure run --limit needs [^:]*: [^:]*{reason}"):
        _startup._install("torch")


def test_nccl_registers_no_segment_whose_pages_may_change(capfd):
    os.environ["TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "1"
    install()
    assert "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK" not in os.environ
    assert "is ignored, as under expandable segments" in capfd.readouterr().err


def test_caching_can_be_turned_off_for_a_while():
    install()
    cached = full(100, 1)
    torch.cuda.memory.caching_allocator_enable(False)
    uncached = full(100, 2)
    torch.cuda.memory.caching_allocator_enable(True)
    assert (item(cached), item(uncached), torch.cuda.memory_allocated()) == (1, 2, 512)
    assert cuda.stand_in_calls_to(b"cuMemAlloc_v2") == 1


def test_a_programs_own_allocator_may_not_undo_a_limit():
    install("pool(limit=1g)")
    plug_in(lambda *_: 4096, lambda *_: None)
    with pytest.raises(Exception, match="the spec's limit cannot be kept"):
        empty(1)
