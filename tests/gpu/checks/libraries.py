"""Tenure's package, CuPy, RMM and Numba beside PyTorch. These run only under Tenure."""

import tenure.adapters
import torch
from common import MiB, filled, holds, need_kernels, need_module, need_own_runtime, pool_statistics


def live_bytes():
    torch.empty(1, device="cuda")  # which opens the pool
    return pool_statistics()["live_bytes"]


def check_tensors_on_the_packages_memory():
    need_kernels()
    need_module("tenure._core")
    for source in ("cuda:0", "pinned"):
        with tenure.Pool(source) as pool, torch.cuda.stream(torch.cuda.Stream()):
            buffer = pool.empty((8 * MiB,), "uint8")
            buffer.fill(3)
            tensor = torch.from_dlpack(buffer)
            assert tensor.data_ptr() == buffer.address
            assert holds(tensor + 1, 4)


def check_borrowing_waits_for_the_producer():
    need_kernels()
    need_module("tenure._core")
    borrow = tenure.borrow
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = filled(1)
        torch.cuda._sleep(200_000_000)
        tensor.fill_(2)
        assert borrow(tensor).tobytes() == bytes([2]) * 8 * MiB


def check_cupy_on_the_packages_memory():
    need_kernels()
    need_module("tenure._core")
    cupy = need_module("cupy")
    for source in ("cuda:0", "unified:0"):
        buffer = tenure.Pool(source, limit="64MiB").empty((MiB,), "uint8")
        buffer.fill(3)
        assert int(cupy.asarray(buffer).sum()) == int(cupy.from_dlpack(buffer).sum()) == 3 * MiB


def check_cupy_shares_the_pool():
    need_own_runtime("CuPy")
    cupy = need_module("cupy")
    tenure.adapters.cupy.install()
    before = live_bytes()
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(MiB, dtype="uint8")
        assert live_bytes() == before + MiB
        assert not array.get().any()
    del array
    assert live_bytes() == before


def check_rmm_shares_the_pool():
    need_own_runtime("RMM")
    rmm = need_module("rmm")
    tenure.adapters.rmm.install()
    before = live_bytes()
    buffer = rmm.DeviceBuffer.to_device(b"tenure")
    assert (buffer.tobytes(), live_bytes()) == (b"tenure", before + 512)
    del buffer
    assert live_bytes() == before


def check_numba_shares_the_pool():
    need_kernels()
    cuda = need_module("numba.cuda")
    tenure.adapters.numba.install()

    @cuda.jit
    def fill_late(array, value):
        cuda.nanosleep(1_000_000)
        index = cuda.grid(1)
        if index < array.size:
            array[index] = value

    before, side = live_bytes(), torch.cuda.Stream()
    stream = cuda.external_stream(side.cuda_stream)
    for _ in range(30):
        # The first array is dropped while a non-blocking stream has yet to write to it.
        fill_late[8 * 1024, 256, stream](cuda.device_array(2 * MiB, "uint8"), 1)
        array = cuda.device_array(2 * MiB, "uint8")
        fill_late[8 * 1024, 256](array, 2)
        assert live_bytes() >= before + 2 * MiB
        assert holds(torch.as_tensor(array, device="cuda"), 2)
    cuda.close()  # which keeps the context
    assert live_bytes() == before
    assert holds(filled(3), 3)
