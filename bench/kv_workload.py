"""An engine's paged KV cache, and the requests that kv.py has each subject save and load."""

import hashlib
import random
from dataclasses import dataclass
from typing import Protocol

import torch

LAYERS = 30
TOKENS = 16  # in a block
WIDTH = 32  # of a head
KIB = 1024
MIB = 1024 * KIB

# No power of two divides into 30 layers. These are the nearest that direct I/O can take whole.
BLOCK_SIZES = [60 * KIB, 240 * KIB, 960 * KIB, 3840 * KIB]


class Cache:
    """One tensor of [K or V][block][token][head][width] for each layer."""

    def __init__(self, memory: torch.Tensor, block_size: int) -> None:
        self.memory = memory
        heads = block_size // (LAYERS * 2 * TOKENS * WIDTH * torch.bfloat16.itemsize)
        self.layers = list(memory.view(torch.bfloat16).view(LAYERS, 2, -1, TOKENS, heads, WIDTH))


@dataclass
class Request:
    keys: list[bytes]
    blocks: list[int]


class Memory:
    """For two caches. No two words of the source are equal."""

    def __init__(self, size: int) -> None:
        self.source = torch.arange(size // torch.int64.itemsize)
        self.target = torch.zeros_like(self.source)


class Workload:
    """Requests that together take every block of `source` once, in random order."""

    def __init__(self, memory: Memory, block_size: int, request_blocks: int) -> None:
        self.block_size = block_size
        self.size: int = memory.source.nbytes
        self.source = Cache(memory.source, block_size)
        self.target = Cache(memory.target, block_size)
        count = self.size // block_size
        blocks = random.Random(1).sample(range(count), count)
        keys = [hashlib.sha256(str(block).encode()).digest() for block in blocks]
        self.requests = [
            Request(keys[start : start + request_blocks], blocks[start : start + request_blocks])
            for start in range(0, count, request_blocks)
        ]


class Subject(Protocol):
    """Only `save` and `load` are timed. With a disk, `save` ends once the blocks are durable."""

    def save(self) -> None: ...

    def cool(self) -> None:
        """With a disk, drops the blocks from memory."""

    def load(self) -> None: ...

    def clear(self) -> None: ...
