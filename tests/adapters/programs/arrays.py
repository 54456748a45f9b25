"""Checks NumPy under `tenure run`. The arguments name the cases."""

import atexit
import concurrent.futures
import contextvars
import mmap
import os
import random
import sys
import threading
import warnings

import numpy as np
import tenure.adapters

MiB = 2**20


def stat(name):
    return tenure.adapters.statistics()["host"][name]


def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def zeros_are_zero():
    """Over memory that is dirty, partly dirty and new, and beside blocks that must not change."""
    chance = random.Random(0)
    live = {}
    for _ in range(300):
        size = int(2 ** chance.uniform(0, 22)) + (34 * MiB if chance.random() < 0.02 else 0)
        array = np.zeros(size, np.uint8)
        assert not array.any(), size
        part = slice(chance.choice([0, size // 2, size - 1]), None)
        array[part] = 255
        if earlier := live.get(slot := chance.randrange(12)):
            assert earlier[0][earlier[1]].all()
        live[slot] = array, part


def zeros_stay_untouched():
    before = resident()
    for count, size in [(1, 1024 * MiB), (100, 5 * MiB + 8), (1000, 300_000)] * 2:
        arrays = [np.zeros(size, np.uint8) for _ in range(count)]
        assert stat("live_bytes") >= count * size
        assert resident() - before < 24 * MiB, (size, resident() - before)
        del arrays


def resizing_keeps_contents():
    before = stat("live_bytes")
    array = np.arange(1000)
    for size in (900, 3000, 10**6, 600_000, 200, 5000):
        array.resize(size, refcheck=False)
        assert (array[:200] == np.arange(200)).all()
    assert (np.fromiter(iter(range(10**5)), np.int64) == np.arange(10**5)).all()
    assert np.fromstring("", sep=" ").size == 0  # frees with a size that it never asked for
    del array
    assert stat("live_bytes") == before


def tiny_and_growing_arrays_stay_with_numpy():
    array = np.empty(MiB, np.uint8)
    before = stat("allocations")
    tiny = [np.zeros(3) for _ in range(1000)]
    for size in range(MiB, MiB + 1000):
        array.resize(size, refcheck=False)
    assert stat("allocations") == before, len(tiny)


def reading_text_keeps_out_of_numpy_s_cache():
    """NumPy shrinks such an array without the interpreter's lock, which guards that cache."""
    cached = np.empty(37).ctypes.data
    assert np.empty(37).ctypes.data == cached
    read = np.fromstring("2 " * 37, sep=" ")
    assert read.ctypes.data != cached
    assert read.tolist() == [2] * 37


def growing_sizes_leave_no_holes_behind():
    array, piece = np.empty(0, np.uint8), np.ones(8 * MiB, np.uint8)
    for count in range(1, 25):
        array = np.concatenate([array, piece])
        assert stat("reserved_bytes") <= stat("peak_live_bytes") * 1.125 + 34 * MiB, count
    assert array.all()


def threads():
    def make(value):
        assert np._core.multiarray.get_handler_name() == "tenure"
        return np.full(5000 + value, value)

    before = stat("live_bytes")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        arrays = [*pool.map(make, range(200)), contextvars.Context().run(make, 200)]
    assert stat("live_bytes") - before == sum(array.nbytes for array in arrays)
    assert all((array == value).all() for value, array in enumerate(arrays))


def in_child(action):
    warnings.simplefilter("ignore", DeprecationWarning)
    if (child := os.fork()) == 0:
        action()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0


def fork():
    inherited = [np.full(MiB, 7)]

    def work():
        assert (inherited.pop() + np.zeros(MiB)).sum() == 7 * MiB
        assert np.full(MiB, 9).sum() == 9 * MiB

    in_child(work)
    assert (inherited[0] == 7).all()


def fork_trims():
    np.ones(64 * MiB, np.uint8)
    assert stat("reserved_bytes") >= 64 * MiB
    in_child(lambda: None)
    assert stat("reserved_bytes") < 8 * MiB


def late_frees():
    def churn():
        while True:
            np.ones(5000)

    sys.modules["os"].kept = np.ones(MiB)
    atexit.register(np.ones, MiB)
    threading.Thread(target=churn, daemon=True).start()


def addresses():
    kept = np.ones(MiB)
    mmap.mmap(-1, 2048 * MiB).close()
    assert stat("live_bytes") >= kept.nbytes


def limit():
    before = stat("live_bytes")
    small, kept = np.empty(3, np.uint8), np.ones(40 * MiB, np.uint8)
    assert stat("live_bytes") - before == small.nbytes + kept.nbytes
    for attempt in (
        lambda: np.empty(40 * MiB, np.uint8),
        lambda: np.zeros(2**60, np.uint8),
        lambda: kept.resize(50 * MiB, refcheck=False),
    ):
        try:
            attempt()
        except MemoryError:
            continue
        raise AssertionError("it passed the limit")
    assert kept.all()
    assert np.ones(10 * MiB, np.uint8).all()


for name in sys.argv[1:]:
    globals()[name]()
    print(name, flush=True)
