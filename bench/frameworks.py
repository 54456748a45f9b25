"""Time unedited PyTorch and NumPy programs under `tenure run` and under other allocators.

Each allocator gets its own process of a workload. They are all alive at once and take turns at
steps, and the fastest step is kept, because a shared machine's speed drifts. Each takes up to
2.6 GiB of memory.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from compare import PEERS, find_peer

WORKLOADS = ["resnet", "gpt2", "generate", "numpy"]
SUBJECTS = ["glibc", "glibc+THP", "jemalloc", "mimalloc", "tcmalloc", "tenure"]
WARM_UP_TURNS = 1  # its first step makes the optimizer's state, and its second lives with that

# (workload, figure, peer, the highest ratio allowed)
TARGETS = [
    ("resnet", "seconds", "tcmalloc", 0.95),
    ("resnet", "peak_rss", "glibc", 1.0),
    ("gpt2", "seconds", "tcmalloc", 0.95),
    ("gpt2", "peak_rss", "glibc", 1.0),
    ("generate", "seconds", "glibc", 1.0),
    ("numpy", "seconds", "glibc", 1.0),
]

Figures = dict[str, float]


@dataclass
class Worker:
    name: str
    process: subprocess.Popen[str]

    def answer(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit(f"the workload failed under {self.name}")

    def step(self) -> Figures:
        print(file=self.process.stdin, flush=True)
        return dict(json.loads(self.answer()))

    def turn(self) -> Figures:
        """A step that follows another, since allocators give memory back while they wait."""
        self.step()
        return self.step()


def start(subject: str, workload: str, arguments: argparse.Namespace) -> subprocess.Popen[str]:
    command = [arguments.python, Path(__file__).with_name("frameworks_workloads.py"), workload]
    environment = {
        **os.environ,
        "LD_PRELOAD": find_peer(PEERS.get(subject)),
        "THP_MEM_ALLOC_ENABLE": "1" if subject == "glibc+THP" else "0",
        "OMP_NUM_THREADS": str(arguments.threads),
        "TRANSFORMERS_VERBOSITY": "error",
    }
    if subject == "tenure":
        command = [arguments.tenure, "run", "--", *command]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def measure(workload: str, arguments: argparse.Namespace) -> dict[str, Figures]:
    with contextlib.ExitStack() as stack:
        workers = [
            Worker(name, stack.enter_context(start(name, workload, arguments)))
            for name in arguments.subjects
        ]
        for worker in workers:
            worker.answer()
        steps: dict[str, list[Figures]] = {worker.name: [] for worker in workers}
        for _ in range(WARM_UP_TURNS + arguments.rounds):
            for worker in workers:
                steps[worker.name].append(worker.turn())
    return {
        name: {
            **min(all_steps[WARM_UP_TURNS:], key=lambda step: step["seconds"]),
            "peak_rss": all_steps[-1]["peak_rss"],
        }
        for name, all_steps in steps.items()
    }


def print_workload(workload: str, results: dict[str, Figures]) -> None:
    print(f"\n{workload:<12}{'step':>10}{'page faults':>14}{'peak RSS':>13}")
    for name, row in results.items():
        rss = row["peak_rss"] / 2**20
        print(f"{name:<12}{row['seconds']:>8.3f} s{row['faults']:>14,}{rss:>9,.0f} MiB")
    for name, figure, peer, most in TARGETS:
        if name == workload and {"tenure", peer} <= results.keys():
            ratio = results["tenure"][figure] / results[peer][figure]
            verdict = "met" if ratio <= most else "MISSED"
            print(f"  {figure:<10}{ratio:6.3f} x {peer:<9} at most {most:.2f}  {verdict}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark `tenure run` beside other allocators.")
    parser.add_argument("tenure", type=Path, help="the built command")
    parser.add_argument("python", type=Path, help="one with torch, torchvision and transformers")
    parser.add_argument("--rounds", type=int, default=5, help="timed steps")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=SUBJECTS)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for workload in arguments.workloads:
        print_workload(workload, measure(workload, arguments))


if __name__ == "__main__":
    main()
