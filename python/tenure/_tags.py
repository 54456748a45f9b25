"""Tags, which say what memory is for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tenure._core import set_tag


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Tags what this thread allocates in the block, or in the function that it decorates."""
    earlier = set_tag(name)
    try:
        yield
    finally:
        set_tag(earlier)
