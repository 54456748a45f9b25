"""References in vLLM's block pool, which keep it from reusing a block while a save reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from vllm.v1.core.block_pool import BlockPool


class Pins:
    """A pinned block has one reference in the pool, however many saves read it."""

    def __init__(self, pool: BlockPool) -> None:
        self._pool = pool
        self._readers: Counter[int] = Counter()

    def add(self, blocks: list[int]) -> None:
        self._reference([block for block in blocks if block not in self._readers])
        self._readers.update(blocks)

    def remove(self, blocks: list[int]) -> None:
        self._readers.subtract(blocks)
        unread = [block for block in blocks if self._readers[block] == 0]
        for block in unread:
            del self._readers[block]
        self._release(unread)

    def withhold_any(self) -> bool:
        """Whether some block would be free but for its pin."""
        return any(self._pool.blocks[block].ref_cnt == 1 for block in self._readers)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For a call that insists on an idle pool, and allocates nothing."""
        self._release(list(self._readers))
        try:
            yield
        finally:
            self._reference(list(self._readers))

    def _reference(self, blocks: list[int]) -> None:
        self._pool.touch([self._pool.blocks[block] for block in blocks])

    def _release(self, blocks: list[int]) -> None:
        # The pool evicts in this order, and the end of a prefix should go first.
        self._pool.free_blocks([self._pool.blocks[block] for block in reversed(blocks)])
