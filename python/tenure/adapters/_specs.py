"""Turns the specs that a user gave into the spec of one place's allocator.

A spec with no source applies to every place. One with a source applies to the place which that
source can serve, and wins there. A place that no spec applies to gets a pool.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from . import AdapterError
from ._library import library

DEFAULT = "pool"

# src/cli/run_specs.cpp has the same lists, to refuse a spec before the program starts.
_SOURCES = {"host": ("host", "cpu", "shm", "pinned"), "cuda": ("cuda", "gpu", "unified")}


def _call(native: Any, *texts: str) -> str:
    result = ctypes.c_char_p()
    failed = native(*map(os.fsencode, texts), ctypes.byref(result))
    text = os.fsdecode(result.value or b"")
    if failed:
        raise AdapterError(text)
    return text


def source_of(spec: str) -> str:
    """`name` or `name:index` of the source that the spec names; empty if it names none."""
    return _call(library().tenure_adapters_source_of, spec)


def applies(spec: str, place: str) -> bool:
    name, _, index = source_of(spec).partition(":")
    kind, _, device = place.partition(":")
    if name and not any(name in names for names in _SOURCES.values()):
        raise AdapterError(f"{spec!r}: a framework cannot compute in {name!r} memory")
    return not name or (name in _SOURCES.get(kind, ()) and (not device or index in ("", device)))


def choose(specs: Sequence[str], place: str) -> str:
    """The most specific of the specs that apply to the place, and the last among equals."""

    def specificity(spec: str) -> tuple[bool, bool]:
        source = source_of(spec)
        return bool(source), ":" in source

    fitting = [spec for spec in reversed(specs) if applies(spec, place)]
    return max(fitting, key=specificity, default=DEFAULT)


def bind(spec: str, source: str, record: str = "") -> str:
    """The spec on `source`. A source of its own stays, and takes from `source` what it lacks."""
    return _call(library().tenure_adapters_bind, spec, source, record)
