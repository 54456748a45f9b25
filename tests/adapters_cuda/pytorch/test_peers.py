"""Copies between GPUs that cannot all be peers."""

import os
import subprocess
import sys

import gpu_driver as gpu
import pytest
import torch
from cuda_tensors import full, item
from gpu_driver import MiB, cuda
from tenure.adapters import _cuda, torch_cuda
from tenure.adapters._library import library


def separate(one, other):
    cuda.stand_in_set_peer_capable(one, other, False)
    cuda.stand_in_set_peer_capable(other, one, False)


def is_mapped(address):
    return cuda.stand_in_handle_types(gpu.c_uint64(address)) != -1


def run_with_devices(count, function):
    folder = os.path.dirname(__file__)
    result = subprocess.run(
        [sys.executable, "-Bc", f"import test_peers; test_peers.{function.__name__}()"],
        env={**os.environ, "STAND_IN_DEVICES": str(count), "PYTHONPATH": f"{folder}:{folder}/.."},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_mapped_memory_is_copied_between_devices_that_are_not_peers(capfd):
    separate(0, 1)
    torch_cuda.install()
    there = full(45 * MiB, 5).to("cuda:1")
    back = there.to("cuda:0")
    assert (item(there), back[-1].item()) == (5, 5)
    assert is_mapped(there.data_ptr())
    assert is_mapped(back.data_ptr())
    assert capfd.readouterr().err == ""


def copy_around_twelve_devices():
    separate(3, 4)
    torch_cuda.install()
    for size in (3 * MiB, 45 * MiB):  # the second needs pages that are mapped after the grants
        tensor = full(size, 5)
        for device in [*range(1, 12), 0]:
            tensor = tensor.to(f"cuda:{device}")
            assert is_mapped(tensor.data_ptr())
        assert tensor[-1].item() == 5
    torch.cuda.synchronize()
    gpu.set_device(11)  # as another library's kernel would, once PyTorch has enabled access
    gpu.fill(tensor.data_ptr(), len(tensor), 6)
    gpu.call("cuCtxSynchronize")
    assert item(tensor) == 6


def test_more_devices_than_can_be_peers_at_once_are_granted_access_on_request():
    run_with_devices(12, copy_around_twelve_devices)


def allocate_as_cupy():
    _cuda.add_framework("CuPy", None)
    allocate = library().tenure_adapters_cuda_allocate
    return [allocate(device, MiB, None, _cuda.UNTIL_FREE) for device in (0, 1)]


@pytest.mark.parametrize("with_pytorch", [False, True])
def test_a_framework_that_copies_by_itself_gets_plain_allocations(with_pytorch, capfd):
    separate(0, 1)
    if with_pytorch:
        torch_cuda.install()
    source, target = allocate_as_cupy()
    gpu.fill(source, MiB, 5)
    gpu.copy(target, source, MiB)
    assert gpu.first_byte(target) == 5
    assert capfd.readouterr().err.count("cannot stitch") == 1


def test_such_a_framework_is_warned_if_it_comes_too_late(capfd):
    separate(0, 1)
    torch_cuda.install()
    _tensor = full(MiB, 1)
    assert is_mapped(allocate_as_cupy()[0])
    assert capfd.readouterr().err.count("CuPy may fail to copy between them") == 1
