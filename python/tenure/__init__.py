"""A memory manager for machine-learning runtimes.

The compiled extension is loaded when one of its names is first used, so `tenure.adapters` works
in any Python, with or without it.
"""

from __future__ import annotations

import importlib


def __getattr__(name: str) -> object:
    if name.startswith("_") or name == "adapters":
        raise AttributeError(f"module 'tenure' has no attribute {name!r}")
    return getattr(importlib.import_module("tenure._core"), name)
