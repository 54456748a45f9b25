"""What only a GPU can show: the CUDA adapters under the real PyTorch, CuPy and RMM.

It needs no pytest, which a GPU machine may lack. Arguments name the checks to run.
"""

import copy
import gc
import importlib.util
import os
import sys
import tempfile
import traceback

import tenure.adapters
import torch

MiB = 2**20
CHECKS = []


class Skip(Exception):
    pass


def check(function):
    CHECKS.append(function)
    return function


def filled(value, size=8 * MiB):
    return torch.full((size,), value, dtype=torch.uint8).cuda()


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def live_bytes():
    return tenure.adapters.statistics()["cuda:0"]["live_bytes"]


@check
def statistics():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    tensor = torch.empty(64 * MiB, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() == before + 64 * MiB == live_bytes()
    del tensor
    assert torch.cuda.max_memory_allocated() == before + 64 * MiB
    assert "Allocated memory" in torch.cuda.memory_summary()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 64 * MiB <= torch.cuda.max_memory_reserved()


@check
def record_stream():
    source, target, other = filled(1), filled(0), filled(2)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        target.copy_(source)
    source.record_stream(side)
    del source
    overwritten = [other.clone() for _ in range(4)]
    torch.cuda.synchronize()
    assert holds(target, 1)
    assert all(holds(tensor, 2) for tensor in overwritten)


@check
def graphs_that_share_a_pool():
    source, other = filled(0), filled(9)
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        middle = source.clone().clone()
    with torch.cuda.graph(second, pool=first.pool()):
        result = middle.clone().clone()
    torch.cuda.empty_cache()
    bystanders = [other.clone() for _ in range(4)]
    for value in (3, 4):
        source.copy_(filled(value))
        first.replay()
        second.replay()
        assert holds(result, value)
    assert all(holds(tensor, 9) for tensor in bystanders)

    held = torch.cuda.memory_reserved()
    del first, second, middle, result
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= held - 16 * MiB


@check
def out_of_memory():
    total = torch.cuda.mem_get_info()[1]
    for fraction, size in ((0.1, total // 5), (1.0, 2 * total)):
        torch.cuda.set_per_process_memory_fraction(fraction)
        before = torch.cuda.memory_allocated()
        try:
            torch.empty(size, dtype=torch.uint8, device="cuda")
        except torch.cuda.OutOfMemoryError as error:
            message = str(error)
        else:
            message = "no error"
        assert message.startswith("CUDA out of memory"), message
        assert torch.cuda.memory_allocated() == before
        assert holds(filled(5), 5)


@check
def copy_between_devices():
    if torch.cuda.device_count() < 2:
        raise Skip("there is one GPU")
    assert holds(filled(6).to("cuda:1").to("cuda:0"), 6)


@check
def cudnn_benchmark():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        images = torch.ones(2, 3, 16, 16, device="cuda")
        assert holds(torch.conv2d(images, torch.ones(4, 3, 3, 3, device="cuda")), 27)


@check
def compiled_graphs():
    double = torch.compile(lambda tensor: tensor + tensor, mode="reduce-overhead")
    for value in (1, 2, 3):
        assert holds(double(filled(value)), 2 * value)


@check
def graphed_training():
    linear = torch.nn.Linear
    plain = torch.nn.Sequential(linear(512, 2048), torch.nn.GELU(), linear(2048, 512)).cuda()
    sample = torch.randn(64, 512, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(plain), (sample,))
    for _ in range(5):
        batch = torch.randn_like(sample)
        for model in (plain, graphed):
            model.zero_grad()
            model(batch).square().mean().backward()
            torch.cuda.empty_cache()
        for ours, theirs in zip(graphed.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)


@check
def nccl():
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        result = filled(0)
        torch.distributed.all_gather_into_tensor(result, filled(7), async_op=True).wait()
        assert holds(result, 7)
        torch.distributed.destroy_process_group()


@check
def profiler():
    with torch.profiler.profile(profile_memory=True) as profile:
        filled(1).clone()
    assert max(event.device_memory_usage for event in profile.events()) >= 8 * MiB


def package():
    if importlib.util.find_spec("tenure._core") is None:
        raise Skip("the Python extension was not built")
    return tenure


@check
def tensors_on_the_packages_memory():
    for source in ("cuda:0", "pinned"):
        with package().Pool(source) as pool, torch.cuda.stream(torch.cuda.Stream()):
            buffer = pool.empty((8 * MiB,), "uint8")
            buffer.fill(3)
            tensor = torch.from_dlpack(buffer)
            assert tensor.data_ptr() == buffer.address
            assert holds(tensor + 1, 4)


@check
def borrowing_waits_for_the_producer():
    borrow = package().borrow
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = filled(1)
        torch.cuda._sleep(200_000_000)
        tensor.fill_(2)
        assert borrow(tensor).tobytes() == bytes([2]) * 8 * MiB


@check
def cupy_on_the_packages_memory():
    if importlib.util.find_spec("cupy") is None:
        raise Skip("CuPy is not installed")
    import cupy

    for source in ("cuda:0", "unified:0"):
        buffer = package().Pool(source, limit="64MiB").empty((MiB,), "uint8")
        buffer.fill(3)
        assert int(cupy.asarray(buffer).sum()) == int(cupy.from_dlpack(buffer).sum()) == 3 * MiB


@check
def cupy_shares_the_pool():
    if importlib.util.find_spec("cupy") is None:
        raise Skip("CuPy is not installed")
    import cupy

    tenure.adapters.cupy.install()
    before = live_bytes()
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(MiB, dtype="uint8")
        assert live_bytes() == before + MiB
        assert not array.get().any()
    del array
    assert live_bytes() == before


@check
def rmm_shares_the_pool():
    if importlib.util.find_spec("rmm") is None:
        raise Skip("RMM is not installed")
    import rmm

    tenure.adapters.rmm.install()
    before = live_bytes()
    buffer = rmm.DeviceBuffer.to_device(b"tenure")
    assert (buffer.tobytes(), live_bytes()) == (b"tenure", before + 6)
    del buffer
    assert live_bytes() == before


def main():
    tenure.adapters.torch_cuda.install()
    status = 0
    for function in CHECKS:
        if function.__name__ not in (sys.argv[1:] or [function.__name__]):
            continue
        gc.collect()  # or an earlier check's tensors might go while this one counts bytes
        try:
            function()
            outcome = "ok"
        except Skip as reason:
            outcome = f"skipped, since {reason}"
        except Exception:
            outcome, status = f"FAILED\n{traceback.format_exc()}", 1
        print(f"{function.__name__.replace('_', ' ')}: {outcome}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
