"""Reports each allocator to `tenure run`, which prints one summary for the whole program."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys

from . import _process, _recording, _report, _resident
from ._allocator import Allocator
from ._library import library

_OFFLOADING = (
    "moved_out_bytes",
    "moved_in_bytes",
    "overflow_bytes",
    "disk_written_bytes",
    "waited_ns",
)


def follow(allocator: Allocator) -> None:
    """Reports an allocator that has just been opened, now and again when the process exits."""
    # A forked child is only counted, since its figures start from its parent's.
    os.register_at_fork(
        after_in_child=lambda: _report.append(
            process=os.getpid(), place=allocator.place, role="child"
        )
    )
    if _process.is_fork_server():
        return
    _report.append(**_describe(allocator))
    owner: int | None = os.getpid()

    def finish_once() -> None:
        nonlocal owner
        if owner == os.getpid():
            owner = None
            with contextlib.suppress(OSError):
                _finish(allocator)

    atexit.register(finish_once)
    # A forked child of multiprocessing leaves by os._exit, and runs only these finalisers.
    if _process.is_child() and (util := sys.modules.get("multiprocessing.util")):
        util.Finalize(None, finish_once, exitpriority=0)


def _describe(allocator: Allocator) -> dict[str, object]:
    return {
        "process": os.getpid(),
        "place": allocator.place,
        "spec": allocator.spec,
        "rank": _process.rank(),
        "role": _process.role(),
        **(allocator.trace._asdict() if allocator.trace else {}),
    }


def _offloading(allocator: Allocator) -> dict[str, int]:
    if not allocator.offloads:
        return {}
    limit = ctypes.c_size_t(allocator.stat("limit_bytes")).value  # the most, if there is none
    return {"limit_bytes": limit, **{name: allocator.stat(name) for name in _OFFLOADING}}


def _numpy_refusal(allocator: Allocator) -> str:
    text = ctypes.create_string_buffer(2048)
    if allocator.place == "host":
        library().tenure_adapters_numpy_refusal(text, len(text))
    return text.value.decode(errors="replace")


def _finish(allocator: Allocator) -> None:
    if allocator.trace:
        allocator.trace = _recording.finish(allocator.handle, allocator.trace)
    figures = {
        name: allocator.stat(name)
        for name in ("allocations", "peak_live_bytes", "peak_reserved_bytes")
    }
    live, reserved = figures["peak_live_bytes"], figures["peak_reserved_bytes"]
    if allocator.place == "host" and (resident := _resident.peak_bytes()) is not None:
        figures["resident_bytes"] = max(resident - max(reserved - live, 0), 0)
    # An interactive prompt keeps its last exception in the same place, and goes on.
    figures["raised"] = int(hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
    *first, last = allocator.frameworks or [""]
    frameworks = f"{', '.join(first)} and {last}" if first else last
    reported = _report.append(
        **_describe(allocator),
        **figures,
        **_offloading(allocator),
        refusal=_numpy_refusal(allocator),
        frameworks=frameworks,
    )
    if not reported and _process.role() == "main" and live > 0:
        _report.say(
            f"{allocator.spec} served {frameworks}: peak {live / 2**20:.1f} MiB live, "
            f"{reserved / 2**20:.1f} MiB reserved"
            + (f"; recorded {allocator.trace.path}" if allocator.trace else "")
        )
