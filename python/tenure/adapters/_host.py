"""Connects the native code to the allocator of host memory."""

from __future__ import annotations

import os
from ctypes import c_bool, c_void_p

from . import _specs
from ._library import function
from ._memory import Memory, open_memory

_connected = False


def is_plain(memory: Memory) -> bool:
    """Whether the user has left every choice to Tenure."""
    return memory.spec == "pool(host)"


def open_host(framework: str, spec: str | None) -> Memory:
    global _connected
    memory = open_memory("host", framework, spec)
    anonymous = _specs.source_of(memory.spec) == "host"
    use_host = function("tenure_adapters_use_host", None, c_void_p, c_bool, c_bool)
    use_host(memory.handle, anonymous, is_plain(memory))
    if not _connected and is_plain(memory):
        # Else each child would keep a copy of the free pages as soon as the parent used them again,
        # and the copying would break them into small pages.
        os.register_at_fork(before=memory.trim)
    _connected = True
    return memory
