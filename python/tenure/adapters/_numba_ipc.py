"""Numba's IPC handles for memory from CUDA's virtual memory management, which has no legacy handle.

The receiver needs this package, but not the plug-in. The native side is sharing_api.cpp.
"""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_size_t, c_ssize_t, c_void_p
from typing import Any

from numba.cuda.cudadrv import driver, drvapi

from . import _cuda
from ._library import library

_MAX_HANDLE_BYTES = 256


def device_pointer(address: int) -> Any:
    """Numba calls the driver through either cuda-bindings or ctypes."""
    if getattr(driver, "USE_NV_BINDING", True):
        return driver.binding.CUdeviceptr(address)
    return drvapi.cu_device_ptr(address)


def share(device: Any, memory: Any) -> SharedHandle | None:
    """None for a plain allocation, which Numba can share by itself."""
    text, length = ctypes.create_string_buffer(_MAX_HANDLE_BYTES), c_size_t(_MAX_HANDLE_BYTES)
    offset = c_ssize_t()
    block = (int(device.id), driver.device_pointer(memory), memory.size)
    _cuda.check(library().tenure_adapters_share_block(*block, text, byref(length), byref(offset)))
    if not (handle := text.raw[: length.value]):
        return None
    return SharedHandle(memory, handle, memory.size, device.get_device_identity(), offset.value)


class SharedHandle(driver.IpcHandle):  # type: ignore[misc]
    """As with Numba's own, what it opens stays mapped until `close`."""

    _owner: c_void_p | None = None

    def open_direct(self, context: Any) -> Any:
        return self._map(context, context.device)

    def open_staged(self, context: Any) -> Any:
        """Gives a copy, which goes through the host, so the two devices need not be peers."""
        staging = bytearray(self.size)
        shared = self._map(context, driver.Device.from_identity(self.source_info))
        try:
            driver.device_to_host(staging, shared, self.size)
        finally:
            self.close()
        copy = context.memalloc(self.size)
        driver.host_to_device(copy, staging, self.size)
        self._owner = c_void_p()  # it counts as open, with nothing to unmap
        return copy

    def close(self) -> None:
        if self._owner is None:
            raise ValueError("IpcHandle not opened")
        owner, self._owner = self._owner, None
        library().tenure_adapters_close_shared_block(owner)

    def __reduce__(self) -> tuple[object, ...]:
        return SharedHandle, (None, self.handle, self.size, self.source_info, self.offset)

    def _map(self, context: Any, device: Any) -> Any:
        if self.base is not None:
            raise ValueError("opening IpcHandle from original process")
        if self._owner is not None:
            raise ValueError("IpcHandle is already opened")
        base, owner = c_size_t(), c_void_p()
        request = (int(device.id), self.handle, len(self.handle))
        _cuda.check(
            library().tenure_adapters_open_shared_block(*request, byref(base), byref(owner))
        )
        self._owner = owner
        pointer = device_pointer(base.value + self.offset)
        return driver.MemoryPointer(weakref.proxy(context), pointer, self.size)
