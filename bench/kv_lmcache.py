"""LMCache as a subject of kv.py: its own host and disk back ends, gather and scatter."""

import asyncio
import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from kv_workload import LAYERS, TOKENS, Cache, Request, Workload

os.environ["LMCACHE_TRACK_USAGE"] = "false"
os.environ["LMCACHE_LOG_LEVEL"] = "ERROR"

from lmcache.inprocess.v1.config import LMCacheEngineConfig
from lmcache.inprocess.v1.storage_backend.local_cpu_backend import LocalCPUBackend
from lmcache.inprocess.v1.storage_backend.local_disk_backend import LocalDiskBackend
from lmcache.utils import CacheEngineKey
from lmcache.v1.memory_allocators.mixed_memory_allocator import MixedMemoryAllocator
from lmcache.v1.multiprocess.transfer_context.base import (
    gather_paged_kv_to_cpu,
    scatter_cpu_to_paged_kv,
)

CHUNKS = [1, 4, 16]  # in blocks. Its default is 256 tokens, which is 16.
HINTS = {"kv_layout": "NHD"}


def named_layers(cache: Cache) -> dict[str, torch.Tensor]:
    return {str(number): layer for number, layer in enumerate(cache.layers)}


class Paged:
    """The whole job: between chunks of several blocks and the engine's paged tensors."""

    def __init__(self, work: Workload, chunk: int) -> None:
        self.chunk = chunk
        self.shape = torch.Size([2, LAYERS, chunk * TOKENS, work.source.layers[0][0, 0, 0].numel()])
        self._source, self._target = named_layers(work.source), named_layers(work.target)

    def gather(self, blocks: list[int], chunks: list[torch.Tensor]) -> None:
        gather_paged_kv_to_cpu(self._source, blocks, self.chunk, HINTS, out=chunks)

    def scatter(self, blocks: list[int], chunks: list[torch.Tensor]) -> None:
        scatter_cpu_to_paged_kv(self._target, blocks, chunks, self.chunk, layout_hints=HINTS)


class Bare(Paged):
    """Less than the job: each block is in one piece, and takes one copy."""

    def __init__(self, work: Workload) -> None:
        super().__init__(work, 1)
        self._from, self._to = (
            list(cache.memory.view(torch.bfloat16).view(-1, *self.shape))
            for cache in (work.source, work.target)
        )

    def gather(self, blocks: list[int], chunks: list[torch.Tensor]) -> None:
        for block, chunk in zip(blocks, chunks, strict=True):
            chunk.copy_(self._from[block])

    def scatter(self, blocks: list[int], chunks: list[torch.Tensor]) -> None:
        for block, chunk in zip(blocks, chunks, strict=True):
            self._to[block].copy_(chunk)


def fastest_paged(work: Workload) -> Paged:
    """With the chunk size at which it gathers and scatters these blocks fastest."""

    def seconds(paged: Paged) -> float:
        blocks = work.requests[0].blocks[: 2 * max(CHUNKS)]
        count = len(blocks) // paged.chunk
        chunks = list(torch.zeros(count, *paged.shape, dtype=torch.bfloat16))
        start = time.perf_counter()
        paged.gather(blocks, chunks)
        paged.scatter(blocks, chunks)
        return time.perf_counter() - start

    fitting = [c for c in CHUNKS if all(len(each.blocks) % c == 0 for each in work.requests)]
    return min([Paged(work, chunk) for chunk in fitting] * 3, key=seconds)


class Backends:
    """Its host memory, and with a folder its disk, for which that memory is the staging area."""

    def __init__(self, size: int, folder: Path | None, loop: asyncio.AbstractEventLoop) -> None:
        config = LMCacheEngineConfig.from_defaults(
            local_cpu=folder is None,
            local_disk=folder and str(folder),
            max_local_disk_size=2**20,  # in GiB. It goes on counting what `clear` removed.
            extra_config={"use_odirect": True},
        )
        self.folder = folder
        self.host = LocalCPUBackend(config, memory_allocator=MixedMemoryAllocator(size))
        self.store = LocalDiskBackend(config, loop, self.host) if folder else self.host


@contextmanager
def open_backends(size: int, folder: Path | None) -> Iterator[Backends]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    backends = Backends(size, folder, loop)
    try:
        yield backends
    finally:
        for backend in dict.fromkeys([backends.store, backends.host]):
            backend.close()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def sync_file_system(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    ctypes.CDLL(None).syncfs(descriptor)
    os.close(descriptor)


class LmcacheSubject:
    def __init__(self, backends: Backends, work: Workload, copier: Paged) -> None:
        self._backends = backends
        self._copier = copier
        self._requests = [(self._keys_of(request), request.blocks) for request in work.requests]

    def _keys_of(self, request: Request) -> list[Any]:
        hashes = (int.from_bytes(key[:8], "little") for key in request.keys[:: self._copier.chunk])
        return [CacheEngineKey("model", 1, 0, value, torch.bfloat16) for value in hashes]

    def save(self) -> None:
        backends = self._backends
        written = threading.Semaphore(0)
        on_written = (lambda _: written.release()) if backends.folder else None
        for keys, blocks in self._requests:
            objects = backends.host.batched_allocate(self._copier.shape, torch.bfloat16, len(keys))
            self._copier.gather(blocks, [each.tensor for each in objects])
            backends.store.batched_submit_put_task(keys, objects, on_complete_callback=on_written)
            for each in objects:
                each.ref_count_down()
        if backends.folder:
            for _ in range(sum(len(keys) for keys, _ in self._requests)):
                written.acquire()
            sync_file_system(backends.folder)  # it never syncs by itself

    def cool(self) -> None:
        """Its staging memory keeps nothing, and direct I/O leaves nothing in the page cache."""

    def load(self) -> None:
        for keys, blocks in self._requests:
            objects = self._backends.store.batched_get_blocking(keys)
            self._copier.scatter(blocks, [each.tensor for each in objects])
            for each in objects:
                each.ref_count_down()

    def clear(self) -> None:
        for keys, _ in self._requests:
            self._backends.store.batched_remove(keys)
        if self._backends.folder:
            sync_file_system(self._backends.folder)
