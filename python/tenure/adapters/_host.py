"""Connects the native code to the allocator of host memory."""

from __future__ import annotations

import os
from ctypes import c_bool, c_void_p

from . import _specs
from ._library import function
from ._memory import Memory, open_memory

# A pool on `host` reserves addresses far ahead, which under `ulimit -v` would leave the program
# none. On a cache that keeps nothing, it takes only those that it fills.
_FRUGAL_SOURCE = "cache(host, limit=0)"

_connected = False


def open_host(framework: str, spec: str | None) -> Memory:
    global _connected
    limited = function("tenure_adapters_addresses_are_limited", c_bool)()
    source = _FRUGAL_SOURCE if limited else "host"
    memory = open_memory("host", framework, spec, source)
    if _connected:
        return memory
    anonymous = _specs.source_of(memory.spec) == "host"
    trimmed = memory.spec == f"pool({source})"  # the user has left every choice to Tenure
    use_host = function("tenure_adapters_use_host", None, c_void_p, c_bool, c_bool)
    use_host(memory.handle, anonymous, trimmed)
    if trimmed:
        # Else each child would keep a copy of the free pages as soon as the parent used them again,
        # and the copying would break them into small pages.
        os.register_at_fork(before=memory.trim)
    _connected = True
    return memory
