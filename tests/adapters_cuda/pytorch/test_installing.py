"""When the adapter takes PyTorch's CUDA memory over, and when it leaves it."""

import os

import pytest
import tenure.adapters
import torch
from cuda_tensors import empty, full, item, plug_in
from gpu_driver import cuda
from tenure.adapters import AdapterError, _startup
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
