"""What the checks share. Most use only copies, so that they also run over the stand-in driver."""

import importlib
import os

import torch
from driver import stand_in

MiB = 2**20


class Skip(Exception):
    pass


def install():
    """Where `tenure run` was not built, each process installs the adapter with this spec."""
    if spec := os.environ.get("TENURE_CHECKS_SPEC"):
        importlib.import_module("tenure.adapters.torch_cuda").install(spec)


def need_kernels():
    if stand_in():
        raise Skip("the stand-in runs no kernels")


def need_own_runtime(library):
    if stand_in():
        raise Skip(f"{library} has NVIDIA's runtime inside, which does not run over the stand-in")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Skip(f"{error.name} is not installed") from None


def filled(value, size=8 * MiB, device="cuda"):
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def under_tenure():
    return torch.cuda.get_allocator_backend() == "tenure"


def pool_statistics():
    """Those of Tenure's pool on the current device, or none under PyTorch's own allocator."""
    if not under_tenure():
        return {}
    statistics = importlib.import_module("tenure.adapters").statistics()
    return statistics[f"cuda:{torch.cuda.current_device()}"]


def is_offloading():
    return "moved_out_bytes" in pool_statistics()


def crowd():
    """Overwrites the device's free blocks. Under offloading, all that may move out does so."""
    source = filled(0xEE, 16 * MiB)
    before, offloading = pool_statistics(), is_offloading()
    room = before["limit_bytes"] if offloading else torch.cuda.memory_reserved()
    tensors = [source.clone() for _ in range(room // source.numel() + 1)]
    tensors += [source[: 512 << shift].clone() for shift in range(15) for _ in range(4)]
    assert not offloading or pool_statistics()["moved_out_bytes"] > before["moved_out_bytes"]
    assert all(holds(tensor[-512:], 0xEE) for tensor in tensors)
