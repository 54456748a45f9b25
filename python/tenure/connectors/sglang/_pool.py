"""One of SGLang's host pools, and its namespace in the store."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import l3_page_span

from tenure import BlockStatus, BlockStore, BlockTransfer, Error, Namespace

from .._identity import digest
from ._model import current_weights
from ._pages import is_one_tensor, layout_of

_STORED = (BlockStatus.DONE, BlockStatus.ALREADY_STORED)


class Pool:
    """Pages move straight from and to its memory if it has a layout, and else as flat tensors."""

    def __init__(self, store: BlockStore, identity: object, host: Any, zero_copy: bool) -> None:
        self._host = host
        self._layout = layout_of(host) if host is not None else None
        self._store = store.with_block_size(self._layout.block_size) if self._layout else store
        is_flat = not (zero_copy and self._layout) or is_one_tensor(host)
        self._identity = digest([identity, is_flat])

    @property
    def _space(self) -> Namespace:
        return Namespace(current_weights(), engine=self._identity)

    def count_leading(self, keys: Sequence[str]) -> int:
        with _missing_on_error():
            return self._store.lookup(self._space, _block_keys(keys))
        return 0

    def contains(self, keys: Sequence[str]) -> list[bool]:
        with _missing_on_error():
            return self._store.contains(self._space, _block_keys(keys))
        return [False] * len(keys)

    def save(
        self, keys: Sequence[str], indices: torch.Tensor, parent: str | None, chained: bool = True
    ) -> list[bool]:
        starts = self._page_starts(keys, indices)
        if self._layout is None:
            pages = [self._host.get_data_page(start, flat=True) for start in starts]
            return self.put(keys, pages, parent, chained)
        transfer = self._store.save(
            self._space,
            _block_keys(keys),
            self._layout,
            [start // l3_page_span(self._host) for start in starts],
            parent=_block_key(parent) if parent and chained else None,
            chained=chained,
        )
        return _successes_of(transfer)

    def load(self, keys: Sequence[str], indices: torch.Tensor) -> list[bool]:
        starts = self._page_starts(keys, indices)
        if self._layout is None:
            return [self._load_flat(key, start) for key, start in zip(keys, starts)]
        pages = [start // l3_page_span(self._host) for start in starts]
        return _successes_of(self._store.load(self._space, _block_keys(keys), self._layout, pages))

    def put(
        self,
        keys: Sequence[str],
        pages: Sequence[torch.Tensor],
        parent: str | None = None,
        chained: bool = True,
    ) -> list[bool]:
        stored = []
        for key, page in zip(keys, pages, strict=True):
            # A pool that holds no bytes still has to remember which of its pages were written.
            block = _bytes_of(page.contiguous()) if page.numel() else bytes(1)
            before = _block_key(parent) if parent and chained else None
            status = BlockStatus.FAILED
            with _missing_on_error():
                status = self._store.put(
                    self._space, _block_key(key), block, parent=before, with_status=True
                )
            stored.append(status in _STORED)
            parent = key
        return stored

    def get(self, key: str, target: torch.Tensor | None) -> torch.Tensor | None:
        lease = None
        with _missing_on_error():
            lease = self._store.try_lease(self._space, _block_key(key))
        if lease is None:
            return None
        with lease:
            size = lease.view().size
            if target is None:
                target = torch.empty(size, dtype=torch.uint8)
            if size != max(1, target.nbytes):
                return None
            if target.numel():
                lease.copy_to(_bytes_of(target))
            return target

    def clear(self) -> None:
        self._store.clear(self._space)

    def _load_flat(self, key: str, start: int) -> bool:
        page = self.get(key, self._host.get_dummy_flat_data_page())
        if page is not None:
            self._host.set_from_flat_data_page(start, page)
        return page is not None

    def _page_starts(self, keys: Sequence[str], indices: torch.Tensor) -> list[int]:
        span = l3_page_span(self._host)
        starts: list[int] = indices[::span].tolist()
        if len(indices) != len(keys) * span or any(start % span for start in starts):
            raise ValueError(f"{len(keys)} keys need as many whole pages of {span} host indices")
        return starts


@contextlib.contextmanager
def _missing_on_error() -> Iterator[None]:
    """An error would end SGLang's thread, and requests would wait for it for ever."""
    try:
        yield
    except Error as error:  # such as from a new server whose tiers are too small
        _warn_once(str(error))


@functools.lru_cache
def _warn_once(cause: str) -> None:
    logging.getLogger("tenure").warning("Tenure's pages miss: %s", cause)


def _successes_of(transfer: BlockTransfer) -> list[bool]:
    transfer.wait()
    if transfer.error:
        _warn_once(transfer.error)
    return [status in _STORED for status in transfer.statuses]


def _bytes_of(page: torch.Tensor) -> torch.Tensor:
    return page.view(-1).view(torch.uint8)


def _block_key(key: str) -> str:
    """SGLang's keys are SHA-256 digests in hexadecimal. Any other text is made into one."""
    return key if len(key) == 64 and not key.strip("0123456789abcdef") else digest(key)


def _block_keys(keys: Sequence[str]) -> list[str]:
    return [_block_key(key) for key in keys]
