import numpy as np
import pytest
import tenure
from hypothesis import given, settings
from hypothesis import strategies as st

MAKERS = {
    "pool": tenure.Pool,
    "arena": lambda: tenure.Arena(tenure.Source("host").allocate("64MiB")),
    "cache": tenure.Cache,
    "persistent": tenure.PersistentPool,
    "streams": lambda: tenure.open_allocator("streams(host)"),
    "stacked": lambda: tenure.Cache(tenure.Source(tenure.Pool("shm"))),
    "borrowed": lambda: tenure.Pool(tenure.Source(tenure.borrow(np.empty(2**26, np.uint8)))),
}


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 300_000), st.booleans()), max_size=20))
def test_buffers_keep_their_contents_and_are_counted(name, steps):
    allocator = MAKERS[name]()
    live = {}
    for mark, (size, frees) in enumerate(steps):
        live[mark] = allocator.allocate(size)
        live[mark].fill(mark)
        if frees:
            live.pop(list(live)[size % len(live)]).close()
        assert allocator.stats()["live_bytes"] == sum(buffer.size for buffer in live.values())
    assert all((np.asarray(buffer) == mark).all() for mark, buffer in live.items())
    allocator.check()
    live.clear()
    assert allocator.stats()["live_bytes"] == 0


@pytest.mark.parametrize("name", MAKERS)
def test_a_closed_allocator_refuses_and_its_buffers_go_on(name):
    with MAKERS[name]() as allocator:
        assert allocator.name in repr(allocator)
        assert allocator.try_allocate(allocator.capacity + 1) is None
        buffer = allocator.allocate(16)
    allocator.close()
    assert allocator.closed
    assert "closed" in repr(allocator)
    for use in [lambda: allocator.allocate(1), allocator.stats, allocator.trim]:
        with pytest.raises(tenure.InvalidArgumentError, match="closed"):
            use()
    buffer.fill(1)
    assert buffer.tobytes() == b"\1" * 16


def test_closing_gives_back_what_is_free_and_the_last_buffer_the_rest():
    source = tenure.Source("host")
    with tenure.Cache(source) as cache:
        kept = cache.allocate(4096)
        cache.allocate(8192).close()
        assert source.used == 4096 + 8192
    assert source.used == 4096
    kept.close()
    assert source.used == 0


def test_running_out_is_a_memory_error_that_explains_itself():
    pool = tenure.open_allocator("pool(host, limit=8MiB)")
    assert isinstance(pool, tenure.Pool)
    with pool.allocate("6MiB"):
        assert pool.try_allocate("6MiB") is None
        with pytest.raises(MemoryError, match=r"6\.00 MiB") as caught:
            pool.allocate("6MiB")
    assert isinstance(caught.value, tenure.Error)
    assert caught.value.code is tenure.ErrorCode.OUT_OF_MEMORY
    reserved = pool.stats()["reserved_bytes"]
    assert pool.trim() == reserved > 0
    assert pool.try_allocate(0).size == 0


def test_a_bad_spec_is_pointed_at():
    with pytest.raises(ValueError, match="limit") as caught:
        tenure.open_allocator("pool(host, limt=1g)")
    assert caught.value.code is tenure.ErrorCode.INVALID_CONFIGURATION
    assert tenure.open_allocator("pool").place == "sim"
    assert tenure.format_size(tenure.parse_size("1.5 GiB")) == "1.50 GiB"


def test_streams_are_registered_and_retired():
    pool = tenure.Pool("sim")
    pool.register_stream(7)
    with pytest.raises(ValueError, match="already"):
        pool.register_stream(7)
    assert pool.allocate(1, stream=7).stream == 7
    pool.retire_stream(7)
    with pytest.raises(tenure.NotFoundError):
        pool.retire_stream(7)


def test_an_arena_hands_out_runs_of_pages():
    storage = tenure.Source("host").allocate(10 * 4096 + 1)
    arena = tenure.Arena(storage)
    first, second = arena.allocate(4097), arena.allocate(3 * 4096)
    assert (first.address, arena.offset_of(second.view(1))) == (storage.address, 8193)
    assert (arena.pages, arena.page_size, arena.free_pages) == (10, 4096, 5)
    first.close()
    assert (arena.free_pages, arena.largest_free_run) == (7, 5 * 4096)
    assert arena.try_allocate(6 * 4096) is None
    with pytest.raises(ValueError, match="0 bytes"):
        arena.allocate(0)
    with pytest.raises(tenure.NotFoundError):
        arena.offset_of(tenure.borrow(b"elsewhere"))
    with pytest.raises(ValueError, match="power of two"):
        tenure.Arena(storage, page_size=3000)


def test_a_cache_reuses_zeroes_and_bypasses():
    cache = tenure.Cache(per_size=1)
    with cache.acquire(100) as buffer, cache.acquire(100):
        buffer.fill(1)
        address = buffer.address
    assert cache.cached_buffers(100) == 1
    again = cache.acquire(100, zeroed=True)
    assert (again.address, again.tobytes()) == (address, bytes(100))
    cache.acquire(100, bypass=True).close()
    assert cache.stats().items() >= {"hits": 1, "misses": 2, "cached_buffers": 0}.items()
    assert isinstance(tenure.open_allocator("cache(host)"), tenure.Cache)


def test_the_process_has_one_cache_for_each_device():
    with tenure.cache_for("cpu") as cache:
        address = cache.acquire(12345).address
    assert tenure.cache_for("HOST").acquire(12345).address == address


def test_a_cache_of_a_mapped_file_gives_read_only_buffers(write):
    buffer = tenure.cache_for(f"file(path={write(b'weights')})").acquire(6)
    assert (bytes(buffer), memoryview(buffer).readonly) == (b"weight", True)


def test_stream_arenas_keep_both_limits():
    with tenure.StreamArenas("host", per_stream=200, limit=300) as arenas:
        for stream in [5, 0]:
            arenas.register_stream(stream)
        arenas.allocate(200).fill(1)
        for stream, size in [(0, 1), (5, 200)]:
            with pytest.raises(MemoryError):
                arenas.allocate(size, stream=stream)
        arenas.allocate(100, stream=5)
        assert (arenas.streams, arenas.used(5), arenas.used()) == ([0, 5], 100, 300)
        arenas.reset()
        assert arenas.allocate(100, zeroed=False).tobytes() == b"\1" * 100
        arenas.reset()
        assert arenas.allocate(100).tobytes() == bytes(100)
        arenas.unregister_stream(5)
        arenas.reset(5)
        with pytest.raises(ValueError, match="not registered"):
            arenas.allocate(1, stream=5)
        arenas.reset()
        reserved = arenas.stats()["reserved_bytes"]
        assert arenas.trim() == reserved > 0
        arenas.check()
    with pytest.raises(ValueError, match="closed"):
        arenas.allocate(1)


@pytest.mark.parametrize("end", ["reset", "unregister_stream"])
@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, tenure.borrow, tenure.Source])
def test_a_reset_closes_views_and_is_refused_under_an_export(end, export):
    arenas = tenure.StreamArenas("host")
    arenas.register_stream(0)
    arenas.register_stream(1)
    view, other = arenas.allocate(8).cast("int32"), np.asarray(arenas.allocate(8, stream=1))
    held = export(view)
    with pytest.raises(tenure.InUseError, match="stream 0"):
        getattr(arenas, end)(0)
    assert (view.closed, arenas.used(0)) == (False, 8)
    with pytest.raises(ValueError, match="cannot leave"):
        view.stream = 1
    del held
    getattr(arenas, end)(0)
    assert (view.closed, arenas.used(0)) == (True, 0)
    with pytest.raises(ValueError, match="reset"):
        view.fill(1)
    arenas.close()
    assert not other.any()
