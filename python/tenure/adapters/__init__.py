"""Adapters, which make a framework take its memory from Tenure.

`tenure run` installs them unasked. From code, each has `install(spec=None)`:

    import tenure.adapters
    tenure.adapters.numpy.install("pool(limit=8GiB)")

Adapters of one place, such as `host` or `cuda:0`, share one allocator, which is never closed.
They need only the standard library, and work with any Python from 3.9 on.
"""

# Every Python under `tenure run` imports this file as it starts, so it imports almost nothing.
from __future__ import annotations

from ._errors import AdapterError

__all__ = ["AdapterError", "statistics", "trim"]

# When a module has been imported, `tenure run` installs these adapters.
_ADAPTERS = {
    "numpy": ["numpy"],
    "torch": ["torch_cpu", "torch_cuda"],
    "cupy": ["cupy"],
    "rmm": ["rmm"],
    "numba.cuda": ["numba"],  # a program that compiles only for the CPU does not import it
}


def statistics() -> dict[str, dict[str, object]]:
    """The statistics of each allocator that the adapters have opened, by place."""
    from ._registry import opened  # which would slow every Python's start

    return {allocator.place: allocator.statistics() for allocator in opened()}


def trim() -> int:
    """Gives the free memory of those allocators back, and returns how many bytes that was."""
    from ._registry import opened  # which would slow every Python's start

    return sum(allocator.trim() for allocator in opened())


def __getattr__(name: str) -> object:
    from importlib import import_module, util

    # Left to itself, `from . import _x` would also import `tenure`, which may be the program.
    private = name.startswith("_") and name.isidentifier() and not name.endswith("__")
    if any(name in names for names in _ADAPTERS.values()) or (
        private and util.find_spec(f".{name}", __name__)
    ):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
