import itertools
import pickle

import pytest
import tenure
from hypothesis import given
from hypothesis import strategies as st

KINDS = ["host", "shm", "pinned", "cuda:0", "cuda:1", "unified:0", "disk(dir={})"]


@pytest.mark.usefixtures("cuda")
def test_bytes_pass_between_every_two_kinds(tmp_path):
    sources = [tenure.Source(kind.format(tmp_path)) for kind in KINDS]
    data = bytes(range(251)) * 17
    for first, second in itertools.product(sources, repeat=2):
        with first.allocate(len(data)) as a, second.allocate(len(data)) as b:
            tenure.copy(a, data)
            tenure.copy(b, a)
            b.view(5, 3).fill(0xAB)
            assert b.tobytes() == data[:5] + b"\xab" * 3 + data[8:], (first, second)
            assert (a.place, a.size) == (first.place, len(data))
    assert [source.used for source in sources] == [0] * len(sources)


@pytest.mark.parametrize("kind", ["null", "sim"])
def test_memory_with_no_bytes_reads_as_zeros(kind):
    storage = tenure.Source(kind).allocate(5)
    storage.fill(1)
    assert storage.tobytes() == bytes(5)
    assert not storage.host_accessible
    assert not storage.device_accessible
    with pytest.raises(BufferError, match="cannot address"):
        memoryview(storage)


def test_a_source_keeps_its_accounts():
    source = tenure.Source("host(capacity=1MiB)")
    with source.allocate("768 KiB") as storage:
        assert (source.capacity, source.used, source.available) == (2**20, 768 * 1024, 256 * 1024)
        assert source.try_allocate("512KiB") is None
        with pytest.raises(MemoryError) as caught:
            source.allocate("2MiB")
        assert caught.value.code is tenure.ErrorCode.TOO_LARGE
        assert repr(storage) == "<tenure.Storage of 768.00 KiB on host: uint8 (786432,)>"
    assert source.used == 0
    assert source.driver_calls > 0
    assert source.allocate(0).tobytes() == b""


def test_a_mapped_file_is_read_only(write):
    path = write(b"0123456789")
    with tenure.map_file(path, offset=2, size=5) as storage:
        assert (bytes(storage), storage.read_only, storage.place) == (b"23456", True, "file")
        with pytest.raises(tenure.AccessError) as caught:
            storage.view(1).fill(0)
        assert caught.value.code is tenure.ErrorCode.READ_ONLY
    with pytest.raises(IndexError):
        tenure.map_file(path, size=11)
    with pytest.raises(tenure.NotFoundError, match="missing"):
        tenure.map_file(bytes(path.parent) + b"/missing\xff")
    with pytest.raises(ValueError, match="null"):
        tenure.map_file(f"{path}\0other")


def test_a_named_disk_storage_persists(tmp_path):
    with tenure.open_disk(tmp_path / "kept", 4097, io_uring=False) as storage:
        storage.view(4090).fill(7)
        assert all(isinstance(note, str) for note in storage.notes)
    assert tenure.open_disk(tmp_path / "kept").tobytes() == bytes(4090) + b"\7" * 7


@given(st.lists(st.tuples(st.integers(0, 70), st.integers(0, 70) | st.just(2**64 - 1)), max_size=4))
def test_views_nest_as_slices_do(ranges):
    model = bytes(range(64))
    view = tenure.borrow(model)
    for offset, size in ranges:
        if offset + size > len(model):
            with pytest.raises(tenure.OutOfBoundsError):
                view.view(offset, size)
        else:
            view, model = view.view(offset, size), model[offset : offset + size]
        assert view.tobytes() == model


def test_a_view_outlives_its_closed_storage():
    source = tenure.Source("host")
    with source.allocate(100) as storage:
        view = storage.view(10, 4)
    assert storage.closed
    assert "closed" in repr(storage)
    storage.close()
    for use in [storage.tobytes, storage.view, storage.__enter__, lambda: storage.address]:
        with pytest.raises(ValueError, match="closed"):
            use()
    view.fill(3)
    assert view.tobytes() == b"\3" * 4
    view.close()
    assert source.used == 0


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda s: s.fill(256), ValueError, "0 to 255"),
        (lambda s: s.view(-1), ValueError, "not -1"),
        (lambda s: s.view(1.5), TypeError, "float"),
        (lambda s: s.view("12 parsecs"), ValueError, "parsecs"),
        (lambda s: s.view(13), IndexError, "offset 13"),
        (lambda s: s.cast("float64"), ValueError, "12 bytes"),
        (lambda s: s.cast("float32", (2, 2)), ValueError, "takes 16"),
        (lambda s: s.cast("float32", (2**62, 2**62, 0)), ValueError, "overflows"),
        (lambda s: s.cast("uint8", (1,) * 65), ValueError, "at most 64"),
        (lambda s: s.cast("flaot"), ValueError, "float32"),
        (lambda s: s.fill(0, stream="fast"), TypeError, "a stream"),
        (lambda s: tenure.copy(s, b"short"), ValueError, "5 bytes"),
        (lambda s: tenure.copy(bytes(12), s), tenure.AccessError, "read-only"),
        (lambda s: tenure.copy(s, [1]), TypeError, "list"),
        (lambda s: tenure.Source("hots"), ValueError, "host"),
        (lambda s: tenure.Source(3), TypeError, "int"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, text):
    storage = tenure.Source("host").allocate(12)
    with pytest.raises(error, match=text):
        call(storage)
    assert storage.tobytes() == bytes(12)


def test_every_code_has_an_exception_that_pickles():
    for code in tenure.ErrorCode:
        error = tenure._errors.error_for(code, "why")
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), copy.code, str(copy)) == (type(error), code, "why")
        assert isinstance(error, tenure.Error)
        assert isinstance(error, MemoryError) == (code <= tenure.ErrorCode.TOO_LARGE)


class Agent:
    def __init__(self, name, log):
        self.name, self.log = name, log

    def register_memory(self, memory):
        self.memory = memory
        return self

    def close(self):
        self.log.append(self.name)


def test_registrations_are_closed_newest_first_with_the_memory():
    log = []
    storage = tenure.Source("host").allocate(64)
    first = Agent("first", log)
    assert storage.register_with(first) is first
    assert (first.memory.address, first.memory.size) == (storage.address, 64)
    storage.add_registration("second", lambda address, size: Agent("second", log))
    storage.add_registration("plain", lambda address, size: (address, size))
    assert storage.registration("plain") == (storage.address, 64)

    with pytest.raises(tenure.Error) as caught:
        storage.register_with(first)
    assert caught.value.code is tenure.ErrorCode.ALREADY_REGISTERED
    with pytest.raises(ZeroDivisionError):
        storage.add_registration("failed", lambda address, size: 1 / 0)
    assert not storage.has_registration("failed")
    with pytest.raises(LookupError):
        storage.registration("failed")

    export = memoryview(storage)
    storage.close()
    assert log == []
    export.release()
    assert log == ["second", "first"]


@pytest.mark.parametrize("in_layout", [False, True])
def test_a_storage_keeps_its_registration_as_a_tier(in_layout):
    log = []
    storage = tenure.Source("host").allocate(256)
    storage.register_with(Agent("rank0", log))
    tier = tenure.Layout.contiguous(storage, layers=1, part_size=32) if in_layout else storage
    with tenure.BlockStore([tier], 64) as store, store.draft(), store.draft() as draft:
        descriptor = draft.view().descriptor()
        assert (descriptor.agent, descriptor.address) == ("rank0", storage.address + 64)
        storage.close()
        assert log == []
    del tier
    assert log == ["rank0"]


def test_a_descriptor_covers_one_buffer_and_serialises():
    storage = tenure.Source("host").allocate("40KiB")
    arena = tenure.Arena(storage)
    _first, second = arena.allocate(4096), arena.allocate(4096)
    with pytest.raises(tenure.NotFoundError):
        second.descriptor()
    storage.register_with(Agent("rank0", []))
    descriptor = second.descriptor()
    assert (descriptor.address, descriptor.size) == (storage.address + 4096, 4096)
    assert (descriptor.agent, descriptor.memory_type) == ("rank0", tenure.MemoryType.DRAM)

    descriptor.notification = b"\0done"
    data = descriptor.serialize()
    assert tenure.Descriptor.deserialize(data) == descriptor != second.descriptor()
    assert tenure.Descriptor.deserialize(data).notification == b"\0done"
    with pytest.raises(tenure.InvalidArgumentError):
        tenure.Descriptor.deserialize(data[:-1])
    descriptor.notification = None
    assert descriptor == second.descriptor()
