"""`tenure run --record OUT`, as one process sees it.

Each allocator writes a file that no other can have. When the program has ended, `tenure run` gives
the name that the user asked for to the trace that matters most.
"""

from __future__ import annotations

import atexit
import functools
import os
import re
import sys
from ctypes import c_bool, c_char_p, c_int, c_void_p
from typing import TYPE_CHECKING, NamedTuple

from . import _report, _resident
from ._library import function, last_error, library

if TYPE_CHECKING:
    from ._memory import Memory


class Trace(NamedTuple):
    path: str  # being written
    target: str  # OUT, for this process or rank


def _with_part(path: str, part: str) -> str:
    stem, extension = os.path.splitext(path)
    return f"{stem}.{part}{extension}"


def _target(pattern: str) -> str:
    rank = _report.rank()
    values = {"%p": str(os.getpid()), "%r": rank or "0", "%%": "%"}
    target = re.sub("%[pr%]", lambda match: values[match[0]], pattern)
    distinct = {"%p", "%r"} & set(re.findall("%[pr%]", pattern))
    return _with_part(target, f"rank{rank}") if rank and not distinct else target


@functools.cache
def _record_lines() -> None:
    package = os.path.dirname(os.path.dirname(__file__))
    runtime = [os.path.dirname(os.__file__), os.path.join(sys.prefix, "bin"), package]
    folders = (c_char_p * (len(runtime) + 1))(*(os.fsencode(path + os.sep) for path in runtime))
    if not function("tenure_adapters_start_sites", c_bool, c_void_p)(folders):
        _report.warn("this Python's frames cannot be read, so the trace has no lines")
        return
    set_callback = function("tenure_record_sites", None, c_void_p, c_void_p)
    set_callback(library().tenure_adapters_site, None)
    atexit.register(function("tenure_adapters_stop_sites", None))
    atexit.register(set_callback, None, None)


def plan(place: str) -> Trace | None:
    pattern = os.environ.get("TENURE_RUN_RECORD")
    if not pattern or _report.is_fork_server():
        return None
    if os.environ.get("TENURE_RUN_LINES"):
        _record_lines()
    target = _target(pattern)
    return Trace(_with_part(target, f"{os.getpid()}.{place.replace(':', '')}"), target)


def start(memory: Memory) -> None:
    """Weights that are mapped from a file or unpickled pass through no allocator of ours."""
    if memory.trace and memory.place == "host":
        function("tenure_record_mapped_files", c_int, c_void_p)(memory.handle)
        _resident.start()


def finish(memory: Memory) -> None:
    # A rank that torch.multiprocessing starts sets RANK by itself, after its imports.
    if memory.trace and _report.is_child() and (pattern := os.environ.get("TENURE_RUN_RECORD")):
        memory.trace = Trace(memory.trace.path, _target(pattern))
    if function("tenure_record_finish", c_int, c_void_p)(memory.handle) != 0:
        _report.warn(f"the trace is not complete: {last_error()}")
