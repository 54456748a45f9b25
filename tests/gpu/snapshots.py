"""Records a memory snapshot that is small enough to keep as test data."""

import argparse
import gzip
import importlib
import pickle
import re
from pathlib import Path
from typing import Any

import models
import torch
from driver import Driver
from torch import nn
from torch.cuda import _memory_viz

LARGEST = 512 << 10


def take(device: str) -> dict[str, Any]:
    return torch.cuda.memory._snapshot() if device == "cuda" else {}


def fsdp2(device: str) -> dict[str, Any]:
    """Three steps of one rank of four."""
    model = (models.Gpt(8192, 512, 3) if device == "cuda" else models.gpt2(tiny=True)).to(device)
    with models.sharded(model, device, ranks=4):
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            models.step(model, optimizer, models.text(model, 4, 256, device))
        return take(device)


def graphs(device: str) -> dict[str, Any]:
    """Two captured training steps that share a pool, with eager work between their replays."""
    model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batches = [torch.randn(count, 1024, device=device) for count in (512, 64)]

    def step(batch: torch.Tensor) -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    queues = torch.get_device_module(device)
    side = queues.Stream()
    side.wait_stream(queues.current_stream())
    with queues.stream(side):  # a capture needs a warm-up, and not on the default stream
        for batch in batches * 2:
            step(batch)
    queues.current_stream().wait_stream(side)
    captured: list[torch.cuda.CUDAGraph] = []
    for batch in batches if device == "cuda" else []:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=captured[0].pool() if captured else None):
            step(batch)
        captured.append(graph)
    for graph in captured * 3:
        graph.replay()
        with torch.no_grad():
            model(torch.randn(256, 1024, device=device))
    queues.synchronize()
    return take(device)


def oom(device: str) -> dict[str, Any]:
    """The batch grows until the driver refuses, on a card that is full but for 2 GiB."""
    model = (models.Gpt(50257, 256, 2) if device == "cuda" else models.gpt2(tiny=True)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    models.step(model, optimizer, models.text(model, 1, 512, device))
    if device == "cuda":
        Driver().leave_free(2 << 30)
    for count in range(2, 64 if device == "cuda" else 3):
        try:
            models.step(model, optimizer, models.text(model, count, 512, device))
        except torch.OutOfMemoryError as error:
            print(error)
            return take(device)  # while the traceback keeps that step's tensors
    if device == "cuda":
        raise SystemExit("it never ran out of memory")
    return {}


def shorten_paths(value: Any, seen: set[int]) -> None:
    """Leaves out where this machine keeps Python and Tenure. Frames are shared, and stay so."""
    if not isinstance(value, dict | list) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict) and "filename" in value:
        form = r".*(/lib/python3[^/]*/|/tests/gpu/)"
        value["filename"] = re.sub(form, r"\1", value["filename"])
    for part in value.values() if isinstance(value, dict) else value:
        shorten_paths(part, seen)


def save(snapshot: dict[str, Any], path: Path) -> None:
    shorten_paths(snapshot, set())
    path.write_bytes(gzip.compress(pickle.dumps(snapshot, protocol=4), mtime=0))
    events = sum(map(len, snapshot["device_traces"]))
    print(f"{path}: {events} events in {path.stat().st_size} bytes")
    if not events or path.stat().st_size > LARGEST:
        raise SystemExit(f"test data needs some events, and at most {LARGEST} bytes")


def main() -> None:
    jobs = {job.__name__: job for job in (fsdp2, graphs, oom)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cpu", action="store_true", help="tiny models and no recording")
    parser.add_argument("--install", metavar="SPEC", help="in place of `tenure run`")
    options = parser.parse_args()
    if options.install:
        importlib.import_module("tenure.adapters.torch_cuda").install(options.install)
    torch.manual_seed(0)
    if options.cpu:
        jobs[options.job]("cpu")
    else:
        torch.cuda.memory._record_memory_history(stacks="python")
        snapshot = jobs[options.job]("cuda")
        save(snapshot, options.output)
        print("PyTorch's viewer:", *re.findall("(?m)^total_.*", _memory_viz.segsum(snapshot)))


if __name__ == "__main__":
    main()
