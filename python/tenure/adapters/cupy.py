"""CuPy's arrays, in the order of its current stream. See docs/cupy-rmm-numba.md."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from . import _cuda, _specs
from ._library import library

__all__ = ["install"]

_PER_THREAD_STREAM = 2  # the same handle is another stream on another thread

_installed = False
_graph_numbers = itertools.count(1)
_older_graphs: list[tuple[object, object]] = []  # graphs of an older CuPy, with their memory


def wanted() -> bool:
    import cupy

    return not cupy.cuda.runtime.is_hip and _cuda.has_driver()


def install(spec: str | None = None) -> None:
    """It does not start CUDA, and does nothing on a machine with no driver. Raises AdapterError.

    Arrays that exist already keep their memory.
    """
    global _installed
    import cupy

    _specs.require_applies(spec, "cuda", "CuPy")
    if not wanted():
        return
    _cuda.add_framework("CuPy", spec)
    if not _installed:
        _installed = True
        cupy._default_memory_pool = type("MemoryPool", (_Pool, cupy.cuda.MemoryPool), {})(cupy.cuda)
        _watch_captures(cupy.cuda)
    cupy.cuda.set_allocator(cupy._default_memory_pool.malloc)


class _Block:
    """Frees its memory when CuPy lets go of it, which may be after this module is gone."""

    __slots__ = ("device", "pointer", "pool")

    def __init__(self, pool: _Pool, device: int, pointer: int) -> None:
        self.pool, self.device, self.pointer = pool, device, pointer

    def __del__(self) -> None:
        stream = self.pool._streams.pop(self.pointer)
        self.pool._free(self.device, self.pointer, stream.ptr)


class _Pool:
    """Takes the place of CuPy's default memory pool. Its figures are those of the whole device."""

    def __init__(self, cuda: Any) -> None:
        super().__init__()
        self._cuda = cuda
        self._allocate = library().tenure_adapters_cuda_allocate
        self._free = library().tenure_adapters_cuda_free
        self._limits: dict[int, int] = {}
        # Each block's stream, by pointer. If the block itself held it, the garbage collector could
        # destroy the stream first.
        self._streams: dict[int, Any] = {}

    def malloc(self, size: int) -> Any:
        cuda = self._cuda
        device = cuda.runtime.getDevice()
        if size == 0:
            return cuda.MemoryPointer(cuda.UnownedMemory(0, 0, None, device), 0)
        if device not in self._limits:
            self._limit_from_environment(device)
        stream = cuda.get_current_stream()
        external = (
            not isinstance(stream, cuda.Stream)
            or stream.ptr == _PER_THREAD_STREAM
            or getattr(stream, "_foreign_stream_ref", None) is not None
        )
        request = (device, size, stream.ptr, _cuda.EXTERNAL if external else _cuda.UNTIL_FREE)
        pointer = self._allocate(*request)
        if pointer < 0:
            pointer = self._retry(-pointer, request)
        self._streams[pointer] = stream
        block = _Block(self, device, pointer)
        return cuda.MemoryPointer(cuda.UnownedMemory(pointer, size, block, device), 0)

    def _retry(self, status: int, request: tuple[int, int, int, int]) -> int:
        """As CuPy's own pool does, it collects garbage before it gives up."""
        if not isinstance(error := _cuda.error_for(status), MemoryError):
            raise error
        gc.collect()
        _release_dropped_graphs()
        if (pointer := int(self._allocate(*request))) > 0:
            return pointer
        if not isinstance(error := _cuda.error_for(-pointer), MemoryError):
            raise error
        full = self._cuda.memory.OutOfMemoryError(request[1], self.total_bytes(), self.get_limit())
        if isinstance(message := full.args[0], str):  # the reason says what can be done
            full.args = (f"{message} {error}",)
        raise full from error

    def _limit_from_environment(self, device: int) -> None:
        text = os.environ.get("CUPY_GPU_MEMORY_LIMIT", "")
        if text.endswith("%"):
            self.set_limit(fraction=float(text[:-1]) / 100)
        elif text:
            self.set_limit(int(text))
        self._limits.setdefault(device, 0)

    def _stat(self, name: str) -> int:
        allocator = _cuda.allocator_of(self._cuda.runtime.getDevice())
        return allocator.stat(name) if allocator else 0

    def used_bytes(self) -> int:
        deferred = library().tenure_adapters_cuda_deferred_bytes(self._cuda.runtime.getDevice())
        return self._stat("live_bytes") - int(deferred)

    def total_bytes(self) -> int:
        return self._stat("reserved_bytes") + max(self._stat("far_bytes"), 0)  # -1 without any

    def free_bytes(self) -> int:
        return self.total_bytes() - self.used_bytes()

    def free_all_blocks(self, stream: object = None) -> None:
        _release_dropped_graphs()
        _trim(self._cuda.runtime.getDevice())

    def free_all_free(self) -> None:
        warnings.warn("use free_all_blocks instead", DeprecationWarning, stacklevel=2)
        self.free_all_blocks()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        if size is not None and fraction is not None:
            raise ValueError("size and fraction cannot be specified at one time")
        if fraction is not None:
            if not 0 <= fraction <= 1:
                raise ValueError(f"memory limit fraction out of range: {fraction}")
            size = fraction * self._cuda.runtime.memGetInfo()[1]
        limit, device = int(size or 0), self._cuda.runtime.getDevice()
        if limit < 0:
            raise ValueError(f"memory limit size out of range: {size}")
        _cuda.check(library().tenure_adapters_cuda_set_limit(device, limit or _cuda.UNLIMITED))
        self._limits[device] = limit

    def get_limit(self) -> int:
        device = self._cuda.runtime.getDevice()
        if device not in self._limits:
            self._limit_from_environment(device)
        return self._limits[device]


class _GraphMemory:
    """Keeps what a capture allocated for as long as this object lives."""

    def __init__(self, device: int, stream: int) -> None:
        self._release = library().tenure_adapters_cuda_release_graph
        self.key = (device, next(_graph_numbers))
        _cuda.check(library().tenure_adapters_cuda_begin_graph(*self.key, stream))

    def __del__(self) -> None:
        self._release(*self.key)


def _release_dropped_graphs() -> None:
    """Under an older CuPy, only its reference count tells that the program has dropped a graph."""
    unused = (object(), None)
    for entry in list(_older_graphs):
        if sys.getrefcount(entry[0]) <= sys.getrefcount(unused[0]):
            with contextlib.suppress(ValueError):  # another thread was first
                _older_graphs.remove(entry)


def _trim(device: int) -> None:
    _cuda.check(library().tenure_adapters_cuda_trim(device))


def _make_room_for_capture(device: int) -> None:
    """A capture can neither take what streams have freed, nor wait for the device to get it."""
    if allocator := _cuda.allocator_of(device):
        reserved = allocator.stat("reserved_bytes")
        if reserved - allocator.stat("live_bytes") > allocator.stat("limit_bytes") - reserved:
            _trim(device)


def _watch_captures(cuda: Any) -> None:
    streams = cuda.stream._BaseStream
    begin: Callable[..., None] = streams.begin_capture
    end: Callable[..., Any] = streams.end_capture

    @functools.wraps(begin)
    def begin_capture(stream: Any, *arguments: object, **options: object) -> None:
        if stream.ptr in (0, 1) or stream.is_capturing():  # CuPy refuses these
            return begin(stream, *arguments, **options)
        device = stream.device_id if stream.device_id >= 0 else cuda.runtime.getDevice()
        _release_dropped_graphs()
        _make_room_for_capture(device)
        memory = _GraphMemory(device, stream.ptr)
        try:
            begin(stream, *arguments, **options)
        except BaseException:
            del memory  # or the traceback would keep the capture open
            raise
        stream._tenure_memory = memory
        return None

    @functools.wraps(end)
    def end_capture(stream: Any) -> Any:
        try:
            graph = end(stream)
        except BaseException:
            vars(stream).pop("_tenure_memory", None)
            raise
        if memory := vars(stream).pop("_tenure_memory", None):
            _cuda.check(library().tenure_adapters_cuda_end_graph(*memory.key))
            # A graph takes no attribute and no weak reference, but newer ones have a list to keep.
            if isinstance(kept := getattr(graph, "host_funcargs", None), list):
                kept.append(memory)
            else:
                _older_graphs.append((graph, memory))
        return graph

    streams.begin_capture, streams.end_capture = begin_capture, end_capture
