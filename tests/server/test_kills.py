"""`kill -9` on clients and servers under load gives no wrong byte, and loses no slot."""

import contextlib
import mmap
import random
import signal
import time

import numpy
from tenure import BlockStatus, BlockStore, Layout, Namespace, TransferError

SPACE = Namespace("killed")
SIZES = [8192, 16384]
MEMORY = 32 * 16384
CLIENTS = 3


def block_of(key, size):
    return numpy.arange(size // 8, dtype=numpy.uint64) * (2 * key + 1) + size


def work(spec, seed, hits):
    """Uses the store in every way until it is killed. A wrong byte ends it."""
    choose = random.Random(seed)
    size = choose.choice(SIZES)
    store = BlockStore(spec, size)
    cache = numpy.zeros((4, size // 8), numpy.uint64)
    layout = Layout.strided([cache])
    whole_requests = Namespace("killed", engine="layout")

    def check(block, key):
        assert numpy.array_equal(numpy.frombuffer(block, numpy.uint64), block_of(key, size))
        hits[0] += 1

    def draft(key):
        with store.draft() as unpublished:
            unpublished.copy_from(block_of(key, size))
            with store.publish(unpublished, SPACE, key) as published:
                check(published.view(), key)

    def lease(key):
        if (leased := store.try_lease(SPACE, key)) is not None:
            with leased:
                time.sleep(0.001)  # the others reuse what they can meanwhile
                check(leased.view(), key)

    def save(key):
        cache[:] = [block_of(key + index, size) for index in range(4)]
        store.save(whole_requests, range(key, key + 4), layout, range(4), chained=False).wait()

    def load(key):
        transfer = store.load(whole_requests, range(key, key + 4), layout, range(4))
        transfer.wait()
        for index, status in enumerate(transfer.statuses):
            if status == BlockStatus.DONE:
                check(cache[index], key + index)

    def put(key):
        store.put(SPACE, key, block_of(key, size))

    while True:
        with contextlib.suppress(TransferError):  # a draft, while the server is away
            choose.choice([draft, lease, lease, save, load, load, put])(choose.randrange(100))


def test_200_rounds(serve, spec, children, eventually, tmp_path):
    tiers = f"host(size={MEMORY}), disk(dir={tmp_path}, size={4 * MEMORY})"
    choose = random.Random(19)
    hits = memoryview(mmap.mmap(-1, 8)).cast("Q")

    def start_client():
        seed = choose.random()
        return children.start(lambda: work(spec, seed, hits))

    def kill_client(pid):
        assert children.kill(pid) == -signal.SIGKILL, "it ended by itself, as on a wrong byte"

    def assert_no_slot_is_lost():
        with BlockStore(spec) as store:
            eventually(lambda: store.stats()[0]["held"] == 0)
            assert store.stats()[0]["name"] != "server"
            largest = store.with_block_size(max(SIZES))
            drafts = [largest.draft() for _ in range(MEMORY // max(SIZES))]
            assert len({draft.slot for draft in drafts}) == len(drafts)

    server = serve(tiers)
    for _ in range(10):
        clients = [start_client() for _ in range(CLIENTS)]
        for _ in range(20):
            goal = hits[0] + choose.randrange(1, 40)
            eventually(lambda goal=goal: hits[0] >= goal)
            if choose.random() < 0.35:
                server.kill()
                server.wait()
                server = serve(tiers)
            else:
                kill_client(clients.pop(choose.randrange(CLIENTS)))
                clients.append(start_client())
        for pid in clients:
            kill_client(pid)
        assert children.wait(children.start(assert_no_slot_is_lost)) == 0
