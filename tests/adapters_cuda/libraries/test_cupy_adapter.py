import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import cupy
import gpu_driver as gpu
import numpy as np
import pytest
import tenure.adapters
from cupy.cuda.memory import OutOfMemoryError
from gpu_driver import MiB, cuda, pool_stat
from programs import run
from tenure.adapters import _cuda

SIZE = 4 * MiB


def start(spec=None):
    tenure.adapters.cupy.install(spec)


def full(value, size=SIZE):
    memory = cupy.empty(size, "u1").data
    memory.memset_async(value, size, cupy.cuda.get_current_stream())
    return memory


def test_tenure_run_installs_it_without_starting_cuda():
    code = """
        import cupy
        assert cuda.stand_in_calls() == 0
        cupy.cuda.Device(1).use()
        empty = cupy.empty(0)
        assert (empty.data.ptr, empty.device.id) == (0, 1)
        kept = cupy.zeros(4 * MiB, "u1")
        assert not kept.get().any()
        assert (gpu.physical_bytes(0), gpu.physical_bytes(1)) == (0, 4 * MiB)
    """
    assert "pool(cuda:1" in run(code)


def test_without_a_driver_it_does_nothing():
    _cuda.has_driver = lambda: False
    before = cupy.cuda.get_allocator()
    start()
    assert cupy.cuda.get_allocator() == before


def test_arrays_go_to_the_device_and_back():
    earlier = cupy.asarray(np.arange(7))
    start()
    array = pickle.loads(pickle.dumps(cupy.asarray(np.arange(100))))
    view = cupy.from_dlpack(array[10:])
    del array
    assert view.tolist() == [*range(10, 100)]
    assert pool_stat("live_bytes") == 1024
    del view
    assert (pool_stat("live_bytes"), earlier.tolist()) == (0, [*range(7)])


def test_another_stream_gets_a_block_only_after_its_work():
    start("pool(limit=4MiB)")
    for value in range(4):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            memory = full(value)
        cycle = [stream, memory]
        cycle.append(cycle)
        del stream, memory, cycle  # it is collected when the next request finds no room
    gc.collect()
    assert gpu.first_byte(full(9).ptr) == 9


def test_no_other_stream_takes_what_queued_work_still_reads():
    start()
    result = cupy.cuda.alloc(SIZE)
    with cupy.cuda.Stream(non_blocking=True) as own:
        memory = full(1)
    assert gpu.first_byte(memory.ptr, own.ptr) == 1
    gpu.copy(result.ptr, memory.ptr, SIZE)
    del memory
    with cupy.cuda.Stream(non_blocking=True) as third:
        assert gpu.first_byte(full(2).ptr, third.ptr) == 2
    assert gpu.first_byte(result.ptr) == 1


def test_a_capture_gets_the_memory_that_a_full_pool_has_free():
    start("pool(limit=4MiB)")
    full(1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        memory = full(2)
        graph = stream.end_capture()
    graph.launch()
    assert gpu.first_byte(memory.ptr) == 2


def test_its_own_streams_give_blocks_back_at_once():
    start()
    with cupy.cuda.Stream():
        full(1)
    assert pool_stat("live_bytes") == 0


class LentStream:
    def __init__(self, handle):
        self.__cuda_stream__ = lambda: (0, handle)


@pytest.mark.filterwarnings("ignore:ExternalStream is deprecated")
@pytest.mark.parametrize(
    "wrap",
    [cupy.cuda.ExternalStream, lambda handle: cupy.cuda.Stream.from_external(LentStream(handle))],
    ids=["ExternalStream", "from_external"],
)
def test_a_lent_stream_may_be_destroyed_first(wrap):
    start("pool(limit=4MiB)")
    handle = gpu.new_stream()
    with wrap(handle):
        memory = full(1)
    gpu.destroy_stream(handle)
    del memory
    assert cupy.get_default_memory_pool().used_bytes() == 0
    assert gpu.first_byte(full(2).ptr) == 2


def test_a_block_of_the_per_thread_stream_is_freed_on_another_thread():
    start("pool(limit=4MiB)")

    def make(value):
        with cupy.cuda.Stream(ptds=True):
            return full(value)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(make, 1).result()
        thread.submit(int).result()  # so that the worker has let go
        assert gpu.first_byte(make(2).ptr, 2) == 2


def test_running_out_is_cupys_own_error():
    cuda.stand_in_set_total_memory(0, gpu.c_uint64(64 * MiB))
    start()
    pool = cupy.get_default_memory_pool()
    pool.set_limit(fraction=1 / 8)
    kept = full(1)
    with pytest.raises(OutOfMemoryError) as raised:
        cupy.cuda.alloc(2 * SIZE)
    assert str(raised.value).startswith(f"{OutOfMemoryError(2 * SIZE, SIZE, 2 * SIZE)} Tenure: ")
    assert "Tenure" in str(raised.value.__cause__)
    pool.set_limit(0)
    assert (gpu.first_byte(full(2, 2 * SIZE).ptr), gpu.first_byte(kept.ptr)) == (2, 1)
    for bad in ({"size": -1}, {"fraction": 1.5}, {"size": 1, "fraction": 0.5}):
        with pytest.raises(ValueError, match=r"size|fraction"):
            pool.set_limit(**bad)


@pytest.mark.parametrize("limit", ["12.5%", str(2 * SIZE)])
def test_the_limit_in_the_environment_holds(limit):
    cuda.stand_in_set_total_memory(0, gpu.c_uint64(64 * MiB))
    os.environ["CUPY_GPU_MEMORY_LIMIT"] = limit
    start()
    with pytest.raises(OutOfMemoryError):
        cupy.cuda.alloc(3 * SIZE)
    assert cupy.get_default_memory_pool().get_limit() == 2 * SIZE


def test_the_default_pool_tells_tenures_figures():
    start()
    pool = cupy.get_default_memory_pool()
    assert isinstance(pool, cupy.cuda.MemoryPool)
    assert pool.total_bytes() == 0
    _kept = pool.malloc(SIZE)
    pool.malloc(2 * SIZE)
    assert (pool.used_bytes(), pool.free_bytes(), pool.total_bytes()) == (SIZE, 2 * SIZE, 3 * SIZE)
    pool.free_all_blocks()
    assert pool.total_bytes() == gpu.physical_bytes() == SIZE


@pytest.mark.parametrize("non_blocking", [True, False])
def test_a_graph_keeps_its_memory_while_it_lives(non_blocking):
    start()
    full(1)
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        full(2)
        graph = stream.end_capture()
    bystander = full(3)
    graph.launch()
    assert gpu.first_byte(bystander.ptr) == 3
    del graph, bystander
    cupy.get_default_memory_pool().free_all_blocks()
    assert gpu.physical_bytes() == 0


def test_an_older_cupys_graph_keeps_its_memory_no_longer_either():
    end = cupy.cuda.Stream.end_capture
    cupy.cuda.stream._BaseStream.end_capture = lambda stream: (end(stream),)  # it keeps no list
    start()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        full(2)
        graph = stream.end_capture()
    cupy.get_default_memory_pool().free_all_blocks()
    assert gpu.physical_bytes() == SIZE
    del graph
    cupy.get_default_memory_pool().free_all_blocks()
    assert gpu.physical_bytes() == 0


def test_a_failed_capture_gives_its_memory_back():
    start()
    with pytest.raises(RuntimeError, match="default"):
        cupy.cuda.get_current_stream().begin_capture()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        full(2)
        gpu.spoil_capture(stream.ptr)
        with pytest.raises(RuntimeError, match="cudaErrorStreamCaptureInvalidated"):
            stream.end_capture()
    cupy.get_default_memory_pool().free_all_blocks()
    assert pool_stat("reserved_bytes") == 0


def test_an_allocator_that_is_no_pool_waits_for_the_device_only_when_the_stream_changes():
    start("cache")
    with cupy.cuda.Stream(non_blocking=True) as first:
        for value in range(5):
            full(value)
    assert cuda.stand_in_pending_work(gpu.c_void_p(first.ptr)) >= 5
    with cupy.cuda.Stream(non_blocking=True) as second:
        for value in range(5):
            full(value)
    assert cuda.stand_in_pending_work(gpu.c_void_p(first.ptr)) == 0
    assert cuda.stand_in_pending_work(gpu.c_void_p(second.ptr)) >= 5


@pytest.mark.filterwarnings("ignore::cupy._util.PerformanceWarning")
@pytest.mark.parametrize("peers", [True, False])
def test_an_array_is_copied_to_another_device(peers):
    cuda.stand_in_set_peer_capable(0, 1, peers)
    cuda.stand_in_set_peer_capable(1, 0, peers)
    start()
    array = cupy.asarray(np.arange(5), blocking=True)
    with cupy.cuda.Device(1):
        copy = cupy.empty_like(array)
        copy.data.copy_from_device(array.data, array.nbytes)
        assert copy.tolist() == [*range(5)]


def test_the_program_may_put_a_pool_of_its_own_on_top():
    start()
    own = cupy.cuda.MemoryPool(cupy.cuda.get_allocator())
    with cupy.cuda.using_allocator(own.malloc):
        assert gpu.first_byte(full(1).ptr) == 1
    assert pool_stat("live_bytes") == SIZE
    own.free_all_blocks()
    assert pool_stat("live_bytes") == 0
