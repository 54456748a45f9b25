"""The allocator of each place, which all adapters of that place share.

An allocator is never closed, since frameworks free memory until the very end of the process.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import sys
import threading
from dataclasses import dataclass, field

from . import AdapterError, _recording, _report, _specs
from ._library import last_error, library


@dataclass
class Memory:
    place: str  # "host" or "cuda:N"
    spec: str  # with its source
    handle: int  # a tenure_allocator*
    trace: _recording.Trace | None
    frameworks: list[str] = field(default_factory=list)
    process: int = field(default_factory=os.getpid)  # that opened it
    earlier_peaks: dict[str, int] = field(default_factory=dict)  # that the program has reset

    def stat(self, name: str) -> int:
        """-1 if this allocator has no such statistic."""
        return int(library().tenure_stat(self.handle, name.encode()))

    def statistics(self) -> dict[str, object]:
        text = ctypes.create_string_buffer(4096)
        while (length := library().tenure_stats_json(self.handle, text, len(text))) >= len(text):
            text = ctypes.create_string_buffer(2 * length)
        if length == 0:
            raise AdapterError(last_error())
        return dict(json.loads(text.value))

    def trim(self) -> int:
        return int(library().tenure_trim(self.handle, 0))


_memories: dict[str, Memory] = {}
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def opened() -> list[Memory]:
    return list(_memories.values())


def run_specs() -> list[str]:
    """What was given to `tenure run --allocator`."""
    return [spec for spec in os.environ.get("TENURE_RUN_ALLOCATORS", "").split("\n") if spec]


def open_memory(place: str, framework: str, spec: str | None = None, source: str = "") -> Memory:
    """The place's allocator, opened if need be, with `framework` named in its summary.

    Without a spec it is the one that is open, or else the one that `tenure run` was given.
    `source` is the place with default keys, such as "cuda:0(peers=on)".
    """
    if spec is not None and not _specs.applies(spec, place):
        raise AdapterError(f"{spec!r} cannot serve {framework}, which needs {place} memory")
    wanted = _specs.bind(spec or _specs.choose(run_specs(), place), source or place)
    with _lock:
        memory = _memories.get(place) or _open(place, wanted)
        if spec is not None and memory.spec != wanted:
            raise AdapterError(f"cannot use {spec!r}: {place} memory comes from {memory.spec}")
        if framework not in memory.frameworks:
            memory.frameworks.append(framework)
        return memory


def _open(place: str, spec: str) -> Memory:
    trace = _recording.plan(place)
    recorded = _specs.bind(spec, place, trace.path.replace("%", "%%")) if trace else spec
    handle = library().tenure_open(os.fsencode(recorded))
    if not handle:
        raise AdapterError(last_error())
    memory = _memories[place] = Memory(place, spec, handle, trace)
    _recording.start(memory)
    if _report.under_run():
        os.register_at_fork(after_in_child=lambda: _report.inherited(memory))
    if _report.under_run() and not _report.is_fork_server():
        _report.opened(memory)
        atexit.register(_finish, memory)
        # A forked child of multiprocessing leaves by os._exit, and runs only these.
        if _report.is_child() and (util := sys.modules.get("multiprocessing.util")):
            util.Finalize(None, _finish, (memory,), exitpriority=0)
    return memory


def _finish(memory: Memory) -> None:
    if memory.process != os.getpid():
        return
    memory.process = 0
    with contextlib.suppress(OSError):
        if memory.trace:
            _recording.finish(memory)
        _report.finished(memory)
