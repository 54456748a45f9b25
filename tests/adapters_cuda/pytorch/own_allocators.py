"""Allocators for a `MemPool`, as vLLM and NCCL have."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch
from gpu_driver import cuda

_in_use = []  # PyTorch may call them until the process ends


class DriverAllocator:
    """Takes its segments from cuMemAlloc, and notes them."""

    def __init__(self):
        self.segments = {}
        self.freed = []
        self._callbacks = (
            ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(self._allocate),
            ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(self._free),
        )
        addresses = [ctypes.cast(each, c_void_p).value for each in self._callbacks]
        self._native = torch._C._cuda_customAllocator(*addresses)
        _in_use.append(self)

    def pool(self, **options):
        torch.cuda.synchronize()  # which makes the context current
        return torch.cuda.MemPool(self._native, **options)

    def obtain(self, size):
        address = c_uint64()
        cuda.cuMemAlloc_v2(byref(address), c_size_t(size))
        return address.value

    def give_back(self, address):
        cuda.cuMemFree_v2(c_uint64(address))

    def _allocate(self, size, _device, _stream):
        if address := self.obtain(size):
            self.segments[address] = size
        return address

    def _free(self, address, _size, _device, _stream):
        self.freed.append(self.segments.pop(address))
        self.give_back(address)


class _Location(ctypes.Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class _Properties(ctypes.Structure):
    _fields_ = (("type", c_int), ("handle", c_int), ("at", _Location), ("rest", c_uint64 * 2))


class _Access(ctypes.Structure):
    _fields_ = (("at", _Location), ("flags", c_int))


class SleepingAllocator(DriverAllocator):
    """Can take the memory from behind its segments, and give them new memory later."""

    def obtain(self, size):
        address, zero = c_uint64(), c_uint64(0)
        assert cuda.cuMemAddressReserve(byref(address), c_size_t(size), zero, zero, zero) == 0
        self._map(address.value, size)
        return address.value

    def give_back(self, address):
        assert cuda.cuMemUnmap(c_uint64(address), c_size_t(self.freed[-1])) == 0

    def sleep(self):
        torch.cuda.synchronize()
        for address, size in self.segments.items():
            assert cuda.cuMemUnmap(c_uint64(address), c_size_t(size)) == 0

    def wake(self):
        for address, size in self.segments.items():
            self._map(address, size)

    def _map(self, address, size):
        handle, zero, gpu = c_uint64(), c_uint64(0), _Location(1, 0)
        address, size = c_uint64(address), c_size_t(size)
        assert cuda.cuMemCreate(byref(handle), size, byref(_Properties(1, 0, gpu)), zero) == 0
        assert cuda.cuMemMap(address, size, zero, handle, zero) == 0
        assert cuda.cuMemRelease(handle) == 0
        assert cuda.cuMemSetAccess(address, size, byref(_Access(gpu, 3)), c_size_t(1)) == 0
