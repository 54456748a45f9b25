"""Several frameworks in one process."""

import cupy
import gpu_driver as gpu
import numba.cuda
import pytest
import rmm
import tenure.adapters
from gpu_driver import MiB, pool_stat
from programs import run

SIZE = 4 * MiB


def start(spec=None):
    for adapter in (tenure.adapters.cupy, tenure.adapters.rmm, tenure.adapters.numba):
        adapter.install(spec)


def test_pytorch_cupy_rmm_and_numba_take_turns_in_room_for_one():
    code = """
        import cupy, numba.cuda, rmm, torch
        SIZE = 8 * MiB
        makers = [
            lambda: torch.empty(SIZE, dtype=torch.uint8, device="cuda"),
            lambda: cupy.empty(SIZE, "u1"),
            lambda: rmm.DeviceBuffer(size=SIZE),
            lambda: numba.cuda.device_array(SIZE, "u1"),
        ]
        for value, make in enumerate([*makers, *reversed(makers)]):
            array = cupy.asarray(make())
            array.data.memset_async(value, SIZE)
            assert torch.as_tensor(array, device="cuda")[-1:].cpu().item() == value
            assert torch.cuda.memory_reserved() == gpu.physical_bytes() == SIZE
            array.data.memset_async(0, SIZE)
            del array
    """
    said = run(code, "--limit", "8MiB")
    assert "served CuPy, Numba, RMM and PyTorch" in said


@pytest.mark.parametrize(
    "allocate",
    [lambda: cupy.cuda.alloc(SIZE), lambda: rmm.DeviceBuffer(size=SIZE)],
    ids=["CuPy", "RMM"],
)
def test_numba_gets_a_block_only_when_its_last_owners_work_has_finished(allocate):
    start("pool(limit=4MiB)")
    stream = gpu.new_stream()
    for value in range(3):
        block = allocate()
        gpu.fill(block.ptr, SIZE, 0)
        del block
        array = numba.cuda.device_array(SIZE, "u1")
        gpu.fill(array.device_ctypes_pointer.value, SIZE, value, stream)
        del array
    assert pool_stat("peak_reserved_bytes") == SIZE


def test_numbas_frees_leave_a_capture_whole():
    start()
    arrays = [numba.cuda.device_array(SIZE, "u1") for _ in range(12)]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = cupy.zeros(8)
        arrays.clear()
        graph = stream.end_capture()
    graph.launch()
    assert not result.get().any()


def test_closing_numba_leaves_the_others_arrays_and_streams():
    start()
    with cupy.cuda.Stream():
        kept = cupy.asarray([1, 2, 3])
        numba.cuda.close()
        assert kept.tolist() == [1, 2, 3]


def test_cupy_takes_what_rmm_has_freed_before_the_pool_grows():
    tenure.adapters.rmm.install()
    rmm.DeviceBuffer(size=SIZE)
    tenure.adapters.cupy.install()
    _kept = cupy.cuda.alloc(SIZE)
    assert gpu.physical_bytes() == SIZE
