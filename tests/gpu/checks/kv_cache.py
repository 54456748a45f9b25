"""Saves and loads between a KV cache on the device and a block store, here or in a server."""

import itertools

import tenure
import torch
from common import need_kernels
from served import served

SPACE = tenure.Namespace(model="checks")
KEYS = itertools.count(1)
LONG_KERNEL = 500_000_000  # cycles

# vLLM's: the order in memory of layers, blocks, heads, tokens and channels.
ORDERS = ("LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC")
SIZES = {"L": 6, "B": 24, "H": 3, "N": 16, "C": 128}


class Cache:
    """Random bytes on the device. Only whole copies touch them, which need no kernel."""

    def __init__(self, order="LBNHC", **sizes):
        self.order, self.shape = order, [(SIZES | sizes)[name] for name in order]
        self.memory = self.random().cuda()
        self.layout = tenure.Layout.strided(list(self.logical(self.memory.view(torch.bfloat16))))

    def random(self):
        return torch.randint(-(2**15), 2**15, self.shape, dtype=torch.int16)

    def logical(self, memory):
        return memory.permute([self.order.index(name) for name in "LBHNC"])

    def contents(self):
        return self.logical(self.memory.cpu())


def new_keys(count):
    return list(itertools.islice(KEYS, count))


def finish(transfer):
    assert transfer.wait(30)
    assert not transfer.failed, (transfer.error, set(transfer.statuses))


def layouts(store):
    for order in ORDERS:
        source, target, keys = Cache(order), Cache(order), new_keys(20)
        saved, loaded = (torch.randperm(SIZES["B"])[:21].tolist() for _ in range(2))
        expected = target.contents()
        expected[:, loaded[:20]] = source.contents()[:, saved[:20]]
        finish(store.save(SPACE, keys, source.layout, saved[:20]))
        load = store.load(SPACE, keys + new_keys(1), target.layout, loaded)
        assert load.wait(30)
        assert load.failed == loaded[20:], (order, load.error, set(load.statuses))
        assert torch.equal(target.contents(), expected), order


def stream_order(store):
    """A save sees the write before it, and a load does not overtake the read before it."""
    cache, keys, blocks = Cache(), new_keys(SIZES["B"]), range(SIZES["B"])
    first, second, seen = cache.random().cuda(), cache.random().cuda(), cache.random().cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG_KERNEL)
        cache.memory.copy_(first)
        finish(store.save(SPACE, keys, cache.layout, blocks))
        cache.memory.copy_(second)
        torch.cuda._sleep(LONG_KERNEL)
        seen.copy_(cache.memory)
        finish(store.load(SPACE, keys, cache.layout, blocks))
    torch.cuda.synchronize()
    assert torch.equal(seen.cpu(), second.cpu())
    assert torch.equal(cache.memory.cpu(), first.cpu())


def layer_waits(store):
    source, target, seen = (Cache(B=96, H=8) for _ in range(3))
    keys, blocks, side = new_keys(96), range(96), torch.cuda.Stream()
    finish(store.save(SPACE, keys, source.layout, blocks))
    torch.cuda._sleep(LONG_KERNEL)
    load = store.load(SPACE, keys, target.layout, blocks)
    with torch.cuda.stream(side):
        for layer in range(SIZES["L"]):
            load.wait_for_layer(layer, side)
            seen.memory[layer].copy_(target.memory[layer])
    side.synchronize()
    finish(load)
    assert torch.equal(seen.contents(), source.contents())


def cancelling(store):
    """Whatever the moment, a block that is said to be done is whole, and nothing changes later."""
    source, blocks = Cache(), range(SIZES["B"])
    for cycles in (0, 100_000, LONG_KERNEL // 10):
        target, keys = Cache(), new_keys(SIZES["B"])
        torch.cuda._sleep(cycles)
        store.save(SPACE, keys, source.layout, blocks).cancel()
        finish(store.save(SPACE, keys, source.layout, blocks))
        torch.cuda._sleep(cycles)
        load = store.load(SPACE, keys, target.layout, blocks)
        load.cancel()
        assert load.done()
        after = target.contents()
        loaded = sorted(set(blocks) - set(load.failed))
        assert torch.equal(after[:, loaded], source.contents()[:, loaded])
        torch.cuda.synchronize()
        assert torch.equal(target.contents(), after)
        finish(store.load(SPACE, keys, target.layout, blocks))
        assert torch.equal(target.contents(), source.contents())


def run_all(spec):
    with tenure.BlockStore(spec) as store:
        for scenario in (layouts, stream_order, layer_waits, cancelling):
            scenario(store)


def check_a_tier_in_host_memory():
    run_all("tiers(host(size=256MiB))")


def check_a_tier_in_pinned_memory():
    run_all("tiers(pinned(size=256MiB))")


def check_a_server():
    with served("tiers(host(size=256MiB))") as spec:
        run_all(spec)


def check_that_the_host_does_not_wait():
    need_kernels()
    cache, keys, blocks = Cache(), new_keys(2 * SIZES["B"]), range(SIZES["B"])
    with tenure.BlockStore("tiers(host(size=32MiB))") as store:
        finish(store.save(SPACE, keys[::2], cache.layout, blocks))
        torch.cuda._sleep(4 * LONG_KERNEL)
        save = store.save(SPACE, keys[1::2], cache.layout, blocks)
        save.cancel()
        load = store.load(SPACE, keys[::2], cache.layout, blocks)
        load.wait_for_layer(SIZES["L"] - 1)
        assert not load.done()
        assert not torch.cuda.current_stream().query()
        finish(load)
