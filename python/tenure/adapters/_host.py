"""Connects the native code to the allocator of host memory."""

from __future__ import annotations

import os
from ctypes import c_bool, c_void_p

from . import _specs
from ._library import function
from ._memory import Memory, open_memory

_connected = False


def open_host(framework: str, spec: str | None) -> Memory:
    global _connected
    memory = open_memory("host", framework, spec)
    if _connected:
        return memory
    anonymous = _specs.source_of(memory.spec) == "host"
    advised = anonymous and "huge_pages" not in memory.spec
    tuned = memory.spec == "pool(host)"  # the user has left every choice to Tenure
    takes_all = memory.trace is not None or not tuned
    use_host = function("tenure_adapters_use_host", None, c_void_p, *[c_bool] * 4)
    use_host(memory.handle, anonymous, advised, tuned, takes_all)
    if tuned:
        # The kernel may refuse to fork a process with more committed than the machine has.
        os.register_at_fork(before=memory.trim)
    _connected = True
    return memory
