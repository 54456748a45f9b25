"""Tensors of bytes. The stand-in really fills and copies them, and its other kernels do nothing."""

import contextlib
import ctypes
import json
import subprocess
from ctypes import c_int, c_size_t, c_void_p

import pytest
import torch
from gpu_driver import BUILD, cuda
from tenure.adapters import torch_cuda

# For a test that is known to be right, since PyTorch's own allocator passes it.
EITHER = pytest.mark.parametrize("allocator", ["native", "tenure"])

_callbacks = []  # which PyTorch may call until the process ends


def use(allocator):
    if allocator == "tenure":
        torch_cuda.install()
    assert torch.cuda.get_allocator_backend() == allocator


def replay(path):
    return json.loads(subprocess.check_output([BUILD / "bin/tenure", "replay", path, "--json"]))


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def full(size, value):
    return empty(size).fill_(value)


def item(tensor):
    """Its first byte. The host waits for the current stream."""
    return tensor[0].item()


def copy_end(target, source):
    """Fills a short tensor from the end of a long one."""
    return target.copy_(source[-len(target) :])


def allocator_calls():
    """The count of driver calls, less the one that PyTorch makes around every operator."""
    return cuda.stand_in_calls() - cuda.stand_in_calls_to(b"cuDevicePrimaryCtxGetState")


@contextlib.contextmanager
def capture(stream, **options):
    """As `torch.cuda.graph`, but without first synchronising and emptying the cache."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin(**options)
        try:
            yield graph
        finally:
            graph.capture_end()


def plug_in(allocate, free):
    """As `change_current_allocator` with a `CUDAPluggableAllocator`, but of Python functions."""
    _callbacks.append(ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(allocate))
    _callbacks.append(ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(free))
    addresses = [ctypes.cast(each, c_void_p).value for each in _callbacks[-2:]]
    native = torch._C._cuda_customAllocator(*addresses)
    torch.cuda.change_current_allocator(torch.cuda.memory._CUDAAllocator(native))
