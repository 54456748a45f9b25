"""What the stand-in runtime adds to the driver. pytorch/test_stand_in.py has a real client."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

import gpu_driver as gpu
import pytest
from gpu_driver import MiB, cuda

pytestmark = pytest.mark.skipif(not gpu.RUNTIME.exists(), reason="it needs the headers of CUDA 13")


def call(name, *arguments):
    runtime = gpu.load_runtime()
    runtime.cudaGetErrorName.restype = c_char_p
    return runtime.cudaGetErrorName(getattr(runtime, name)(*arguments)).decode()


def made_by(name, *arguments, kind=c_void_p):
    made = kind()
    assert call(name, byref(made), *arguments) == "cudaSuccess"
    return made


def launch(stream):
    dimensions = (gpu.c_uint64(2**32 + 1), 1)  # a dim3 of ones, as it is passed
    return call("cudaLaunchKernel", c_void_p(16), *dimensions * 2, None, c_size_t(0), stream)


def test_each_thread_starts_on_device_0_and_follows_the_drivers_context():
    def current():
        return made_by("cudaGetDevice", kind=c_int).value

    assert (current(), call("cudaSetDevice", 1), current()) == (0, "cudaSuccess", 1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(made_by, "cudaMalloc", c_size_t(MiB)).result()
    assert [gpu.physical_bytes(device) for device in (0, 1)] == [MiB, 0]
    cuda.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), 0)
    cuda.cuCtxPushCurrent_v2(context)
    assert current() == 0
    cuda.cuCtxPopCurrent_v2(None)
    assert (call("cudaSetDevice", 2), current()) == ("cudaErrorInvalidDevice", 1)


def test_the_last_error_is_kept_until_it_is_taken_and_not_ready_is_none():
    refusal = call("cudaMalloc", byref(c_void_p()), c_size_t(2**50))
    assert (launch(None), call("cudaStreamQuery", None)) == ("cudaSuccess", "cudaErrorNotReady")
    assert refusal == call("cudaPeekAtLastError") == "cudaErrorMemoryAllocation"
    assert [call("cudaGetLastError") for _ in range(2)] == [refusal, "cudaSuccess"]


def test_a_free_waits_only_for_the_work_that_uses_the_allocation():
    block = made_by("cudaMalloc", c_size_t(MiB))
    user, other = made_by("cudaStreamCreate"), made_by("cudaStreamCreate")
    assert call("cudaMemsetAsync", block, 1, c_size_t(MiB), user) == launch(other) == "cudaSuccess"
    assert call("cudaFree", block) == "cudaSuccess"
    assert [cuda.stand_in_pending_work(each) for each in (user, other)] == [0, 1]


def test_a_kernel_needs_a_stream_of_the_current_device():
    stream = made_by("cudaStreamCreate")
    call("cudaSetDevice", 1)
    assert launch(stream) == "cudaErrorInvalidResourceHandle"
    assert b"[context]" in cuda.stand_in_take_violations()


def test_a_function_that_it_lacks_fails_by_name(capfd):
    assert call("cudaMallocArray") == "cudaErrorNotSupported"
    assert cuda.stand_in_take_violations().startswith(b"cudaMallocArray: [not-modelled]")
    assert "cudaMallocArray" in capfd.readouterr().err
