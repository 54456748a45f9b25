"""The figures behind `torch.cuda.memory_stats`, which PyTorch lacks under another's allocator.

Blocks and their bytes are PyTorch's alone. Reserved bytes are the pool's, which others may share.
"""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_double, c_int, c_int64, c_void_p
from typing import Any

from . import _cuda
from ._library import function

_FIGURES = ("current", "peak", "allocated", "freed")
_SIZES = ("all", "small_pool", "large_pool")


class _Counts(ctypes.Structure):
    """TorchCounts of native/torch_cuda.cpp."""

    _fields_ = (
        ("blocks", c_int64 * 4 * 3),
        ("requested_bytes", c_int64 * 4 * 3),
        ("rounded_bytes", c_int64 * 4 * 3),
        ("refusals", c_int64),
        ("trimmed_bytes", c_int64),
        ("fraction", c_double),
    )


# By device, the pool's figures when the totals were last reset.
_at_reset: dict[int, dict[str, int]] = {}


def _check(device: int) -> None:
    import torch

    if not 0 <= device < torch.cuda.device_count():
        raise RuntimeError(f"Invalid device argument {device}: did you call init?")


def _counts(device: int) -> _Counts:
    _check(device)
    counts = _Counts()
    function("tenure_torch_cuda_counts", None, c_int, c_void_p)(device, ctypes.byref(counts))
    return counts


def _pool_figures(device: int) -> dict[str, int]:
    memory = _cuda.memory_of(device)
    names = ("reserved_bytes", "peak_reserved_bytes", "driver_calls")
    return {name: memory.stat(name) if memory else 0 for name in names}


def _stat(values: Any = (0, 0, 0, 0)) -> dict[str, int]:
    return dict(zip(_FIGURES, values))


def _by_size(rows: Any = ((0, 0, 0, 0),) * 3) -> dict[str, dict[str, int]]:
    return dict(zip(_SIZES, map(_stat, rows)))


def memory_stats(device: int) -> dict[str, Any]:
    counts, pool = _counts(device), _pool_figures(device)
    since = {name: pool[name] - _at_reset.get(device, {}).get(name, 0) for name in pool}
    taken = max(0, since["reserved_bytes"] + counts.trimmed_bytes)
    reserved = (
        pool["reserved_bytes"],
        pool["peak_reserved_bytes"],
        taken,
        taken - since["reserved_bytes"],
    )
    return {
        "allocation": _by_size(counts.blocks),
        "active": _by_size(counts.blocks),
        "allocated_bytes": _by_size(counts.rounded_bytes),
        "active_bytes": _by_size(counts.rounded_bytes),
        "requested_bytes": _by_size(counts.requested_bytes),
        "reserved_bytes": _by_size((reserved, (0, 0, 0, 0), reserved)),
        "num_ooms": counts.refusals,
        "num_device_alloc": since["driver_calls"],
        # The rest describe how PyTorch's own allocator works.
        "segment": _by_size(),
        "inactive_split": _by_size(),
        "inactive_split_bytes": _by_size(),
        "oversize_allocations": _stat(),
        "oversize_segments": _stat(),
        "reserved_bytes_by_private_pools": {},
        "num_alloc_retries": 0,
        "num_device_free": 0,
        "num_oom_rejections": 0,
        "num_sync_all_streams": 0,
        "max_split_size": -1,
    }


def memory_fraction(device: int) -> float:
    return float(_counts(device).fraction)


def _reset_counts(device: int, peaks: bool) -> None:
    _check(device)
    function("tenure_torch_cuda_reset", None, c_int, c_bool)(device, peaks)


def reset_peaks(device: int) -> None:
    _reset_counts(device, peaks=True)
    if memory := _cuda.memory_of(device):
        for name in ("peak_live_bytes", "peak_reserved_bytes"):
            memory.earlier_peaks[name] = max(memory.stat(name), memory.earlier_peaks.get(name, 0))
        function("tenure_reset_peaks", c_int, c_void_p)(memory.handle)  # only a pool can


def reset_totals(device: int) -> None:
    _reset_counts(device, peaks=False)
    _at_reset[device] = _pool_figures(device)
