"""It runs once with the numba-cuda package, and once with Numba's built-in target."""

import os

import gpu_driver as gpu
import numba.cuda
import numpy as np
import pytest
import tenure.adapters
from gpu_driver import MiB, cuda, pool_stat
from numba.cuda.cudadrv import driver
from programs import run
from real_libraries import BUILT_IN_NUMBA
from tenure.adapters import AdapterError, _cuda

SIZE = 4 * MiB


def start(spec=None):
    tenure.adapters.numba.install(spec)


def address(array):
    return array.device_ctypes_pointer.value


def full(value, stream=0, size=SIZE):
    array = numba.cuda.device_array(size, "u1")
    gpu.fill(address(array), size, value, stream)
    return array


def pending_work(stream):
    return cuda.stand_in_pending_work(gpu.c_void_p(stream))


def uses_the_pool():
    _kept = numba.cuda.device_array(1)
    return "cuda:0" in tenure.adapters.statistics()


def test_it_is_the_numba_that_was_asked_for():
    assert numba.cuda.implementation == ("Built-in" if BUILT_IN_NUMBA else "NVIDIA")


def test_tenure_run_installs_it_without_starting_cuda():
    code = """
        import numba.cuda, numpy
        numpy.empty(64 * MiB, "u1")
        assert cuda.stand_in_calls() == 0
        with numba.cuda.gpus[1]:
            info = numba.cuda.current_context().get_memory_info
            assert info() == (16 * MiB, 16 * MiB)
            kept = numba.cuda.device_array(4 * MiB, "u1")
            assert info() == (12 * MiB, 16 * MiB)
        assert (gpu.physical_bytes(0), gpu.physical_bytes(1)) == (0, 4 * MiB)
    """
    assert "served Numba" in run(code, "--limit", "16MiB")


def test_a_limit_is_for_the_host_if_numba_compiles_only_for_the_cpu():
    code = """
        import numba, numpy, sys
        assert numba.njit(lambda x: x + 1)(1) == 2
        assert "numba.cuda" not in sys.modules and cuda.stand_in_calls() == 0
        numpy.empty(64 * MiB, "u1")
    """
    assert "NumPy's MemoryError" in run(code, "--limit", "16MiB", status=1)


@pytest.mark.parametrize("variable", ["NUMBA_ENABLE_CUDASIM", "NUMBA_DISABLE_CUDA"])
def test_a_limit_is_for_the_host_if_numba_is_kept_off_the_gpu(variable):
    code = "import numba.cuda, numpy; numpy.empty(64 * MiB, 'u1')"
    said = run(code, "--limit", "16MiB", status=1, **{variable: "1"})
    assert "NumPy's MemoryError" in said
    assert "adapter is off" not in said


def test_numbas_own_variable_installs_it():
    driver.config.CUDA_MEMORY_MANAGER = "tenure.adapters.numba"
    assert uses_the_pool()


def test_without_a_driver_it_does_nothing():
    _cuda.has_driver = lambda: False
    start()
    assert not uses_the_pool()


class OwnPlugin(driver.NumbaCUDAMemoryManager):
    pass


_numba_memory_manager = OwnPlugin


@pytest.mark.parametrize("when", ["by variable", "before", "after"])
def test_the_programs_own_plugin_stays(when):
    if when == "by variable":
        driver.config.CUDA_MEMORY_MANAGER = __name__
    elif when == "before":
        numba.cuda.set_memory_manager(OwnPlugin)
    start()
    if when == "after":
        numba.cuda.set_memory_manager(OwnPlugin)
    assert not uses_the_pool()
    assert isinstance(numba.cuda.current_context().memory_manager, OwnPlugin)


def test_installing_too_late_is_refused():
    numba.cuda.current_context()
    with pytest.raises(AdapterError, match="before"):
        start()


def test_arrays_go_to_the_device_and_back():
    start()
    stream = numba.cuda.stream()
    array = numba.cuda.to_device(np.arange(100), stream=stream)
    start()
    view = numba.cuda.as_cuda_array(array[10:])
    del array
    copy = numba.cuda.device_array_like(view)
    copy.copy_to_device(view)
    assert copy.copy_to_host().tolist() == [*range(10, 100)]
    assert numba.cuda.device_array(0).size == 0
    assert pool_stat("live_bytes") == 2048


def test_pinned_and_managed_memory_stay_numbas():
    start()
    _kept = numba.cuda.pinned_array(8), numba.cuda.managed_array(8)
    assert "cuda:0" not in tenure.adapters.statistics()


@pytest.mark.parametrize(
    "spec", ["pool", "pool(limit=8MiB)", "cache", "pool(cuda(virtual_memory=off))"]
)
def test_a_freed_block_is_reused_only_after_the_work_of_every_stream(spec):
    start(spec)
    streams = [gpu.new_stream() for _ in range(3)]
    for value in range(40):
        full(value, streams[value % 3])
    assert gpu.first_byte(address(full(99))) == 99
    assert pool_stat("peak_live_bytes") <= 11 * SIZE
    assert pool_stat("peak_reserved_bytes") <= 16 * SIZE


def test_the_host_waits_once_for_a_batch_of_frees():
    start()
    stream, left = gpu.new_stream(), []
    for value in range(22):
        full(value, stream)
        left.append(pending_work(stream))
    assert left == [*range(1, 11), 0] * 2


def test_small_arrays_are_not_worth_a_wait():
    start()
    stream = gpu.new_stream()
    for value in range(100):
        full(value, stream, size=1000)
    assert pending_work(stream) == 100


def test_numbas_settings_say_how_much_is_held_back():
    start("pool(limit=64MiB)")
    full(1, size=16 * MiB)  # more than a fifth
    assert pool_stat("live_bytes") == 0
    driver.config.CUDA_DEALLOCS_COUNT = 0
    full(1)
    assert pool_stat("live_bytes") == 0


def test_no_free_waits_under_defer_cleanup():
    start()
    stream = gpu.new_stream()
    with numba.cuda.defer_cleanup():
        for value in range(20):
            full(value, stream)
    assert pending_work(stream) == 20
    full(0, stream)
    assert pool_stat("live_bytes") == 0


def test_running_out_is_numbas_own_error():
    start("pool(limit=4MiB)")
    kept = full(1)
    with pytest.raises(driver.CudaAPIError, match=r"CUDA_ERROR_OUT_OF_MEMORY.*Tenure") as raised:
        full(2)
    assert (raised.value.code, gpu.first_byte(address(kept))) == (2, 1)
    with pytest.raises(ValueError, match="-1 bytes"):
        numba.cuda.current_context().memalloc(-1)


def test_what_the_pool_has_free_counts_as_free():
    start()
    info = numba.cuda.current_context().get_memory_info
    before = info()
    array = full(1)
    assert info() == (before.free - SIZE, before.total)
    del array
    assert (info(), gpu.physical_bytes()) == (before, SIZE)


@pytest.mark.parametrize("spec", ["pool", "offload(pool(cuda, limit=4MiB), pinned)"])
def test_closing_gives_all_memory_back_and_the_pool_goes_on(spec):
    start(spec)
    for value in range(3):
        arrays = [full(value), full(value)]
        assert gpu.first_byte(address(arrays[1])) == value
        numba.cuda.close()
        assert (gpu.physical_bytes(), pool_stat("live_bytes")) == (0, 0)


def test_closing_resets_a_device_that_has_no_pool():
    start()
    device = numba.cuda.current_context().device
    numba.cuda.close()
    assert device.primary_context is None


def test_arrays_past_the_limit_overflow_and_stay_in_place():
    start("offload(pool(cuda, limit=8MiB), pinned)")
    arrays = [numba.cuda.to_device(np.full(SIZE, value, "u1")) for value in range(4)]
    assert [array[SIZE - 1] for array in arrays] == [*range(4)]
    assert (gpu.physical_bytes(), pool_stat("overflow_bytes")) == (2 * SIZE, 2 * SIZE)


def test_blocks_that_are_held_back_make_no_array_overflow():
    start("offload(pool(cuda, limit=40MiB), pinned)")
    full(1)
    _kept = full(2, size=40 * MiB)
    assert pool_stat("overflow_bytes") == 0


def test_a_forked_child_may_drop_arrays_but_gets_no_more():
    start()
    arrays = [full(value) for value in range(12)]
    plugin = numba.cuda.current_context().memory_manager
    if (child := os.fork()) == 0:
        try:
            arrays.clear()
            with pytest.raises(RuntimeError, match="forked"):
                plugin.memalloc(1)
            os._exit(len(cuda.stand_in_take_violations()) != 0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert gpu.first_byte(address(arrays[5])) == 5
