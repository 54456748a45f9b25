"""RMM's resource for each device, and so cuDF's and cuML's memory. See docs/cupy-rmm-numba.md."""

from __future__ import annotations

import glob
from typing import Any

from . import _cuda, _specs
from ._errors import AdapterError
from ._library import library

__all__ = ["install"]

_resources: dict[int, object] = {}  # RMM's C++ side keeps no reference to their callbacks


def wanted() -> bool:
    return _cuda.has_driver()


def install(spec: str | None = None) -> None:
    """It does not start CUDA, and does nothing on a machine with no driver. Raises AdapterError.

    Buffers that exist already keep their memory.
    """
    import rmm

    _specs.require_applies(spec, "cuda", "RMM")
    if not wanted():
        return
    if not hasattr(getattr(getattr(rmm.pylibrmm, "stream", None), "Stream", 0), "__cuda_stream__"):
        raise AdapterError(f"RMM {rmm.__version__} does not tell a Python resource its stream")
    _cuda.add_framework("RMM", spec)
    for device in range(_max_devices()):
        if device not in _resources:
            _resources[device] = _resource(rmm, device)
        rmm.mr.set_per_device_resource(device, _resources[device])


def _max_devices() -> int:
    """Asking the driver would initialise it. Under WSL there are no such files."""
    return len(glob.glob("/dev/nvidia[0-9]*")) or 16


def _resource(rmm: Any, device: int) -> object:
    native_allocate = library().tenure_adapters_cuda_allocate
    native_free = library().tenure_adapters_cuda_free

    # RMM turns a MemoryError into rmm::out_of_memory, and promises a live stream at the free.
    def allocate(size: int, stream: Any) -> int:
        handle = stream.__cuda_stream__()[1]
        pointer: int = native_allocate(device, size, handle, _cuda.STREAM_ORDERED)
        if pointer < 0:
            raise _cuda.error_for(-pointer)
        return pointer

    def deallocate(pointer: int, _size: int, stream: Any) -> None:
        native_free(device, pointer, stream.__cuda_stream__()[1])

    return rmm.mr.CallbackMemoryResource(allocate, deallocate)
