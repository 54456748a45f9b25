"""What only the pool can do."""

import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import capsules
import numpy as np
import pytest
import tenure

MiB = 2**20


def test_the_limit_can_change():
    pool = tenure.Pool(limit="4MiB", lanes=False)
    assert pool.try_allocate("6MiB") is None
    pool.set_limit(None)
    pool.allocate("6MiB").close()
    pool.set_limit("2MiB")
    assert pool.stats()["reserved_bytes"] <= pool.stats()["limit_bytes"] == 2 * MiB
    pool.reset_peaks()
    assert pool.stats()["peak_live_bytes"] == 0


def test_a_frozen_pool_serves_only_what_it_reserved():
    pool = tenure.Pool("sim", reserve="16MiB", freeze=True, slack=0, stitching=False, wait=False)
    calls = pool.stats()["driver_calls"]
    with pool.allocate("10MiB"):
        assert pool.try_allocate("10MiB") is None
    assert (pool.trim(), pool.stats()["driver_calls"]) == (0, calls)
    pool.thaw()
    pool.reserve("32MiB")
    pool.freeze()
    assert pool.try_allocate("30MiB") is not None
    assert pool.try_allocate("40MiB") is None


@pytest.mark.parametrize("size", [MiB // 2, 2 * MiB], ids=["with the GIL", "without"])
def test_a_pressure_callback_frees_declines_or_raises(size):
    pool = tenure.Pool(limit="4MiB")
    spare = []
    while buffer := pool.try_allocate(size):
        spare.append(buffer)
    asked = []

    def relieve(wanted):
        asked.append(wanted)
        spare.pop().close()
        return True

    pool.on_pressure(relieve)
    with pool.allocate(size):
        assert asked == [size]
        pool.on_pressure(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pool.allocate(size)
        for callback in [lambda _: None, None]:
            pool.on_pressure(callback)
            with pytest.raises(MemoryError):
                pool.allocate(size)
    pool.check()


def test_a_callback_that_leads_back_to_its_pool_is_collected():
    class Model:
        def __init__(self, source):
            self.pool = tenure.Pool(source)
            self.weights = self.pool.allocate(1)
            self.pool.on_pressure(self.evict)

        def evict(self, size):
            return False

    source = tenure.Source("host")
    model = weakref.ref(Model(source))
    gc.collect()
    assert (model(), source.used) == (None, 0)


def test_a_daemon_thread_may_be_in_the_callback_at_exit(script):
    code = """
        import tenure, threading, time
        pool, inside = tenure.Pool(limit="4MiB"), threading.Event()
        pool.on_pressure(lambda size: inside.set() or time.sleep(0.001) or True)
        held = pool.allocate("4MiB")
        def forever():
            while True:
                pool.try_allocate("4MiB")
        threading.Thread(target=forever, daemon=True).start()
        print(inside.wait())
    """
    assert script(code, slow_exit=True) == "True\n"


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("source", ["host", "shm", "cuda:0"])
def test_a_paused_tag_keeps_its_addresses_and_refuses_use(source):
    pool = tenure.Pool(source)
    with tenure.tag("weights"):
        weights = pool.allocate("8MiB")
    other, address = pool.allocate(100), weights.address
    weights.fill(3)
    assert pool.tag_stats()["weights"] == {"blocks": 1, "live_bytes": 8 * MiB, "paused_bytes": 0}

    assert pool.pause("weights", save=True) == 8 * MiB
    assert pool.tag_stats()["weights"]["paused_bytes"] == 8 * MiB
    assert (weights.mapped, other.mapped) == (False, True)
    with pytest.raises(tenure.AccessError, match="'weights' is paused"):
        weights.view(4, 4).tobytes()
    with tenure.tag("weights"):
        pool.allocate(100).fill(1)

    pool.set_limit("4MiB")
    with pytest.raises(MemoryError):
        pool.resume("weights")
    assert not weights.mapped
    pool.set_limit(None)
    assert pool.resume("weights") == 8 * MiB
    assert (weights.address, weights.tobytes()) == (address, b"\3" * 8 * MiB)


def test_an_array_comes_back_with_its_tag():
    pool = tenure.Pool()
    with tenure.tag("kv_cache"):
        array = np.asarray(pool.empty(MiB, "int32"))
    array[:] = 5
    pool.pause("kv_cache", save=True, force=True)
    pool.resume("kv_cache")
    assert (array == 5).all()


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("source", "export"),
    [
        ("shm", np.asarray),
        ("shm", memoryview),
        ("shm", np.from_dlpack),
        ("shm", lambda view: np.asarray(view.view(8, 8).cast("int32"))),
        ("shm", tenure.borrow),
        ("shm", tenure.Arena),
        ("shm", tenure.Source),
        ("shm", lambda view: tenure.Layout.contiguous(view, layers=1, part_size=4096)),
        ("cuda:0", lambda view: view.__dlpack__()),
        ("cuda:0", lambda view: (view, view.__cuda_array_interface__)),
    ],
)
@pytest.mark.parametrize("holder", ["block", "growing buffer", "graph"])
def test_a_tag_is_not_paused_under_an_export(cuda, source, export, holder):
    pool = tenure.Pool(source)
    with tenure.tag("kv"):
        owner = pool.allocate("2MiB") if holder == "block" else None
        growing, graphs = tenure.GrowingBuffer(pool, "2MiB"), tenure.GraphMemory(pool)
    if holder == "growing buffer":
        growing.resize("2MiB")
        owner = growing.view()
    elif holder == "graph":
        with graphs.capture(stream := cuda.stream()):
            owner = pool.allocate("2MiB", stream=stream)
    untagged = np.asarray(pool.allocate(8)) if source == "shm" else None
    owner.fill(7)
    exported = export(owner.view())
    with pytest.raises(tenure.InUseError, match="cannot pause 'kv'"):
        pool.pause("kv")
    assert owner.view(MiB, 1).tobytes() == b"\7"
    del exported
    assert pool.pause("kv") == 2 * MiB
    with pytest.raises(BufferError, match="'kv' is paused"):
        export(owner.view())
    del untagged


def test_a_tag_is_not_paused_under_another_allocator():
    pool = tenure.Pool()
    cache = tenure.Cache(tenure.Source(pool))
    with tenure.tag("kv"):
        cache.allocate("4MiB").close()
    with pytest.raises(tenure.InUseError):
        pool.pause("kv")
    cache.trim()
    assert pool.pause("kv") == 0


def test_only_its_own_thread_pauses_a_tag_that_is_being_allocated():
    pool, refusals = tenure.Pool(limit="4MiB"), []

    def relieve(_size):
        with ThreadPoolExecutor(1) as thread:
            refusals.append(type(thread.submit(pool.pause, "kv").exception()))
        return pool.pause("kv") != 0

    pool.on_pressure(relieve)
    with tenure.tag("kv"):
        first, second = pool.allocate("4MiB"), pool.allocate("4MiB")
    assert (first.mapped, second.mapped, refusals) == (False, True, [tenure.InUseError])


def test_a_pause_that_fails_leaves_its_views_usable():
    pool = tenure.Pool()
    with tenure.tag("kv"):
        buffer = pool.allocate(8)
    pool.freeze()
    with pytest.raises(tenure.Error, match="frozen"):
        pool.pause("kv")
    buffer.fill(1)
    assert buffer.tobytes() == b"\1" * 8


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(("source", "kind"), [("cuda:0", "pages"), ("pinned", "storage")])
def test_the_backing_of_a_buffer_covers_it(source, kind):
    pool = tenure.Pool(source)
    buffer = pool.allocate("5MiB")
    backing = pool.backing_of(buffer)
    assert backing == pool.backing_of(buffer.address + 1)
    assert (backing["kind"], backing["allocations"] > 1) == (kind, kind == "pages")
    assert 0 <= buffer.address - backing["address"] <= backing["size"] - buffer.size
    with pytest.raises(tenure.NotFoundError):
        pool.backing_of(1)


def test_a_marked_stream_is_waited_for_before_reuse(cuda):
    own, other = cuda.stream(), cuda.stream()
    pool = tenure.Pool("cuda:0", limit="2MiB")
    with pool.allocate("2MiB", stream=own) as buffer:
        buffer.mark_used(other)
        managed = capsules.consume(buffer, stream=other)
    cuda.write(managed.tensor.data, 1, 512, other)
    capsules.delete(managed)
    assert cuda.pending(other) == 1
    again = pool.allocate("2MiB", stream=own).view(0, 512)
    again.fill(2)
    assert again.tobytes() == b"\2" * 512


def test_a_graph_s_memory_stays_its_own(cuda):
    pool, stream = tenure.Pool("cuda:0"), cuda.stream()
    graph, launchable = ctypes.c_void_p(), ctypes.c_void_p()
    with tenure.GraphMemory(pool) as memory:
        with memory.capture(stream):
            cuda.call("cuStreamBeginCapture_v2", stream, 0)
            with pool.allocate("2MiB", stream=stream) as scratch:
                scratch.fill(7)
                result = pool.allocate(8, stream=stream)
                tenure.copy(result, scratch.view(0, 8))
            cuda.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        assert memory.size >= 2 * MiB
        later = pool.allocate("2MiB", stream=stream)
        later.fill(1)
        cuda.call("cuGraphInstantiateWithFlags", ctypes.byref(launchable), graph, 0)
        cuda.call("cuGraphLaunch", launchable, stream)
        assert (result.tobytes(), later.view(0, 8).tobytes()) == (b"\7" * 8, b"\1" * 8)
        cuda.call("cuGraphExecDestroy", launchable)
        cuda.call("cuGraphDestroy", graph)
        result.close()
        memory.release(stream)
        assert pool.stats()["graph_bytes"] == 0
    with pytest.raises(ValueError, match="closed"):
        memory.capture()


def test_an_exception_aborts_a_graph_capture():
    pool = tenure.Pool("sim")
    memory = tenure.GraphMemory(pool)
    capture = memory.capture()
    capture.add_stream(5)
    pool.allocate("4MiB", stream=5).close()
    assert memory.size > 0
    with pytest.raises(KeyError), capture:
        raise KeyError
    assert memory.size == 0
    with pytest.raises(ValueError, match="over"):
        capture.add_stream(6)


def test_a_growing_buffer_keeps_its_address_and_its_exports():
    with tenure.Pool("shm", limit="16MiB") as pool:
        growing = tenure.GrowingBuffer(pool, "1GiB")
    growing.resize(100)
    head = np.asarray(growing.view())
    head[:] = 4
    growing.resize("8MiB")
    assert (growing.size, growing.max_size) == (8 * MiB, 2**30)
    assert (growing.address, growing.view(99, 1).tobytes()) == (head.ctypes.data, b"\4")
    assert not growing.try_resize("32MiB")
    with pytest.raises(MemoryError):
        growing.resize("32MiB")
    for beyond in [lambda: growing.resize("2GiB"), lambda: growing.view(1, "8MiB")]:
        with pytest.raises(IndexError):
            beyond()

    tail = growing.view("6MiB")
    export = np.from_dlpack(tail)
    with pytest.raises(tenure.InUseError):
        growing.resize(100)
    assert (growing.size, tail.closed) == (8 * MiB, False)
    del export
    growing.resize(100)
    growing.resize("8MiB")
    assert (tail.closed, growing.view("6MiB").closed) == (True, False)
    growing.close()
    assert (head == 4).all()


def test_a_growing_buffer_pauses_with_its_tag():
    pool = tenure.Pool("shm")
    with tenure.tag("kv_cache"):
        growing = tenure.GrowingBuffer(pool, "1GiB")
    growing.resize("2MiB")
    growing.view().fill(1)
    pool.pause("kv_cache", save=True)
    with pytest.raises(tenure.AccessError):
        growing.view().fill(2)
    pool.resume("kv_cache")
    assert growing.view(0, 2).tobytes() == b"\1\1"
