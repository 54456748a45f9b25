"""Times workloads under one allocator of PyTorch's CUDA tensors. torch_cuda.py starts it.

For each name on its input it prints the nanoseconds of one allocation and its free, and the calls
to the driver that were made meanwhile. The memory is never touched.
"""

import array
import ctypes
import functools
import gzip
import importlib
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

TRACE = Path(__file__).resolve().parents[1] / "examples/gpt2-train.trace.gz"
PAIRS = 200_000  # in one timing
MOST_WARM_UPS = 10

Operations = Iterable[tuple[int, int]]  # a slot and a size, which is 0 for a free


@functools.cache
def player() -> ctypes.CDLL:
    library = ctypes.CDLL(sys.argv[1])
    library.play.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    library.play.restype = library.find_current_stream.restype = ctypes.c_double
    return library


def timer(operations: Operations) -> Callable[[], float]:
    """The operations must free all that they allocate."""
    words = array.array("Q", (word for operation in operations for word in operation))
    pairs, slots = len(words) // 4, max(words[::2]) + 1
    repeats = max(1, PAIRS // pairs)
    return lambda: (
        player().play(words.buffer_info()[0], 2 * pairs, slots, repeats) / (pairs * repeats)
    )


def one_size(size: int) -> Operations:
    return [(0, size), (0, 0)]


def churn(live: int, largest: int) -> Iterator[tuple[int, int]]:
    """Replaces random blocks. Sizes are log-uniform from 256 bytes."""
    choice = random.Random(0)
    for step in range(PAIRS // 2):
        slot = step if step < live else choice.randrange(live)
        if step >= live:
            yield slot, 0
        yield slot, int(256 * (largest / 256) ** choice.random())
    yield from ((slot, 0) for slot in range(live))


def training() -> Iterator[tuple[int, int]]:
    slots: dict[str, int] = {}
    vacant: list[int] = []
    for line in gzip.decompress(TRACE.read_bytes()).decode().splitlines():
        match line.split():
            case ["alloc", name, size, *_]:
                slots[name] = vacant.pop() if vacant else len(slots)
                yield slots[name], int(size)
            case ["free", name, *_]:
                vacant.append(slots.pop(name))
                yield vacant[-1], 0


def on_stream(timed: Callable[[], float]) -> Callable[[], float]:
    stream = torch.cuda.Stream()

    def run() -> float:
        with torch.cuda.stream(stream):
            return timed()

    return run


def after(first: Callable[[], float], timed: Callable[[], float]) -> Callable[[], float]:
    def run() -> float:
        first()
        return timed()

    return run


def in_mem_pool(timed: Callable[[], float]) -> Callable[[], float]:
    pool = torch.cuda.MemPool()

    def run() -> float:
        with torch.cuda.use_mem_pool(pool):
            return timed()

    return run


def on_threads(*timers: Callable[[], float]) -> Callable[[], float]:
    """The time that each thread sees."""
    threads = ThreadPoolExecutor(len(timers), initializer=torch.cuda.set_device, initargs=(0,))
    start = threading.Barrier(len(timers))

    def run(timed: Callable[[], float]) -> float:
        start.wait()
        return timed()

    return lambda: statistics.mean(threads.map(run, timers))


def from_python() -> float:
    empty, device, count = torch.empty, torch.device("cuda:0"), PAIRS // 10
    start = time.perf_counter_ns()
    for _ in range(count):
        empty(1024, device=device)
    return (time.perf_counter_ns() - start) / count


def mixed() -> Callable[[], float]:
    return timer(churn(1000, 16 << 20))


WORKLOADS: dict[str, Callable[[], Callable[[], float]]] = {
    "4 KiB": lambda: timer(one_size(4 << 10)),
    "64 MiB": lambda: timer(one_size(64 << 20)),
    "mixed, 1,000 live": mixed,
    "mixed, 20,000 live": lambda: timer(churn(20_000, 2 << 20)),
    "GPT-2 training": lambda: timer(training()),
    "GPT-2, side stream": lambda: on_stream(timer(training())),
    "GPT-2, 2 streams in turn": lambda: after(on_stream(timer(training())), timer(training())),
    "mixed, 2 streams in turn": lambda: after(on_stream(mixed()), mixed()),
    "GPT-2, MemPool": lambda: in_mem_pool(timer(training())),
    "2 threads, 1 stream": lambda: on_threads(mixed(), mixed()),
    "2 threads, 2 streams": lambda: on_threads(on_stream(mixed()), on_stream(mixed())),
    "torch.empty": lambda: from_python,
    "finding the stream": lambda: lambda: player().find_current_stream(PAIRS) / PAIRS,
}


def driver_calls() -> int:
    """The stand-in counts every call. On a real driver, only the allocator's own count is known."""
    if counter := getattr(ctypes.CDLL("libcuda.so.1"), "stand_in_calls", None):
        return int(counter())
    counts = torch.cuda.memory_stats()
    return int(counts["num_device_alloc"] + counts["num_device_free"])


def measure(timed: Callable[[], float]) -> tuple[float, int]:
    """From an empty cache, the first run that needs no driver, or else the last."""
    torch.cuda.empty_cache()
    timed()
    for _ in range(MOST_WARM_UPS):
        before = driver_calls()
        nanoseconds = timed()
        if (calls := driver_calls() - before) == 0:
            break
    return nanoseconds, calls


def main() -> None:
    if sys.argv[2] == "tenure":
        importlib.import_module("tenure.adapters.torch_cuda").install()
    torch.cuda.set_device(0)
    torch.empty(1, device="cuda")
    backend = torch.cuda.get_allocator_backend()
    if backend != ("tenure" if sys.argv[2] == "tenure" else "native"):
        sys.exit(f"the allocator is {backend}, and not {sys.argv[2]}")
    print(*WORKLOADS, sep="\t", flush=True)
    prepared = functools.cache(lambda name: WORKLOADS[name]())
    for line in sys.stdin:
        print(*measure(prepared(line.strip())), sep="\t", flush=True)


if __name__ == "__main__":
    main()
