import gc
import shutil
import textwrap
import threading
import weakref

import numpy as np
import pytest
import tenure

SPACE = tenure.Namespace("model", dtype="float16")


def block(value, size=64):
    return np.full(size, value, np.uint8)


def read(store, key, space=SPACE):
    with store.lease(space, key) as lease:
        return lease.view().tobytes()


@pytest.fixture
def store():
    with tenure.BlockStore("tiers(host(size=256))", 64, timeout=0.01) as opened:
        yield opened


def test_put_lookup_lease_and_erase(store):
    assert store.put(SPACE, 1, block(1))
    assert store.put(SPACE, 2, bytes(block(2)), parent=1)
    assert not store.put(SPACE, 2, block(9), parent=1)
    assert store.lookup(SPACE, [1, 2, 3]) == store.prefetch(SPACE, np.array([1, 2, 3])) == 2
    target = np.zeros(16, np.float32)
    with store.lease(SPACE, 2) as lease:
        lease.copy_to(target)
        assert not np.asarray(lease.view()).flags.writeable
        with pytest.raises(tenure.AccessError):
            lease.copy_to(bytes(64))
    assert target.tobytes() == bytes(block(2))
    assert store.erase(SPACE, 2)
    assert (store.holds(SPACE, 1, 0), store.holds(SPACE, 2, 0)) == (True, False)
    assert store.try_lease(SPACE, 2) is None
    with pytest.raises(tenure.NotFoundError):
        store.lease(SPACE, 2)
    (stats,) = store.stats()
    assert [stats[name] for name in ("name", "capacity", "hits", "misses")] == ["host", 4, 2, 1]


def test_a_namespace_keeps_its_blocks_to_itself(store):
    store.put(SPACE, 1, block(1))
    assert len({SPACE, tenure.Namespace("model", dtype=np.float16)}) == 1
    for change in ({"dtype": "float32"}, {"adapter": "a"}, {"rank": 1}, {"engine": "flash"}):
        assert store.lookup(tenure.Namespace("model", **{"dtype": "float16"} | change), [1]) == 0


@pytest.mark.parametrize(
    ("key", "same", "other"),
    [
        (-1, 2**64 - 1, 2**128 - 1),
        (np.int64(-(2**63)), 2**63, 0),
        (2**100 + 5, (2**100 + 5).to_bytes(16, "little"), 5),
        (b"\x01\x02", 0x201, b"\x02\x01"),
    ],
)
def test_a_key_has_several_forms(store, key, same, other):
    store.put(SPACE, key, block(1))
    assert store.lookup(SPACE, iter([same, other])) == 1


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda store: store.lookup(SPACE, [2**128]), ValueError),
        (lambda store: store.lookup(SPACE, [-(2**63) - 1]), ValueError),
        (lambda store: store.lookup(SPACE, [bytes(65)]), ValueError),
        (lambda store: store.lookup(SPACE, [1.0]), TypeError),
        (lambda store: store.lookup(SPACE, b"one key"), TypeError),
        (lambda store: store.put(SPACE, 1, block(1, 65)), ValueError),
        (lambda store: store.put(SPACE, 1, block(1, 128)[::2]), ValueError),
        (lambda store: store.draft(tier=3), tenure.Error),
        (lambda _: tenure.BlockStore([block(0)]), ValueError),
        (lambda _: tenure.BlockStore(["host(size=1MiB)"], 64, eviction="fifo"), ValueError),
        (lambda _: tenure.BlockStore(["host(size=1MiB)"], 64, timeout=-1), ValueError),
        (lambda _: tenure.BlockStore([bytes(64)], 64), tenure.AccessError),
        (lambda _: tenure.BlockStore(block(0), 64), TypeError),
        (lambda _: tenure.BlockStore([], 64), ValueError),
    ],
)
def test_bad_arguments_are_refused(store, call, error):
    with pytest.raises(error):
        call(store)


def test_an_export_keeps_its_block_past_the_lease_and_the_store(store):
    store.put(SPACE, 1, block(1))
    with store.lease(SPACE, 1) as lease:
        array = np.asarray(lease.view())
    with pytest.raises(ValueError, match="closed"):
        lease.view()
    store.erase(SPACE, 1)
    for key in range(2, 12):
        store.put(SPACE, key, block(key))
    assert store.stats()[0]["held"] == 1
    store.close()
    assert (array == 1).all()
    with pytest.raises(ValueError, match="closed"):
        store.flush()


def test_nothing_can_write_to_a_draft_once_it_is_published(store):
    with store.draft() as draft:
        view = draft.view()
        array = np.asarray(view)
        array[:] = 5
        with pytest.raises(tenure.InUseError):
            store.publish(draft, SPACE, 1)
        del array
        with store.publish(draft, SPACE, 1) as lease:
            assert lease.view().tobytes() == bytes(block(5))
            assert (draft.closed, view.closed) == (True, True)
    del view
    assert store.stats()[0]["held"] == 0


def test_a_tier_of_held_slots_raises_by_the_deadline(store):
    drafts = [store.draft() for _ in range(4)]
    with pytest.raises(tenure.OutOfMemoryError):
        store.put(SPACE, 1, block(1))
    drafts[0].close()
    assert store.put(SPACE, 1, block(1))


def test_a_wait_for_room_lets_other_threads_run():
    store = tenure.BlockStore(["host(size=64)"], 64, timeout=60)
    draft, started = store.draft(), threading.Event()
    closer = threading.Thread(target=lambda: (started.wait(), draft.close()))
    closer.start()
    started.set()
    assert store.put(SPACE, 1, block(1))
    closer.join()


def test_the_engine_s_tensors_are_a_tier_that_a_disk_fills_again(tmp_path):
    def start():
        layers = [np.zeros((2, 3, 8), np.float16) for _ in range(4)]  # [K or V][block][...]
        layout = tenure.Layout.per_layer(layers, layers=4, part_size=16)
        assert (layout.blocks, layout.block_size, layout.is_contiguous) == (3, 128, False)
        assert layout.part(2, 3, 1).address == layers[3][1, 2].ctypes.data
        return layers, tenure.BlockStore([layout, f"disk(dir={tmp_path}, size=1MiB)"])

    values = np.arange(64, dtype=np.float16).reshape(4, 2, 8)
    layers, store = start()
    with store, store.draft() as draft:
        draft.copy_from(values)
        assert (layers[3][:, draft.slot] == values[3]).all()
        store.publish(draft, SPACE, 7).close()
        store.flush()
        with pytest.raises(ValueError, match="in use"):
            start()
    layers, store = start()
    with store, store.lease(SPACE, 7) as lease:
        assert (np.stack([layer[:, lease.slot] for layer in layers]) == values).all()
        assert lease.part(2, 1).tobytes() == values[2, 1].tobytes()


def test_a_store_keeps_a_tensor_alive_for_just_as_long_as_it_needs_it():
    tensor = np.zeros((4, 64), np.uint8)
    alive, store = weakref.ref(tensor), tenure.BlockStore([tensor], 64)
    store.put(SPACE, 1, block(3))
    assert tensor.sum() == 3 * 64
    del tensor
    assert read(store, 1) == bytes(block(3))
    store.close()
    gc.collect()
    assert alive() is None


def test_blocks_on_a_device_follow_their_streams(cuda, tmp_path):
    writing, reading = cuda.stream(), cuda.stream()
    spec = f"tiers(cuda:0(size=128), disk(dir={tmp_path}, size=1MiB))"
    with tenure.BlockStore(spec, 64) as store, tenure.Source("cuda:0").allocate(64) as source:
        for key in range(5):
            source.fill(key, stream=writing)
            store.put(SPACE, key, source, stream=writing)
        for key in range(5):
            with store.lease(SPACE, key, stream=reading) as lease:
                assert cuda.read(lease.view().address, 64, reading) == bytes(block(key))


def test_a_store_that_is_open_at_exit_finishes_its_writes(script, tmp_path):
    code = f"""
        import tenure
        store = tenure.BlockStore([bytearray(256), "disk(dir={tmp_path}, size=1MiB)"], 64)
        print(store.lookup(tenure.Namespace(), [1]))
        store.put(tenure.Namespace(), 1, bytes(64))
        lease = store.lease(tenure.Namespace(), 1)
    """
    assert script(code) + script(code) == "0\n1\n"


FILL_A_STORE = """
    import atexit, multiprocessing, sys, threading, time, tenure
    def put(first):
        for key in range(first, first + 200):
            store.put(tenure.Namespace(), key, bytes(1 << 16))
    def fill():
        global store
        threading.Thread(target=lambda: time.sleep(1000), daemon=True).start()
        store = tenure.BlockStore("tiers(host(size=32MiB), disk(dir={}, size=32MiB))", 1 << 16)
        put(0)
    def fill_late():
        threading.Thread(target=lambda: (threading.main_thread().join(), fill())).start()
"""


@pytest.mark.parametrize(
    ("ending", "count"),
    [
        ("fill(); sys.exit()", 200),
        ("atexit.register(put, 200); fill()", 400),
        ("multiprocessing.get_context('fork').Process(target=fill).start()", 200),
        ("multiprocessing.get_context('fork').Process(target=fill_late).start()", 200),
        ("fill(); threading.Thread(target=store.close, daemon=True).start()", 200),
    ],
)
def test_a_normal_exit_keeps_what_was_put(script, tmp_path, ending, count):
    script(f"{FILL_A_STORE.format(tmp_path)}\n    {ending}")
    with tenure.BlockStore(f"tiers(disk(dir={tmp_path}, size=32MiB))", 1 << 16) as store:
        assert store.stats()[0]["blocks"] == count


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_a_child_keeps_what_it_put_in_a_store_that_its_main_module_opens(script, tmp_path, method):
    program = tmp_path / "program.py"
    code = f"""
    if __name__ == "__main__":
        child = multiprocessing.get_context("{method}").Process(target=put, args=(200,))
        child.start()
        child.join()
    elif multiprocessing.current_process().name != "MainProcess":
        fill()
    """
    program.write_text(textwrap.dedent(FILL_A_STORE.format(tmp_path / "kv") + code))
    script(f"import runpy; runpy.run_path('{program}', run_name='__main__')")
    with tenure.BlockStore(f"tiers(disk(dir={tmp_path}/kv, size=32MiB))", 1 << 16) as store:
        assert store.stats()[0]["blocks"] == 400


def test_a_second_close_waits_for_the_first(tmp_path):
    spec = f"tiers(host(size=32MiB), disk(dir={tmp_path}, size=32MiB))"
    store = tenure.BlockStore(spec, 1 << 16)
    for key in range(200):
        store.put(SPACE, key, bytes(1 << 16))
    first = threading.Thread(target=store.close)
    first.start()
    store.close()
    with tenure.BlockStore(spec, 1 << 16) as again:
        assert again.stats()[1]["blocks"] == 200
    first.join()


def test_closing_tells_of_what_is_lost_but_hides_no_other_exception(tmp_path, capfd):
    def doomed():
        store = tenure.BlockStore(f"tiers(disk(dir={tmp_path}/kv, size=1MiB))", 64)
        store.put(SPACE, 1, block(1))
        shutil.rmtree(tmp_path / "kv")
        return store

    with pytest.raises(tenure.TransferError, match="removed"), doomed() as store:
        pass
    assert store.closed
    assert capfd.readouterr().err == ""
    with pytest.raises(KeyError), doomed():
        raise KeyError
    doomed()
    assert capfd.readouterr().err.count("has been removed") == 2


def test_ctrl_c_ends_a_wait_for_room(ctrl_c):
    with tenure.BlockStore(["host(size=64)", "host(size=128)"], 64, timeout=600) as store:
        store.put(SPACE, 1, block(1))
        with store.draft():
            ctrl_c(lambda: store.put(SPACE, 2, block(2)))
            ctrl_c(lambda: store.lease(SPACE, 1))
            ctrl_c(store.draft)
        assert read(store, 1) == bytes(block(1))
