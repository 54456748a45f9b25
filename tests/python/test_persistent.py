import numpy as np
import pytest
import tenure


def test_slices_are_reused_by_padded_size():
    pool = tenure.PersistentPool(alignment=4, max_size="4KiB")
    assert pool.try_reserve(1025) is None
    address = pool.allocate(1025).address
    assert (pool.has_size(1028), pool.has_size(1024)) == (True, False)
    assert (pool.accepts(4096), pool.accepts(4097)) == (True, False)
    fresh, reused = pool.allocate_new(1025), pool.try_reserve(1027)
    assert reused.address == address != fresh.address
    fresh.close()
    assert pool.sizes() == {1028: (1, 2)}
    expected = {"live_slices": 1, "live_bytes": 1027, "padding_bytes": 1, "reserved_bytes": 2056}
    assert pool.report().items() >= expected.items()
    assert pool.trim() == 1028
    with pytest.raises(MemoryError):
        pool.allocate(4097)


def test_a_dry_run_takes_no_memory_until_a_slice_is_used():
    source = tenure.Source("host(capacity=1MiB)")
    pool = tenure.PersistentPool(source)
    with pool.dry_run():
        small, large = pool.empty(1024, "float32"), pool.allocate("768KiB")
        other = pool.allocate("768KiB")
    assert (source.used, small.mapped, pool.report()["unmapped_slices"]) == (0, False, 3)
    np.asarray(small)[:] = 1
    large.fill(1)
    assert (small.mapped, source.used) == (True, 4096 + 768 * 1024)
    with pytest.raises(MemoryError):
        other.fill(1)
    assert not other.mapped
    assert pool.allocate(1).mapped


def test_a_capture_holds_the_slices_that_were_used_inside():
    pool = tenure.PersistentPool()
    pool.allocate(1000).close()
    with pool.capture() as capture:
        address = pool.allocate(2000).address
        assert pool.trim() == 0
    assert [buffer.address for buffer in capture.buffers] == [address]
    assert pool.try_reserve(2000) is None
    del capture
    assert pool.try_reserve(2000).address == address


def test_an_exception_aborts_a_capture():
    pool = tenure.PersistentPool()
    capture = pool.capture()
    pool.allocate(2000).close()
    with pytest.raises(KeyError), capture:
        raise KeyError
    assert capture.buffers == []
    assert pool.try_reserve(2000) is not None


def test_a_failure_follows_the_work_that_needed_it():
    pool = tenure.PersistentPool()
    marks = tenure.FailureMarks(pool)
    a, b = pool.allocate(100), pool.allocate(100)
    failure = marks.run("load", [], [a], lambda: 1 / 0)
    assert (failure.work, failure.message) == ("load", "ZeroDivisionError: division by zero")
    assert marks.run("matmul", [a], [b], pytest.fail).skipped == ["matmul"]
    with pytest.raises(tenure.Error, match=r"load failed: .*; skipped matmul"):
        marks.read(b)

    assert marks.run("patch", [], [a.view(40, 20)], lambda: a.view(40, 20).fill(1)) is None
    assert marks.read(a.view(40, 20)).tobytes() == b"\1" * 20
    assert marks.find(a.view(0, 40)).work == "load"
    marks.note_write(a)
    assert marks.find(a) is None

    marks.mark(a, tenure.Failure(MemoryError("full"), "grow"))
    with pytest.raises(tenure.OutOfMemoryError, match="full"):
        marks.read(a)
    with pytest.raises(ValueError, match="PersistentPool"):
        marks.find(tenure.Pool().allocate(1))
    with pytest.raises(tenure.NotFoundError):
        marks.find(tenure.PersistentPool().allocate(1))


def test_an_interruption_marks_the_outputs_and_is_not_swallowed():
    def interrupted():
        raise KeyboardInterrupt

    pool = tenure.PersistentPool()
    marks, output = tenure.FailureMarks(pool), pool.allocate(1)
    with pytest.raises(KeyboardInterrupt):
        marks.run("step", [], [output], interrupted)
    assert marks.find(output).work == "step"


def test_a_late_handle_gives_its_slice_or_its_error():
    pool = tenure.PersistentPool(max_size=100)
    bound, failed = tenure.LateHandle(pool), tenure.LateHandle(pool)
    with pytest.raises(tenure.NotFoundError):
        bound.read()
    with pool.allocate(10) as buffer:
        buffer.fill(2)
        bound.bind(buffer)
    assert (bound.pending, failed.pending, bound.read().tobytes()) == (False, True, b"\2" * 10)

    with pytest.raises(MemoryError) as caught:
        pool.allocate(101)
    failed.fail(tenure.Failure(caught.value, "reserve"))
    with pytest.raises(MemoryError, match="reserve") as caught:
        failed.read()
    assert caught.value.code is tenure.ErrorCode.TOO_LARGE
