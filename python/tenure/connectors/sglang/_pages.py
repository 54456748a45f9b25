"""Finds where the pages of one of SGLang's host pools lie, so that they move with no extra copy."""

from __future__ import annotations

import ctypes
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import l3_page_span

from tenure import Layout

_Piece = tuple[int, int]  # an address and a size


def layout_of(pool: Any) -> Layout | None:
    """None if the pool does not say, or its pages are not evenly spaced. The pool must outlive it.

    If the pool is one tensor, a block has the bytes of `get_data_page`, in the same order.
    """
    try:
        pages = getattr(pool, "logical_size", pool.size) // l3_page_span(pool)
        first, second, last = (_pieces(pool, page) for page in (0, 1, pages - 1))
    except (AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
        return None
    layers = []
    for (address, size), (next_address, _), (last_address, _) in zip(first, second, last):
        stride = next_address - address
        if stride < size or last_address != address + (pages - 1) * stride:
            return None
        if size > 0:
            memory = (ctypes.c_uint8 * (last_address + size - address)).from_address(address)
            flat = torch.frombuffer(memory, dtype=torch.uint8)
            layers.append(flat.as_strided((pages, size), (stride, 1)))
    if is_one_tensor(pool):
        layers.sort(key=torch.Tensor.data_ptr)
    return Layout.strided(layers) if layers else None


def is_one_tensor(pool: Any) -> bool:
    """Whether all of a page is in `kv_buffer`."""
    buffer = getattr(pool, "kv_buffer", None)
    if not isinstance(buffer, torch.Tensor):
        return False
    return all(0 <= address - buffer.data_ptr() < buffer.nbytes for address, _ in _pieces(pool, 0))


def _pieces(pool: Any, page: int) -> list[_Piece]:
    span = l3_page_span(pool)
    addresses, sizes = pool.get_page_buffer_meta(torch.arange(page * span, (page + 1) * span))
    return list(zip(addresses, sizes))
