"""`await transfer`, with no thread and no polling: a transfer that ends wakes its event loop."""

from __future__ import annotations

import asyncio
import contextlib
import os

from tenure._core import BlockTransfer, Wakeup


class _Waiters:
    """The transfers that one loop awaits. They share a descriptor, as there may be thousands."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._wakeup = Wakeup()
        self._transfers: dict[asyncio.Future[None], BlockTransfer] = {}
        loop.add_reader(self._wakeup.fileno(), self._wake)
        _waiters[loop] = self

    async def wait(self, transfer: BlockTransfer) -> None:
        future = self._loop.create_future()
        self._transfers[future] = transfer
        try:
            self._wakeup.watch(transfer)
            await future
        finally:
            del self._transfers[future]
            if not self._transfers:
                del _waiters[self._loop]
                self._loop.remove_reader(self._wakeup.fileno())

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeup.fileno(), 8)
        for future, transfer in self._transfers.items():
            if not future.done() and transfer.done():
                future.set_result(None)


_waiters: dict[asyncio.AbstractEventLoop, _Waiters] = {}


async def until_done(transfer: BlockTransfer) -> BlockTransfer:
    if not transfer.done():
        loop = asyncio.get_running_loop()
        try:
            await (_waiters.get(loop) or _Waiters(loop)).wait(transfer)
        except asyncio.CancelledError:
            transfer.cancel()
            raise
    return transfer
