"""PyTorch's CUDA tensors, through a subclass of its allocator. See docs/cuda-frameworks.md."""

from __future__ import annotations

import ctypes
import os

from . import _children, _cuda, _limit, _nccl, _report, _specs, _torch_offload
from ._errors import AdapterError
from ._library import library
from ._torch import load_torch_shim, torch_version

__all__ = ["install"]

_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def wanted() -> bool:
    import torch

    return torch.version.cuda is not None and _cuda.has_driver()


def install(spec: str | None = None) -> None:
    """Call it before PyTorch first uses CUDA, which it does not start itself.

    It does nothing if this PyTorch has no CUDA, or the machine no driver. If the shim cannot be
    built for this PyTorch, it warns, unless there is a limit to keep. Raises AdapterError.
    """
    import torch

    _specs.require_applies(spec, "cuda", "PyTorch")
    if not wanted():
        return
    is_bounded = spec is not None and _bounds_memory(spec)
    if torch.cuda.get_allocator_backend() != "tenure":
        try:
            shim = _load_shim()
        except AdapterError as error:
            if _limit.covers("cuda") or is_bounded:
                raise
            _limit.give_up("torch_cuda", "torch", "cuda", error)
            return
        shim.tenure_torch_cuda_install.restype = ctypes.c_bool
        if not shim.tenure_torch_cuda_install():
            raise AdapterError(
                "PyTorch has started CUDA already, or has a plugged-in allocator; call install "
                "before anything that uses a GPU, such as set_device"
            )
        if any("backend" in os.environ.get(name, "") for name in _SETTINGS):
            shim.tenure_torch_cuda_parse_settings()
        _nccl.disable_tensor_registration()
        _children.pass_on("torch", install)
    torch.cuda._lazy_call(lambda: _yield_to_program(is_bounded))
    _cuda.add_framework("PyTorch", spec)
    if _cuda.may_offload():
        _torch_offload.install()


def _load_shim() -> ctypes.CDLL:
    import torch

    if torch_version() < (2, 8):
        raise AdapterError(f"Tenure needs PyTorch 2.8 or later on CUDA, not {torch.__version__}")
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        raise AdapterError("PYTORCH_NO_CUDA_MEMORY_CACHING asks for no allocator at all")
    return load_torch_shim("torch_cuda", with_cuda=True)


def _bounds_memory(spec: str) -> bool:
    bound = _specs.bind(spec, "cuda")
    return bound.startswith("offload(") or library().tenure_adapters_has_limit(os.fsencode(bound))


def _yield_to_program(is_bounded: bool) -> None:
    """Until CUDA starts, the program can still call `change_current_allocator`."""
    import torch

    if torch.cuda.get_allocator_backend() != "tenure":
        reason = "the program has its own CUDA allocator"
        if is_bounded:
            raise AdapterError(f"the spec's limit cannot be kept: {reason}")
        if _limit.covers("cuda"):
            _limit.give_up("torch_cuda", "torch", "cuda", reason)
        _cuda.remove_framework("PyTorch")
        _report.warn(f"the torch_cuda adapter is off: {reason}")
