"""The scheduler's record of the saves that have not ended on every worker."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from vllm.distributed.kv_events import BlockStored
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.request import Request

from ._events import Events
from ._groups import Group
from ._keys import KeyChain
from ._messages import Span
from ._pins import Pins


@dataclass
class _Save:
    group: Group
    span: Span
    workers_left: int
    announcements: dict[bytes, BlockStored]


class Saves:
    """A save pins its blocks until it ends, whatever becomes of its request."""

    def __init__(self, pool: BlockPool, workers: int) -> None:
        self.pins = Pins(pool)
        self.events: Events | None = None
        self._workers = workers
        self._serials = itertools.count()
        self._saves: dict[int, _Save] = {}
        self._unsent: dict[int, Span] = {}

    def __bool__(self) -> bool:
        return bool(self._saves)

    def add(
        self, request: Request, chain: KeyChain, group: Group, first: int, blocks: list[int]
    ) -> None:
        """Of consecutive blocks of the request, from the one at the position `first`."""
        positions = range(first, first + len(blocks))
        keys = group.keys(chain, positions)
        has_parent = group.chained and first > 0
        parent = group.keys(chain, range(first - 1, first))[0] if has_parent else None
        span = Span(group.number, keys, blocks, parent, group.chained)
        announcements = self.events.describe(request, group, keys, positions) if self.events else {}

        serial = next(self._serials)
        self._saves[serial] = _Save(group, span, self._workers, announcements)
        self._unsent[serial] = span
        self.pins.add(blocks)

    def take_unsent(self) -> dict[int, Span]:
        unsent, self._unsent = self._unsent, {}
        return unsent

    def drop_unsent(self) -> None:
        for serial, span in self.take_unsent().items():
            del self._saves[serial]
            self.pins.remove(span.blocks)

    def end_on_one_worker(self, serial: int) -> None:
        save = self._saves[serial]
        save.workers_left -= 1
        if save.workers_left == 0:
            del self._saves[serial]
            self.pins.remove(save.span.blocks)
            if self.events and save.announcements:
                self.events.announce(save.group, save.announcements)
