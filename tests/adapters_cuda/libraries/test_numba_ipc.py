"""It runs with both of Numba's CUDA targets, as test_numba_adapter.py does."""

import multiprocessing

import gpu_driver as gpu
import numba.cuda
import numpy as np
import pytest
import tenure.adapters
from cuda.bindings.driver import CUipcMemHandle
from gpu_driver import MiB, cuda
from real_libraries import BUILT_IN_NUMBA


def double_in_place(connection):
    """The receiver has no plug-in."""
    handle = connection.recv()
    with handle as array:
        array.copy_to_device(2 * array.copy_to_host())
    with pytest.raises(ValueError, match="not opened"):
        handle.close()
    connection.send((gpu.physical_bytes(), cuda.stand_in_take_violations()))


def copy_through_another_device(connection):
    handle = connection.recv()
    cuda.stand_in_set_peer_capable(1, 0, 0)
    with numba.cuda.gpus[1], handle as array:
        connection.send((array.copy_to_host().tolist(), gpu.physical_bytes(1) > 0))


def start_receiver(target):
    """Before this process starts CUDA, after which it could not fork."""
    ours, theirs = multiprocessing.Pipe()

    def receive():
        ours.close()  # so that it ends if the test does
        target(theirs)

    multiprocessing.get_context("fork").Process(target=receive).start()
    theirs.close()
    return ours


needs_numbas_handles = pytest.mark.skipif(
    not BUILT_IN_NUMBA and not hasattr(CUipcMemHandle, "reserved"),
    reason="numba-cuda cannot pickle its own handles under this cuda-bindings",
)


@pytest.mark.parametrize(
    "spec", ["pool", pytest.param("pool(cuda(virtual_memory=off))", marks=needs_numbas_handles)]
)
def test_another_process_writes_to_a_slice_that_spans_pages(spec):
    receiver = start_receiver(double_in_place)
    tenure.adapters.numba.install(spec)
    _before = numba.cuda.device_array(MiB, "u1")
    values = np.arange(MiB, dtype="u4")
    array = numba.cuda.to_device(values)
    receiver.send(array[10:].get_ipc_handle())
    assert receiver.recv() == (0, b"")
    values[10:] *= 2
    assert (array.copy_to_host() == values).all()


def test_a_device_that_is_no_peer_gets_a_copy():
    receiver = start_receiver(copy_through_another_device)
    tenure.adapters.numba.install()
    array = numba.cuda.to_device(np.arange(3))
    receiver.send(array.get_ipc_handle())
    assert receiver.recv() == ([0, 1, 2], True)


def test_the_sender_cannot_open_its_own_handle():
    tenure.adapters.numba.install()
    with pytest.raises(ValueError, match="original process"):
        numba.cuda.device_array(1).get_ipc_handle().open()


def test_an_array_that_has_overflowed_is_refused():
    tenure.adapters.numba.install("offload(pool(cuda, limit=4MiB), pinned)")
    with pytest.raises(RuntimeError, match="not in a GPU's memory"):
        numba.cuda.device_array(8 * MiB, "u1").get_ipc_handle()
