"""`save` and `load` on an engine's own tensors."""

import asyncio
import ctypes
import gc
import hashlib
import os
import threading
import weakref

import lenders
import numpy as np
import pytest
import tenure
from tenure import BlockStatus

SPACE = tenure.Namespace("model")
KEYS = [hashlib.sha256(bytes([number])).digest() for number in range(3)]
SHAPE = (3, 2, 5, 4)  # [layer][K or V][block][element]


def cache(order=(0, 1, 2, 3), filled=True):
    """In one allocation, whose dimensions lie in that order."""
    memory = np.zeros([SHAPE[axis] for axis in order], np.float16).transpose(np.argsort(order))
    memory[...] = np.arange(1, memory.size + 1).reshape(SHAPE) if filled else 0
    return memory


def layout_of(memory):
    return tenure.Layout.strided(list(memory), block_dim=1)


@pytest.fixture
def store():
    with tenure.BlockStore("tiers(host(size=64KiB))") as opened:
        yield opened


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 1, 3), (2, 1, 0, 3), (3, 2, 1, 0)])
def test_a_request_moves_between_two_caches(store, order):
    source, target = cache(order), cache(order, filled=False)
    layout = layout_of(source)
    assert (layout.layers, layout.blocks, layout.block_size) == (3, 5, 48)
    save = store.save(SPACE, KEYS[:2], layout, np.array([4, 1], np.int32))
    assert (save.wait(), save.done(), save.failed, save.bytes) == (True, True, [], 96)

    load = store.load(SPACE, [key.hex() for key in KEYS], layout_of(target), range(3))
    load.wait_for_layer(0)
    assert (target[0, :, :2] == source[0][:, [4, 1]]).all()
    assert load.wait(timeout=60)
    assert (target[:, :, :2] == source[:, :, [4, 1]]).all()
    assert not target[:, :, 2:].any()
    assert load.statuses == [BlockStatus.DONE, BlockStatus.DONE, BlockStatus.MISSING]
    assert (load.failed, load.error, load.seconds > 0) == ([2], "", True)
    assert repr(load) == "<tenure.BlockTransfer of 3 blocks, done, 1 failed>"


def test_another_type_is_another_layout(store):
    memory = cache()
    store.save(SPACE, [1], layout_of(memory), [0]).wait()
    load = store.load(SPACE, [1], layout_of(memory.view(np.int16)), [1])
    assert (load.wait(), load.statuses) == (True, [BlockStatus.MISSING])


@pytest.mark.parametrize(("chained", "parents"), [(True, [7, 1]), (False, [None, None])])
def test_a_save_tells_which_block_follows_which(store, chained, parents):
    events = store.subscribe()
    store.save(SPACE, [1, 2], layout_of(cache()), [0, 1], parent=parents[0], chained=chained).wait()
    assert [event.parent for event in events.take()] == parents


@pytest.mark.parametrize(
    ("keys", "blocks", "error", "words"),
    [
        ("abcd", [0, 1], TypeError, "a list of keys, not one str"),
        (bytearray(1), [0], TypeError, "a list of keys"),
        ([1], b"\0", TypeError, "a list of block ids, not one bytes"),
        ([1], 0, TypeError, "a list of block ids"),
        ([1], np.zeros(1), TypeError, "a block id cannot be a float"),
        ([1], [-1], ValueError, "a block id must be from 0"),
        ([1], [5], IndexError, "5"),
        ([1, 2], [0], ValueError, "one block for each key"),
    ],
)
def test_bad_requests_are_refused(store, keys, blocks, error, words):
    for call in (store.save, store.load):
        with pytest.raises(error, match=words):
            call(SPACE, keys, layout_of(cache()), blocks)


@pytest.mark.parametrize(
    ("tensors", "error", "words"),
    [
        (cache(), TypeError, "not one tensor"),
        ([cache()[::-1]], ValueError, "negative stride"),
        ([cache()[:, :0]], ValueError, "empty"),
        ([np.zeros(())], ValueError, "block_dim is 0, and a tensor has 0"),
        ([bytes(8)], tenure.AccessError, "read-only"),
        ([cache(), "text"], TypeError, "offers no memory"),
        ([np.zeros((2, 4)), np.zeros((3, 4))], ValueError, "blocks"),
        ([], ValueError, "layer"),
    ],
)
def test_bad_layouts_are_refused(tensors, error, words):
    with pytest.raises(error, match=words):
        tenure.Layout.strided(tensors)


def test_a_transfer_keeps_its_tensors_and_store_and_dropping_it_waits(tmp_path):
    spec = f"tiers(host(size=64KiB), disk(dir={tmp_path}, size=4MiB))"
    source, target = np.arange(64).reshape(8, 8).copy(), np.zeros((8, 8), np.int64)
    alive = weakref.ref(source)
    save = tenure.BlockStore(spec).save(SPACE, [1], tenure.Layout.strided([source]), [3])
    del source
    gc.collect()
    assert alive() is not None
    del save
    assert alive() is None
    tenure.BlockStore(spec).load(SPACE, [1], tenure.Layout.strided([target]), [0])
    assert target[0].tolist() == list(range(24, 32))


@pytest.mark.parametrize("kind", [*lenders.NAMING, lenders.Dlpack])
def test_copies_come_after_the_work_of_the_tensor_s_owner(cuda, monkeypatch, store, kind):
    lent = lenders.make(kind, cuda, monkeypatch)
    layout = tenure.Layout.strided([lent.tensor])
    lent.switch()
    lent.write(2)
    store.save(SPACE, range(lenders.SIZE), layout, range(lenders.SIZE)).wait()
    lent.write(3)
    store.load(SPACE, range(lenders.SIZE), layout, range(lenders.SIZE)).wait()
    assert lent.read() == 2


class Stalled:
    """Starts saves that wait for a stream, which stands still until `release`."""

    def __init__(self, cuda, store):
        self._cuda, self._store, self._stream = cuda, store, cuda.stream()
        memory = tenure.Source("cuda:0").allocate(64)
        self._layout = tenure.Layout.strided([memory.cast("uint8", (8, 8))])
        cuda.driver.stand_in_hold_stream(ctypes.c_void_p(self._stream))
        cuda.write(memory.address, 7, 64, self._stream)

    def save(self, key=1):
        return self._store.save(SPACE, [key], self._layout, [0], stream=self._stream)

    def release(self):
        self._cuda.driver.stand_in_release_stream(ctypes.c_void_p(self._stream))


@pytest.fixture
def stalled(cuda, store):
    made = Stalled(cuda, store)
    yield made
    made.release()


def test_a_wait_lets_other_threads_run_and_ends_at_ctrl_c(stalled, ctrl_c):
    save = stalled.save()
    assert (save.done(), save.wait(0.01), save.statuses) == (False, False, [BlockStatus.PENDING])
    ctrl_c(save.wait)
    threading.Timer(0.01, stalled.release).start()
    assert (save.wait(), save.statuses) == (True, [BlockStatus.DONE])


def test_ctrl_c_cancels_a_transfer_that_is_being_dropped(stalled, store, ctrl_c):
    saves = [stalled.save()]
    ctrl_c(lambda: (saves.clear(), len(saves)))  # the second call lets the exception surface
    stalled.release()
    store.flush()
    assert store.lookup(SPACE, [1]) == 0


def test_many_awaits_share_one_descriptor_and_leave_the_loop_free(stalled):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    async def main():
        saves = [stalled.save(key) for key in range(100)]
        before = descriptors()
        together = asyncio.gather(*saves)
        await asyncio.sleep(0.01)
        assert (together.done(), descriptors()) == (False, before + 1)
        stalled.release()
        assert await together == saves
        assert await saves[0] is saves[0]
        assert all(save.statuses == [BlockStatus.DONE] for save in saves)

    asyncio.run(main())


def test_cancelling_a_task_cancels_its_transfer(stalled):
    async def main():
        save, other = stalled.save(), asyncio.ensure_future(stalled.save(2))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(save, 0.01)
        assert (save.done(), save.statuses, save.failed) == (True, [BlockStatus.CANCELLED], [0])
        stalled.release()
        assert (await other).failed == []

    asyncio.run(main())


def test_python_may_end_or_fork_with_transfers_under_way(script):
    code = """
        import os, threading, numpy as np, tenure
        store, space = tenure.BlockStore("tiers(host(size=16MiB))"), tenure.Namespace()
        def save(first):
            layout = tenure.Layout.strided([np.ones((64, 65536), np.uint8)])
            return store.save(space, range(first, first + 64), layout, range(64))
        def churn():
            for first in range(0, 2**60, 64):
                save(first).cancel() if first % 128 else save(first)
        kept = save(-64)
        if os.fork() == 0:
            del kept
            os._exit(0)
        print(os.wait()[1])
        threading.Thread(target=churn, daemon=True).start()
        kept = [save(-64 * number) for number in range(2, 6)]
    """
    assert script(code, slow_exit=True, PYTHONWARNINGS="ignore") == "0\n"
