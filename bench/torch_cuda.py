"""Time an allocation and its free through PyTorch's C++ interface, beside PyTorch's own allocator.

Each allocator has a process, and they take turns. The fastest round of each is kept, because a
shared machine's speed drifts. Run it in a Python that has a CUDA build of PyTorch, and Tenure.
"""

import argparse
import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tenure.adapters import _torch

HERE = Path(__file__).resolve().parent
SETTINGS = {"tenure": "", "default": "", "expandable": "expandable_segments:True"}
PEERS = ["default", "expandable"]
TARGET = 0.5  # of the time of the faster peer
WITHOUT_TARGET = ["torch.empty", "finding the stream"]  # most or all of these is PyTorch's own time

Timing = tuple[float, int]  # nanoseconds, and calls to the driver


class Worker:
    def __init__(self, player: Path, allocator: str) -> None:
        self.allocator = allocator
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
        self.process = subprocess.Popen(
            [sys.executable, HERE / "torch_cuda_workloads.py", player, allocator],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment | {"PYTORCH_CUDA_ALLOC_CONF": SETTINGS[allocator]},
        )

    def answer(self) -> list[str]:
        assert self.process.stdout
        line = self.process.stdout.readline() or sys.exit(f"the run under {self.allocator} failed")
        return line.strip().split("\t")

    def time(self, workload: str) -> Timing:
        print(workload, file=self.process.stdin, flush=True)
        nanoseconds, calls = self.answer()
        return float(nanoseconds), int(calls)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def build_player(folder: Path) -> Path:
    flags = _torch.shim_flags(with_cuda=True)
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-shared", "-fPIC"]
    player = folder / "player.so"
    subprocess.run([*command, HERE / "torch_cuda_bench.cpp", *flags, "-o", player], check=True)
    return player


def print_report(best: dict[str, dict[str, Timing]]) -> None:
    simulated = hasattr(ctypes.CDLL("libcuda.so.1"), "stand_in_calls")
    print("Nanoseconds for one allocation and its free" + ", over the stand-in" * simulated + "\n")
    headings = [*SETTINGS, *(f"/ {peer}" for peer in PEERS)]
    print(" " * 22 + "".join(f"{heading:>13}" for heading in headings) + f"  at most {TARGET}")
    for workload, row in best.items():
        ratios = [row["tenure"][0] / row[peer][0] for peer in PEERS]
        cells = [f"{row[name][0]:.1f}" for name in SETTINGS] + [f"{r:.2f}" for r in ratios]
        verdict = "" if workload in WITHOUT_TARGET else "met" if max(ratios) <= TARGET else "MISSED"
        print(f"{workload:<22}" + "".join(f"{cell:>13}" for cell in cells) + f"  {verdict}")
    exceptions = [
        f"\n  {workload} under {name}, {calls} times"
        for workload, row in best.items()
        for name, (_, calls) in row.items()
        if calls
    ]
    what = "called the driver" if simulated else "took memory from the driver or gave any back"
    print(f"\nNo timed run {what}" + (", except" + "".join(exceptions) if exceptions else "."))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench torch-cuda", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", metavar="REGEX", help="the workloads to run")
    options = parser.parse_args()
    best: dict[str, dict[str, Timing]] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        player = build_player(Path(folder))
        workers = [stack.enter_context(contextlib.closing(Worker(player, n))) for n in SETTINGS]
        workloads, *_ = [worker.answer() for worker in workers]
        for number in range(1, options.rounds + 1):
            print(f"round {number} of {options.rounds}", file=sys.stderr)
            for workload in filter(re.compile(options.only).search, workloads):
                row = best.setdefault(workload, {})
                for worker in workers:
                    timing = worker.time(workload)
                    row[worker.allocator] = min(timing, row.get(worker.allocator, timing))
    print_report(best)


if __name__ == "__main__":
    main()
