"""Runs one workload on made-up data, under whatever allocator it is started with. Prints JSON.

Peak device memory is what the driver counts as used after each step, less what it did before the
model was made. So other programs on the GPU disturb it.
"""

import argparse
import importlib
import itertools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterable
from unittest import mock

import models
import torch
from driver import Driver
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Figures = dict[str, float]
STEPS = 40


class Run:
    def __init__(self, device: str) -> None:
        self.device, self.tiny = device, device == "cpu"
        self.before = self.used_bytes()

    def used_bytes(self) -> int:
        """It waits for the device."""
        if self.device == "cpu":
            return 0
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return total - free

    def measure(self, step: Callable[..., float], inputs: Iterable[object]) -> Figures:
        """The result is that of the last step. One that runs out of memory is counted."""
        times, peak, result, failures = [], 0, float("nan"), 0
        for given in inputs:
            start = time.perf_counter()
            try:
                result = step(given)
            except torch.OutOfMemoryError:
                failures += 1
            times.append(1000 * (time.perf_counter() - start))
            peak = max(peak, self.used_bytes() - self.before)
        warm = times[len(times) // 4 :]
        on_gpu = self.device == "cuda"
        return {
            "first": times[0],
            "median": statistics.median(warm),
            "slowest": max(warm),
            "total": sum(times),
            "live": torch.cuda.max_memory_allocated() if on_gpu else 0,
            "reserved": torch.cuda.max_memory_reserved() if on_gpu else 0,
            "device": peak,
            "failures": failures,
            "result": result,
        }

    def train(self, model: torch.nn.Module, batch: Callable[[], models.Batch]) -> Figures:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        batches = (batch() for _ in range(3 if self.tiny else STEPS))
        return self.measure(lambda given: models.step(model, optimizer, given), batches)

    def train_on_text(self, model: models.Gpt) -> Figures:
        """The length changes with each batch, as real text's does."""
        lengths, most = random.Random(0), 32 if self.tiny else 768
        return self.train(
            model, lambda: models.text(model, 4, lengths.randint(most // 2, most), self.device)
        )


def gpt2(run: Run) -> Figures:
    return run.train_on_text(models.gpt2(run.tiny).to(run.device))


def fsdp2(run: Run) -> Figures:
    model = models.gpt2(run.tiny).to(run.device)
    with models.sharded(model, run.device, ranks=1):
        return run.train_on_text(model)


def resnet18(run: Run) -> Figures:
    count, side = (2, 64) if run.tiny else (64, 224)
    images = torch.randn(count, 3, side, side).to(run.device)
    model = models.resnet18(run.tiny).to(run.device)
    return run.train(model, lambda: (images, torch.randint(1000, (count,)).to(run.device)))


def cudnn_benchmark(run: Run) -> Figures:
    """ResNet-18, once cuDNN has tried its algorithms in the largest workspace that it can get."""
    torch.backends.cudnn.benchmark = True
    searching = resnet18(run)
    if not torch._C._get_cudnn_benchmark():
        raise SystemExit("cudnn.benchmark was turned off")
    if run.device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return resnet18(run) | {"first": searching["first"], "failures": searching["failures"]}


def compiled(run: Run, mode: str, lengths: list[int]) -> Figures:
    """A small GPT under graph trees, with a forward and a backward graph for each length."""
    model = (models.gpt2(tiny=True) if run.tiny else models.Gpt(8192, 1024, 2)).to(run.device)
    model.compile(dynamic=False, **({"backend": "eager"} if run.tiny else {"mode": mode}))
    turns, graph = itertools.cycle(lengths), torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        figures = run.train(model, lambda: models.text(model, 4, next(turns), run.device))
    graphs = {call.args[0] for call in replay.call_args_list}
    if not run.tiny and (len(graphs) < 2 * len(lengths) or replay.call_count < STEPS):
        raise SystemExit(f"only {len(graphs)} graphs were replayed, {replay.call_count} times")
    return figures


def reduce_overhead(run: Run) -> Figures:
    return compiled(run, "reduce-overhead", [256, 192])


def max_autotune(run: Run) -> Figures:
    return compiled(run, "max-autotune", [256])


def full(run: Run) -> Figures:
    """GPT-2 with batches of every shape, on a card that has 5% more room than the largest needs."""
    model = models.gpt2(run.tiny).to(run.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    most, longest = (2, 32) if run.tiny else (max(1, torch.cuda.mem_get_info()[1] >> 32), 1024)
    most = min(most, 16)

    def step(shape: tuple[int, int]) -> float:
        optimizer.zero_grad()  # a step that ran out leaves its gradients
        return models.step(model, optimizer, models.text(model, *shape, run.device))

    for _ in range(2):  # the optimiser's state is there from the second on
        step((most, longest))
    if run.device == "cuda":
        torch.cuda.empty_cache()
        room = int(1.05 * torch.cuda.max_memory_allocated()) - torch.cuda.memory_reserved()
        room += 256 << 20  # for kernels that the driver loads later
        used = run.used_bytes()
        Driver().leave_free(room)
        run.before += run.used_bytes() - used
        torch.cuda.reset_peak_memory_stats()
    choice = random.Random(0)
    shapes = [
        (choice.randint((most + 1) // 2, most), choice.randint(longest // 2, longest))
        for _ in range(3 if run.tiny else 60)
    ]
    shapes[::10] = [(most, longest)] * len(shapes[::10])
    return run.measure(step, shapes)


@torch.no_grad()
def decode(run: Run) -> Figures:
    """Sizes that never repeat: each token replaces every layer's KV cache by a longer one."""
    layers, shape, tokens = (2, (1, 2), 3) if run.tiny else (24, (32, 16), 300)
    caches = [torch.randn(*shape, 256, 128, device=run.device).bfloat16() for _ in range(layers)]
    state = torch.randn(*shape, 1, 128, device=run.device).bfloat16()

    def step(_: int) -> float:
        nonlocal state
        for layer in range(layers):
            cache = caches[layer] = torch.cat([caches[layer], state], 2)
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN would plan anew for each length
                state = functional.scaled_dot_product_attention(state, cache, cache)
        return state.float().square().mean().item()

    return run.measure(step, range(tokens))


def streams(run: Run) -> Figures:
    """Tensors of changing sizes are read late, on other streams. It counts the wrong values."""
    queues = torch.get_device_module(run.device)
    main, producer = queues.current_stream(), queues.Stream()
    readers = [queues.Stream(), queues.Stream()]
    wrong = {s: torch.zeros((), dtype=torch.int64, device=run.device) for s in (main, *readers)}
    queues.synchronize()
    sizes = random.Random(0)

    def make(stream: object, size: int, value: int) -> torch.Tensor:
        with queues.stream(stream):
            return torch.full((size,), value, dtype=torch.int32, device=run.device)

    def read_late(stream: torch.Stream, tensor: torch.Tensor, value: int) -> None:
        stream.wait_stream(producer)
        with queues.stream(stream):
            if run.device == "cuda":
                torch.cuda._sleep(2_000_000)
            wrong[stream] += (tensor != value).sum()

    def hand_over(value: int) -> None:
        size = int(2 ** sizes.uniform(8, 10 if run.tiny else 25))
        batch = make(producer, size, value)  # as a data loader does
        for reader in readers:
            read_late(reader, batch, value)
            if run.device == "cuda":
                batch.record_stream(reader)
        del batch
        # As FSDP2 does: no record_stream, since only the producer may take these bytes again.
        gradient = make(producer, size, -value)
        read_late(main, gradient, -value)
        del gradient
        make(readers[0], size, 0)
        producer.wait_stream(main)

    def step(first: int) -> float:
        for value in range(first, first + 10):
            hand_over(value)
        queues.synchronize()
        if count := sum(int(counter) for counter in wrong.values()):
            raise SystemExit(f"{count} values were overwritten before they were read")
        return 0

    return run.measure(step, range(1, 30 if run.tiny else 600, 10))


WORKLOADS = {
    work.__name__: work
    for work in (
        gpt2,
        fsdp2,
        resnet18,
        cudnn_benchmark,
        reduce_overhead,
        max_autotune,
        full,
        decode,
        streams,
    )
}


def allocator_in_use() -> str:
    backend = torch.cuda.get_allocator_backend()
    if backend == "native":
        segments = torch.cuda.memory_snapshot()
        return "expandable" if any(segment["is_expandable"] for segment in segments) else "default"
    if backend == "tenure":
        pool = importlib.import_module("tenure.adapters").statistics()["cuda:0"]
        return "offloading" if pool.get("moved_out_bytes") else "tenure"
    return backend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--install", metavar="SPEC", help="in place of `tenure run`")
    parser.add_argument("--cpu", action="store_true", help="tiny models, to try this script out")
    options = parser.parse_args()
    if options.install:
        importlib.import_module("tenure.adapters.torch_cuda").install(options.install)
    torch.set_float32_matmul_precision("high")
    torch.manual_seed(0)
    figures = WORKLOADS[options.workload](Run("cpu" if options.cpu else "cuda"))
    print(json.dumps(figures | {"allocator": None if options.cpu else allocator_in_use()}))


if __name__ == "__main__":
    main()
