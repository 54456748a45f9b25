"""The parts of CuPy and RMM that the adapters touch, as their sources have them.

The real ones link a CUDA runtime that needs a real driver. These use the stand-in.
"""

import sys
import threading
from types import SimpleNamespace

import gpu_driver as gpu


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert device_id >= 0 or ptr != 0
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class Graph:
    __slots__ = ("_launchable", "host_funcargs")

    def __init__(self, launchable):
        self._launchable, self.host_funcargs = launchable, []

    def launch(self):
        gpu.launch(self._launchable)


_thread = threading.local()


class _BaseStream:
    def __init__(self, ptr, device_id=-1):
        self.ptr, self.device_id = ptr, device_id

    def __enter__(self):
        _thread.stream = self
        return self

    def __exit__(self, *_):
        del _thread.stream

    def is_capturing(self):
        return gpu.is_capturing(self.ptr)

    def begin_capture(self, mode=None):
        if self.ptr in (0, 1):
            raise RuntimeError("cannot capture on the default (legacy) stream")
        gpu.begin_capture(self.ptr, relaxed=True)

    def end_capture(self):
        return Graph(gpu.end_capture(self.ptr))


class Stream(_BaseStream):
    def __init__(self, null=False, non_blocking=False, ptds=False):
        self._foreign_stream_ref = None
        if null or ptds:
            super().__init__(2 * ptds)
        else:
            super().__init__(gpu.new_stream(blocking=not non_blocking), gpu.get_device())

    def __del__(self):
        if self.ptr > 2:
            gpu.destroy_stream(self.ptr)


def import_cupy():
    cupy, null = SimpleNamespace(_default_memory_pool=None), Stream(null=True)
    cupy.get_default_memory_pool = lambda: cupy._default_memory_pool
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            is_hip=False, getDevice=gpu.get_device, memGetInfo=lambda: (0, 64 * gpu.MiB)
        ),
        stream=SimpleNamespace(_BaseStream=_BaseStream),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        Stream=Stream,
        ExternalStream=type("ExternalStream", (_BaseStream,), {}),
        get_current_stream=lambda: getattr(_thread, "stream", null),
        MemoryPool=type("MemoryPool", (), {}),
        MemoryPointer=MemoryPointer,
        UnownedMemory=UnownedMemory,
        set_allocator=lambda allocator: setattr(cupy.cuda, "alloc", allocator),
    )
    sys.modules["cupy"] = cupy
    return cupy


class RmmStream:
    def __init__(self, handle):
        self._handle = handle

    def __cuda_stream__(self):
        return 0, self._handle


class CallbackMemoryResource:
    def __init__(self, allocate_func, deallocate_func):
        self._allocate, self._deallocate = allocate_func, deallocate_func

    def allocate(self, nbytes, stream=0):
        return self._allocate(nbytes, RmmStream(stream))

    def deallocate(self, ptr, nbytes, stream=0):
        self._deallocate(ptr, nbytes, RmmStream(stream))


def import_rmm():
    resources = {}
    rmm = sys.modules["rmm"] = SimpleNamespace(
        __version__="26.10",
        pylibrmm=SimpleNamespace(stream=SimpleNamespace(Stream=RmmStream)),
        mr=SimpleNamespace(
            CallbackMemoryResource=CallbackMemoryResource,
            set_per_device_resource=resources.__setitem__,
            get_current_device_resource=lambda: resources[gpu.get_device()],
        ),
    )
    return rmm
