"""A borrowed tensor is ordered both ways. The stand-in reports any race."""

import ctypes

import capsules
import lenders
import pytest
import tenure
from lenders import SIZE


@pytest.fixture(params=[*lenders.NAMING, lenders.Dlpack])
def lent(request, cuda, monkeypatch):
    return lenders.make(request.param, cuda, monkeypatch)


@pytest.fixture(params=lenders.NAMING)
def named(request, cuda, monkeypatch):
    return lenders.make(request.param, cuda, monkeypatch)


def test_a_fill_lies_between_the_framework_s_kernels(lent):
    view = tenure.borrow(lent.tensor)
    for value in [2, 4]:
        view.fill(value)
        assert lent.read() == value
        lent.switch()
        lent.write(value + 1)
        assert view.view(8, 1).tobytes() == bytes([value + 1])
        lent.write(9)


def test_copies_lie_between_them(lent, cuda):
    other = tenure.Pool("cuda:0").allocate(SIZE, stream=cuda.stream())
    tenure.copy(other, lent.tensor)
    lent.write(2)
    assert lent.read() == 2
    lent.write(3)
    tenure.copy(lent.tensor, other)
    assert lent.read() == 1


def test_the_host_does_not_wait_where_the_stream_is_named(named, cuda):
    view = tenure.borrow(named.tensor)
    view.fill(2)
    assert (view.stream, cuda.pending(named.stream)) == (named.stream, 2)


def test_streams_of_the_caller_s_are_joined_too(named, cuda):
    view = tenure.borrow(named.tensor, stream=cuda.stream())
    twin = tenure.borrow(view)
    for value, fill in enumerate([view.fill, twin.fill, lambda v: view.fill(v, stream=0)]):
        named.write(9)
        fill(value)
        assert named.read() == value
    named.write(5)
    view.synchronize()
    assert cuda.pending(named.stream) == 0


@pytest.mark.parametrize("on_default", [False, True])
def test_an_export_lies_between_them(lent, cuda, on_default):
    view, consumer = tenure.borrow(lent.tensor), 1 if on_default else cuda.stream()
    lent.switch()
    lent.write(2)
    managed = capsules.consume(view, stream=consumer)
    assert cuda.read(lent.address, 1, consumer) == b"\2"
    cuda.write(lent.address, 3, SIZE, consumer)
    capsules.delete(managed)
    assert lent.read() == 3


def on_a_source(allocator):
    return lambda storage: allocator(tenure.Source(storage))


ALLOCATORS = map(on_a_source, [tenure.Pool, tenure.Cache, tenure.PersistentPool])


@pytest.mark.parametrize("divider", [tenure.Arena, tenure.Source, *ALLOCATORS])
def test_the_parts_of_a_tensor_keep_its_order(lent, divider):
    buffer = divider(tenure.borrow(lent.tensor)).allocate(SIZE)
    lent.write(2)
    buffer.fill(3)
    assert lent.read() == 3


def test_a_fill_goes_into_the_framework_s_capture(cuda, monkeypatch):
    lent = lenders.make(lenders.Torch, cuda, monkeypatch)
    view, graph, launchable = tenure.borrow(lent), ctypes.c_void_p(), ctypes.c_void_p()
    lent.switch()
    cuda.call("cuStreamBeginCapture_v2", lent.stream, 0)
    view.fill(2)
    cuda.call("cuStreamEndCapture", lent.stream, ctypes.byref(graph))
    assert lent.read() == 1
    cuda.call("cuGraphInstantiateWithFlags", ctypes.byref(launchable), graph, 0)
    cuda.call("cuGraphLaunch", launchable, lent.stream)
    assert lent.read() == 2
    cuda.call("cuGraphExecDestroy", launchable)
    cuda.call("cuGraphDestroy", graph)


@pytest.mark.parametrize("marked", [False, True])
def test_memory_is_not_reused_under_a_cuda_array_s_consumer(cuda, marked):
    pool, consumer = tenure.Pool("cuda:0", limit="2MiB"), cuda.stream()
    buffer = pool.allocate("2MiB")
    cuda.write(buffer.__cuda_array_interface__["data"][0], 1, SIZE, consumer)
    if marked:
        buffer.mark_used(consumer)
    del buffer
    assert cuda.pending(consumer) == marked
    again = pool.allocate("2MiB")
    again.fill(2)
    assert again.view(0, 1).tobytes() == b"\2"
