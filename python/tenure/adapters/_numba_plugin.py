"""The plug-in that numba.py installs. Numba makes one for each device.

Numba names no stream, and counts on cuMemFree to wait for the device. So a freed block is held back
until the host has waited for the device, which it does once for a batch of frees. Numba's own queue
of pending frees says when, so its settings and `defer_cleanup` hold as they are.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

from numba.cuda.cudadrv import driver

from . import _cuda, _numba_ipc
from ._allocator import Allocator
from ._library import library

_CUDA_ERROR_OUT_OF_MEMORY = 2

# Smaller blocks enter Numba's queue together, since a wait would cost more than they hold.
_MIN_BATCH_BYTES = 2 << 20


def _flush_deferred(device: int) -> None:
    _cuda.check(library().tenure_adapters_cuda_flush_deferred(device))


@functools.cache
def keep_contexts() -> None:
    """Where a pool is open, `cuda.close()` now frees what Numba has, and leaves the context.

    A reset by the driver would destroy the pool's streams and events too.
    """
    reset_by_driver = driver.Device.reset

    @functools.wraps(reset_by_driver)
    def reset(device: Any) -> None:
        if not _cuda.allocator_of(int(device.id)):
            reset_by_driver(device)
        elif device.primary_context:
            device.primary_context.reset()

    driver.Device.reset = reset


class Plugin(driver.GetIpcHandleMixin, driver.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Pinned, mapped and managed memory stay Numba's own."""

    interface_version = 1
    _driver_memory_info = driver.NumbaCUDAMemoryManager.get_memory_info
    _unqueued_bytes = 0

    @functools.cached_property
    def _device(self) -> int:
        """Numba also makes plug-ins that have no device, as when it reads their version."""
        return int(self.context.device.id)

    def initialize(self) -> None:
        """Numba calls it whenever it enters the context."""
        if not self.deallocations.memory_capacity:
            self.deallocations.memory_capacity = self._driver_memory_info().total

    @functools.cached_property
    def _allocator(self) -> Allocator:
        """Opens the pool. From then on, Numba's queue holds a share of the pool's limit at most."""
        allocator = _cuda.open_device(self._device)
        if 0 <= (limit := allocator.stat("limit_bytes")) < self.deallocations.memory_capacity:
            self.deallocations.memory_capacity = limit
        return allocator

    def memalloc(self, size: int) -> Any:
        address = self._attempt_allocation(lambda: self._allocate(size))
        memory = driver.AutoFreePointer(
            weakref.proxy(self.context),
            _numba_ipc.device_pointer(address),
            size,
            finalizer=functools.partial(self._free, address, size),
        )
        self.allocations[address] = memory
        return memory.own()

    def _allocate(self, size: int) -> int:
        if not 0 < size <= _cuda.UNLIMITED:
            raise ValueError(f"cannot allocate {size} bytes")
        # An offloader does not run out, so it would overflow before it took the frees.
        stat = self._allocator.stat
        if self._allocator.offloads and stat("live_bytes") + size > stat("limit_bytes"):
            _flush_deferred(self._device)
        address: int = library().tenure_adapters_cuda_allocate(
            self._device, size, 0, _cuda.UNORDERED
        )
        if address > 0:
            return address
        if isinstance(error := _cuda.error_for(-address), MemoryError):
            raise driver.CudaAPIError(
                _CUDA_ERROR_OUT_OF_MEMORY, f"CUDA_ERROR_OUT_OF_MEMORY. {error}"
            )
        raise error

    def _free(self, address: int, size: int) -> None:
        self.allocations.pop(address, None)
        library().tenure_adapters_cuda_free(self._device, address, 0)
        self._unqueued_bytes += size
        if self._unqueued_bytes >= _MIN_BATCH_BYTES:
            size, self._unqueued_bytes = self._unqueued_bytes, 0
            self.deallocations.add_item(_flush_deferred, self._device, size)

    def get_memory_info(self) -> Any:
        """What the pool has free counts as free, and its limit is the total."""
        free, total = self._driver_memory_info()
        stat = self._allocator.stat
        used = stat("live_bytes") - library().tenure_adapters_cuda_deferred_bytes(self._device)
        free += max(stat("reserved_bytes") - used, 0)
        if 0 <= (limit := stat("limit_bytes")) < total:
            free, total = min(free, max(limit - used, 0)), limit
        return driver.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> Any:
        return _numba_ipc.share(self.context.device, memory) or super().get_ipc_handle(memory)

    def reset(self) -> None:
        super().reset()
        _cuda.check(library().tenure_adapters_cuda_trim(self._device))
