"""Memory passes to and from NumPy and Python's own types, and is never freed under them."""

import array
import ctypes
import hashlib
import io
import mmap
import pickle
import weakref

import capsules
import numpy as np
import pytest
import tenure
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

DTYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
]


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OnlyLegacyDlpack:
    def __init__(self, tensor):
        self.__dlpack__ = lambda stream=None: tensor.__dlpack__(stream=stream)
        self.__dlpack_device__ = tensor.__dlpack_device__


EXPORTS = {
    "asarray": np.asarray,
    "frombuffer": lambda view: np.frombuffer(view, np.uint8),
    "ndarray": lambda view: np.ndarray(view.shape, np.uint8, buffer=view),
    "ndarray on a memoryview": lambda view: np.ndarray(view.shape, np.uint8, memoryview(view)),
    "memoryview": memoryview,
    "ctypes": lambda view: (ctypes.c_uint8 * view.size).from_buffer(view),
    "pickle": lambda view: pickle.PickleBuffer(view).raw(),
    "dlpack": np.from_dlpack,
    "legacy dlpack": lambda view: np.from_dlpack(OnlyLegacyDlpack(view)),
    "borrow": tenure.borrow,
}


@pytest.mark.parametrize("how", EXPORTS)
@pytest.mark.parametrize("spec", ["pool", "cache", "persistent", "streams", "arena"])
def test_an_export_keeps_its_memory_when_all_else_is_closed(spec, how):
    options = ", size=4MiB" if spec == "arena" else ""
    with tenure.open_allocator(f"{spec}(host{options})") as allocator:
        with allocator.allocate(5000) as buffer:
            buffer.fill(7)
            export = EXPORTS[how](buffer)
        del buffer
        assert allocator.stats()["live_bytes"] == 5000
        allocator.allocate(5000).fill(9)
    del allocator
    assert bytes(export) == b"\7" * 5000


@pytest.mark.parametrize("how", EXPORTS)
def test_the_last_export_frees_it(how):
    pool = tenure.Pool()
    with pool.allocate(100) as buffer:
        export = EXPORTS[how](buffer)
    assert pool.stats()["live_bytes"] == 100
    del export
    if how == "ndarray":  # NumPy gives no sign that it is done
        del buffer
    assert pool.stats()["live_bytes"] == 0


@pytest.mark.parametrize("version", [None, (0, 8), (1, 0)])
def test_an_unused_capsule_frees_it(version):
    pool = tenure.Pool()
    capsule = pool.allocate(100).__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == (version == (1, 0))
    assert pool.stats()["live_bytes"] == 100
    del capsule
    assert pool.stats()["live_bytes"] == 0


def test_dlpack_gives_an_empty_tensor_no_address():
    storage = tenure.borrow(np.ones((4, 3))[2:2])
    managed = capsules.consume(storage)
    assert storage.address != 0
    assert (managed.tensor.data, managed.tensor.shape[:2]) == (0, [0, 3])
    capsules.delete(managed)


@given(st.sampled_from(DTYPES), npst.array_shapes(min_dims=0, min_side=0, max_dims=4))
def test_dtype_and_shape_pass_both_ways_with_no_copy(dtype, shape):
    buffer = tenure.Pool().empty(shape, np.dtype(dtype))
    assert (buffer.dtype, buffer.shape) == (dtype, shape)
    for seen in [np.asarray(buffer), np.from_dlpack(buffer)]:
        assert (seen.dtype, seen.shape, seen.nbytes) == (dtype, shape, buffer.size)
        assert seen.flags.c_contiguous
        assert seen.flags.writeable
        assert seen.ctypes.data == buffer.address or seen.size == 0
        for offer in [seen, OnlyDlpack(seen), OnlyLegacyDlpack(seen)]:
            back = tenure.borrow(offer)
            assert (back.dtype, back.shape, back.size) == (dtype, shape, buffer.size)
            assert back.address == buffer.address or seen.size == 0


@given(npst.basic_indices((4, 3, 5), allow_newaxis=True), st.booleans())
def test_just_the_contiguous_arrays_are_borrowed(index, transposed):
    part = np.asarray(np.arange(60, dtype=np.int16).reshape(4, 3, 5)[index])
    part = part.T if transposed else part
    for offer in [part, OnlyDlpack(part)]:
        if part.flags.c_contiguous:
            assert tenure.borrow(offer).tobytes() == part.tobytes()
        else:
            with pytest.raises(ValueError, match="not contiguous"):
                tenure.borrow(offer)


@pytest.mark.parametrize("offer", [lambda tensor: tensor, OnlyDlpack, OnlyLegacyDlpack])
def test_a_borrowed_array_is_kept_alive_and_written_in_place(offer):
    owner = np.zeros(8, np.uint8)
    alive = weakref.ref(owner)
    view = tenure.borrow(offer(owner), place="cpu").view(2, 2)
    del owner
    view.fill(5)
    assert alive().tolist() == [0, 0, 5, 5, 0, 0, 0, 0]
    view.close()
    assert alive() is None


@pytest.mark.parametrize("offer", [lambda tensor: tensor, OnlyDlpack, tenure.borrow])
def test_read_only_stays_read_only(offer):
    owner = np.zeros(8192, np.uint8)
    owner.flags.writeable = False
    view = tenure.borrow(offer(owner)).cast("float32")
    assert view.read_only
    assert not np.asarray(view).flags.writeable
    assert not np.from_dlpack(view).flags.writeable
    for write in [lambda v: v.fill(1), lambda v: tenure.copy(v, b"1" * 8192), tenure.Arena]:
        with pytest.raises(tenure.AccessError, match="read-only"):
            write(view)
    with pytest.raises(tenure.AccessError):
        tenure.Source(view)
    with pytest.raises(TypeError):
        io.BytesIO(b"1").readinto(view)
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()
    np.from_dlpack(view, copy=True)[:] = 1
    assert not owner.any()


def test_a_borrowed_buffer_cannot_be_resized_or_unmapped():
    grown, mapped = bytearray(4), mmap.mmap(-1, 4096)
    with tenure.borrow(grown), tenure.borrow(mapped):
        for change in [lambda: grown.extend(bytes(10_000)), mapped.close]:
            with pytest.raises(BufferError):
                change()
    grown.extend(b"1")
    mapped.close()


def test_types_with_no_name_are_borrowed_as_bytes():
    for owner in [np.zeros(3, ">f4"), np.zeros(2, [("One", "i2"), ("y", "f4")])]:
        storage = tenure.borrow(owner)
        assert (storage.dtype, storage.shape) == ("uint8", (12,))
    assert tenure.borrow(array.array("q", [1, 2])).dtype == "int64"
    assert tenure.borrow((ctypes.c_float * 3)()).dtype == "float32"
    with pytest.raises(ValueError, match="Python objects"):
        tenure.borrow(np.array([None]))
    with pytest.raises(ValueError, match="on host, not on cuda:0"):
        tenure.borrow(b"1", place="gpu")


@pytest.mark.parametrize("dtype", [bool, int, float, complex, np.longlong(0).dtype, np.float16])
def test_a_type_means_what_it_does_to_numpy(dtype):
    assert tenure.Pool().empty(1, dtype).dtype == np.dtype(dtype).name


def test_plain_consumers_of_bytes_take_any_shape():
    buffer = tenure.Pool().empty((2, 3), np.int16)
    assert io.BytesIO(b"abcdefghijkl").readinto(buffer) == 12
    assert hashlib.sha256(buffer).digest() == hashlib.sha256(b"abcdefghijkl").digest()
    assert len(buffer) == 2


def test_numpy_is_told_why_it_cannot_have_the_memory():
    pool = tenure.Pool()
    closed = pool.allocate(1)
    closed.close()
    for view, why in [
        (closed, "closed"),
        (pool.empty(4, "bfloat16"), "no bfloat16"),
        (tenure.Source("sim").allocate(1), "cannot address"),
    ]:
        with pytest.raises(BufferError, match=why):
            np.asarray(view)


def test_dlpack_copies_only_when_asked_or_when_it_must(tmp_path):
    disk = tenure.Source(f"disk(dir={tmp_path})").allocate(8).cast("int32")
    disk.fill(255)
    managed = capsules.consume(disk, dl_device=(1, 0))
    assert (managed.flags, ctypes.string_at(managed.tensor.data, 8)) == (2, b"\xff" * 8)
    capsules.delete(managed)
    for options in [{}, {"dl_device": (1, 0), "copy": False}]:
        with pytest.raises(BufferError, match="disk"):
            disk.__dlpack__(**options)

    buffer = tenure.Pool().allocate(8)
    assert np.from_dlpack(buffer, copy=True).ctypes.data != buffer.address
    assert np.from_dlpack(buffer, copy=False).ctypes.data == buffer.address
    with pytest.raises(BufferError, match="own device"):
        buffer.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="no stream"):
        buffer.__dlpack__(stream=1)
    assert not hasattr(buffer, "__cuda_array_interface__")


def test_a_capsule_is_consumed_and_deleted_once():
    data = ctypes.create_string_buffer(b"abcdef", 6)
    producer = capsules.Producer(ctypes.addressof(data), [2, 2], byte_offset=2)
    capsule = producer.__dlpack__()
    with tenure.borrow(capsule) as storage:
        assert (storage.tobytes(), storage.shape, producer.deleted) == (b"cdef", (2, 2), 0)
        with pytest.raises(ValueError, match="used already"):
            tenure.borrow(capsule)
    assert producer.deleted == 1


@pytest.mark.parametrize(
    ("fields", "why", "deleted"),
    [
        ({"major": 2}, "version 2", 0),
        ({"device": (10, 0)}, "device type, 10", 0),
        ({"bits": 4}, "whole bytes", 0),
        ({"ndim": -1}, "no shape", 0),
        ({"data": 0}, "null", 1),
    ],
)
def test_a_bad_capsule_is_refused(fields, why, deleted):
    producer = capsules.Producer(4096, [2], **fields)
    with pytest.raises(ValueError, match=why):
        tenure.borrow(producer)
    assert producer.deleted == deleted
