"""PyTorch's CUDA tensors, through its pluggable allocator. See docs/cuda-frameworks.md."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

from . import AdapterError, _cuda, _report, _torch_cuda_patches
from ._library import function, library
from ._torch import load_torch_shim, torch_version

__all__ = ["install"]

# An unset hook silently does nothing. `set_init_fn` needs none, as devices open at first use.
_HOOKS = {
    "set_record_stream_fn": "record_stream",
    "set_reset_fn": "empty_cache",
    "set_memory_fraction_fn": "set_fraction",
    "set_base_alloc_fn": "base",
    "set_begin_allocate_to_pool": "begin_pool",
    "set_end_allocate_to_pool_fn": "end_pool",
    "set_release_pool": "release_pool",
}

_installed: _torch_cuda_patches.Patches | None = None


def wanted() -> bool:
    import torch

    return torch.version.cuda is not None and _cuda.driver() is not None


def install(spec: str | None = None) -> None:
    """Call it before PyTorch first uses CUDA, which it does not start itself.

    It does nothing if this PyTorch has no CUDA, or the machine no driver. Raises AdapterError.
    """
    global _installed
    import torch

    _cuda.check_spec("PyTorch", spec)
    if not wanted():
        return
    if _installed is None or not _installed.active:
        allocator = _make_allocator(torch)
        restore = _remember_allocator()
        try:
            torch._C._cuda_changeCurrentAllocator(allocator)
        except RuntimeError:
            raise AdapterError(
                "PyTorch has started CUDA already, or has another plugged-in allocator"
            ) from None
        _installed = _torch_cuda_patches.Patches()
        _torch_cuda_patches.apply(torch, _installed)
        _yield_to_program(torch, _installed, restore)
    _cuda.serve("PyTorch", spec)


def _address(name: str) -> int | None:
    return ctypes.cast(library()[f"tenure_torch_cuda_{name}"], c_void_p).value


def _make_allocator(torch: Any) -> object:
    # These versions give some frees another block's size and stream.
    kind = "_noted" if (2, 5) <= torch_version() <= (2, 8) else ""
    allocator = torch._C._cuda_customAllocator(_address(f"allocate{kind}"), _address(f"free{kind}"))
    if not all(hasattr(allocator, setter) for setter in _HOOKS):
        raise AdapterError(f"PyTorch {torch.__version__} lacks the hooks for CUDA graphs")
    shim = load_torch_shim("torch_cuda").tenure_torch_cuda_shim
    shim.restype = c_void_p
    function("tenure_torch_cuda_attach", None, c_void_p)(shim())
    for setter, name in _HOOKS.items():
        getattr(allocator, setter)(_address(name))
    return allocator


def _remember_allocator() -> Callable[[], None] | None:
    """What makes the present allocator current again, for which PyTorch has no function."""
    try:
        c10 = ctypes.CDLL("libc10_cuda.so", os.RTLD_NOLOAD)
        current = c_void_p.in_dll(c10, "_ZN3c104cuda20CUDACachingAllocator9allocatorE")
    except (OSError, ValueError):
        return None
    earlier = current.value
    return lambda: setattr(current, "value", earlier)


def _yield_to_program(
    torch: Any, patches: _torch_cuda_patches.Patches, restore: Callable[[], None] | None
) -> None:
    """PyTorch allows one change of allocator, and a program that makes its own must still run."""
    change = torch._C._cuda_changeCurrentAllocator

    def change_allocator(allocator: object) -> None:
        if restore is not None and not torch.cuda.is_initialized():
            restore()
            patches.undo()
            _cuda.leave("PyTorch")
            _report.warn("the torch_cuda adapter is off: the program has its own CUDA allocator")
        change(allocator)

    patches.replace(torch._C, "_cuda_changeCurrentAllocator", change_allocator)
