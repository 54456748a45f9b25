"""What `BlockEvents.take` gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from tenure._core import Namespace


class BlockEvent(NamedTuple):
    """A store has gained or lost a block. "lost" names no block: events are missing there."""

    kind: Literal["stored", "evicted", "lost"]
    space: Namespace
    key: int
    parent: int | None
    block_size: int


BlockEvent.__module__ = "tenure"  # for pickles, which may outlive this file's name
