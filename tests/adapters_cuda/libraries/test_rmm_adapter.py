import gpu_driver as gpu
import pytest
import rmm
import tenure.adapters
from gpu_driver import MiB, cuda, pool_stat
from programs import run
from rmm.pylibrmm.stream import Stream
from tenure.adapters import AdapterError

SIZE = 4 * MiB


class NewStream:
    """RMM's own streams need its copy of the runtime."""

    def __init__(self):
        self.handle = gpu.new_stream()

    def __cuda_stream__(self):
        return 0, self.handle


def start(spec=None):
    tenure.adapters.rmm.install(spec)
    return rmm.mr.get_current_device_resource()


def test_tenure_run_installs_it_without_starting_cuda():
    code = """
        import rmm
        resource = rmm.mr.get_per_device_resource(0)
        resource.deallocate(resource.allocate(0), 0)
        assert cuda.stand_in_calls() == 0
        kept = [rmm.DeviceBuffer(size=1) for _ in range(2)]
        assert [buffer.ptr % 512 for buffer in kept] == [0, 0]
        assert pool_stat("live_bytes") == 1024
    """
    assert "served RMM" in run(code)


def test_a_buffer_is_on_the_current_device_and_is_freed_there():
    start()
    rmm._cuda.gpu.setDevice(1)
    buffer = rmm.DeviceBuffer(size=SIZE, stream=rmm.pylibrmm.stream.DEFAULT_STREAM)
    rmm._cuda.gpu.setDevice(0)
    assert (gpu.physical_bytes(0), pool_stat("live_bytes", 1)) == (0, SIZE)
    del buffer
    assert pool_stat("live_bytes", 1) == 0


def test_a_block_is_freed_on_the_stream_that_rmm_names():
    resource = start("pool(limit=4MiB)")
    first, second = NewStream(), NewStream()
    pointer = resource.allocate(SIZE, Stream(first))
    gpu.wait(second.handle, first.handle)
    gpu.fill(pointer, SIZE, 1, second.handle)
    resource.deallocate(pointer, SIZE, Stream(second))
    gpu.destroy_stream(second.handle)
    buffer = rmm.DeviceBuffer(size=SIZE, stream=Stream(first))
    gpu.fill(buffer.ptr, SIZE, 2, first.handle)
    assert gpu.first_byte(buffer.ptr, first.handle) == 2


def test_only_running_out_is_a_memory_error():
    resource = start("pool(limit=4MiB)")
    with pytest.raises(MemoryError, match=r"out_of_memory: Tenure: .*MiB"):
        rmm.DeviceBuffer(size=2 * SIZE)
    cuda.stand_in_fail_nth(gpu.c_uint64(1), 999, b"cuMemCreate", 0)
    with pytest.raises(RuntimeError, match="cuMemCreate"):
        resource.allocate(SIZE)
    assert resource.allocate(SIZE) != 0


def test_rmms_adaptors_take_it_as_their_upstream():
    """The first retries only if the C++ exception is an rmm::out_of_memory."""
    kept = []
    retrying = rmm.mr.FailureCallbackResourceAdaptor(
        start("pool(limit=4MiB)"), lambda _size: kept.pop() is not None
    )
    counting = rmm.mr.StatisticsResourceAdaptor(retrying)
    rmm.mr.set_current_device_resource(counting)
    kept.append(rmm.DeviceBuffer(size=SIZE))
    _second = rmm.DeviceBuffer(size=SIZE)
    assert (kept, counting.allocation_counts.total_count) == ([], 2)


@pytest.mark.parametrize(("devices", "stitches"), [(9, True), (10, False)])
def test_more_devices_than_can_be_peers_at_once(devices, stitches):
    said = run("import rmm; rmm.DeviceBuffer(size=1)", STAND_IN_DEVICES=str(devices))
    assert ("cannot stitch" not in said) == stitches


def test_an_rmm_that_hides_its_streams_is_refused():
    rmm.pylibrmm.stream.Stream = object
    with pytest.raises(AdapterError, match="its stream"):
        start()
