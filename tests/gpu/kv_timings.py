"""Times saves and loads of blocks that are scattered over 30 layers on a GPU, in GiB/s.

Beside them are one large copy to and from pinned memory, which is the limit, and PyTorch's way:
gather each layer's blocks on the device and copy those. Each figure is the best of several runs.
"""

import argparse
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

import tenure
import torch
from driver import stand_in
from served import served

LAYERS = 30
PAGES = (2176, 8704, 17408, 34816, 139776)  # of one layer, for blocks of 64 KiB to 4 MiB
KEYS = itertools.count(1)
SPACE = tenure.Namespace(model="timings")


def seconds(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


class Request:
    """Half of the blocks of a cache, in random order."""

    def __init__(self, page: int, size: int, runs: int) -> None:
        count = max(size // (LAYERS * page), 2)
        self.size, self.runs = count * LAYERS * page, runs
        self.cache = torch.randint(256, (2 * count, page), dtype=torch.uint8).cuda()
        self.layers = [self.cache.clone() for _ in range(LAYERS)]
        self.blocks = torch.randperm(2 * count)[:count].tolist()

    def rate(self, action: Callable[[], object]) -> str:
        return f"{self.size / 2**30 / min(seconds(action) for _ in range(self.runs)):.1f}"

    def one_copy(self, pinned: torch.Tensor) -> str:
        host, device = pinned[: self.size], torch.empty(self.size, dtype=torch.uint8, device="cuda")
        out = self.rate(lambda: host.copy_(device, non_blocking=True))
        return f"{out} / {self.rate(lambda: device.copy_(host, non_blocking=True))}"

    def pytorch(self, pinned: torch.Tensor) -> str:
        if stand_in():
            return "no kernels"
        index = torch.tensor(self.blocks).cuda()
        hosts = pinned[: self.size].view(LAYERS, len(self.blocks), -1)
        pairs = list(zip(self.layers, hosts, strict=True))
        out = self.rate(
            lambda: [host.copy_(one.index_select(0, index), True) for one, host in pairs]
        )
        back = self.rate(
            lambda: [one.index_copy_(0, index, host.cuda(non_blocking=True)) for one, host in pairs]
        )
        return f"{out} / {back}"

    def tenure(self, store: tenure.BlockStore) -> str:
        layout = tenure.Layout.strided(self.layers)
        keys: list[int] = []
        calls: list[float] = []

        def move(call: Callable[..., tenure.BlockTransfer]) -> None:
            start = time.perf_counter()
            transfer = call(SPACE, keys, layout, self.blocks)
            calls.append(time.perf_counter() - start)
            transfer.wait()
            assert transfer.bytes == self.size, (transfer.error, set(transfer.statuses))

        saves = []
        for _ in range(self.runs):
            store.clear(SPACE)
            keys[:] = itertools.islice(KEYS, len(self.blocks))
            saves.append(self.size / 2**30 / seconds(lambda: move(store.save)))
        self.layers[-1].copy_(self.cache.cpu() ^ 0xFF)
        loads = self.rate(lambda: move(store.load))
        assert torch.equal(self.layers[-1].cpu()[self.blocks], self.cache.cpu()[self.blocks])
        self.layers[-1].copy_(self.cache)
        return f"{max(saves):.1f} / {loads} (first {saves[0]:.1f}, call {min(calls) * 1e6:.0f} us)"


@contextlib.contextmanager
def opened(where: str, size: int) -> Iterator[tenure.BlockStore]:
    tiers = f"tiers({'pinned' if where == 'pinned' else 'host'}(size={size}))"
    owner = served(tiers) if where == "server" else contextlib.nullcontext(tiers)
    with owner as spec, tenure.BlockStore(spec) as store:
        yield store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2**20 if stand_in() else 2**27)
    parser.add_argument("--runs", type=int, default=1 if stand_in() else 4)
    parser.add_argument("--stores", nargs="+", default=["host", "pinned", "server"])
    options = parser.parse_args()
    requests = [Request(page, options.size, options.runs) for page in PAGES]
    largest = max(request.size for request in requests)
    pinned = torch.empty(largest, dtype=torch.uint8, pin_memory=True)

    def table(title: str, cell: Callable[[Request], str]) -> None:
        print(title)
        for page, request in zip(PAGES, requests, strict=True):
            print(f"  {LAYERS * page / 1024:6.0f} KiB: {cell(request)}", flush=True)

    print("GiB/s of saves / loads" + (", simulated" if stand_in() else ""))
    table("one pinned copy", lambda request: request.one_copy(pinned))
    table("index_select and copy", lambda request: request.pytorch(pinned))
    for where in options.stores:
        with opened(where, 4 * largest) as store:
            table(f"Tenure, {where}", lambda request: request.tenure(store))


if __name__ == "__main__":
    main()
