"""Run the allocation benchmark beside the peers, and print times and ratios to the targets.

Each peer is preloaded into its own process, as its users would. Rounds are interleaved and the
fastest of each is kept, because a shared machine's speed drifts.
"""

import argparse
import ctypes.util
import json
import os
import subprocess
import sys
from pathlib import Path

PEERS = {
    "glibc": None,
    "mimalloc": "mimalloc",
    "jemalloc": "jemalloc",
    "tcmalloc": "tcmalloc_minimal",
}

# (subject, workload, peer, the highest ratio allowed)
TARGETS = [
    (subject, workload, peer, 1.0)
    for subject in ("pool(host)", "pool(sim)")
    for workload, peer in (("hot", "glibc"), ("churn 1k", "tcmalloc"), ("churn 100k", "tcmalloc"))
]
TARGETS += [
    ("Arena", "churn 1k", "tcmalloc", 0.65),
    ("Arena", "churn 100k", "tcmalloc", 0.9),
    ("arena(host)", "churn 1k", "tcmalloc", 0.65),
    ("arena(host)", "churn 100k", "tcmalloc", 0.9),
    ("cache(host)", "hot", "glibc", 1.0),
    ("PersistentPool", "hot", "glibc", 1.0),
    ("persistent(host)", "hot", "glibc", 1.0),
    ("StreamArenas", "hot", "glibc", 0.35),
]

# Nanoseconds, by subject and workload.
Times = dict[str, dict[str, float]]


def find_peer(library: str | None) -> str:
    if library is None:
        return ""
    return ctypes.util.find_library(library) or sys.exit(
        f"lib{library} is not installed; ./dev bench installs it"
    )


def measure(program: Path, pattern: str, preload: str) -> Times:
    result = subprocess.run(
        [program, f"--benchmark_filter={pattern}", "--benchmark_format=json"],
        env={**os.environ, "LD_PRELOAD": preload},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0 or "cannot be preloaded" in result.stderr:
        sys.exit(f"{program} failed: {result.stderr}")
    times: Times = {}
    for run in json.loads(result.stdout)["benchmarks"]:
        if run.get("error_occurred"):
            sys.exit(f"{run['name']}: {run['error_message']}")
        workload, subject = run["name"].split("/")[0].split(":")
        # The library divides by the iterations of all threads; we want the time that each sees.
        times.setdefault(subject, {})[workload] = run["real_time"] * run["threads"]
    return times


def keep_fastest(best: Times, times: Times) -> None:
    for subject, row in times.items():
        for workload, time in row.items():
            known = best.setdefault(subject, {})
            known[workload] = min(time, known.get(workload, time))


def print_report(best: Times) -> None:
    workloads = list(best["glibc"])
    print("Nanoseconds for one allocation and one free\n")
    print(" " * 26 + "".join(f"{workload:>13}" for workload in workloads))
    for subject, row in best.items():
        cells = (f"{row[workload]:.1f}" if workload in row else "-" for workload in workloads)
        print(f"{subject:<26}" + "".join(f"{cell:>13}" for cell in cells))
    print("\nTargets\n")
    for subject, workload, peer, most in TARGETS:
        ratio = best[subject][workload] / best[peer][workload]
        verdict = "met" if ratio <= most else "MISSED"
        print(f"{subject:<26}{workload:<12}{ratio:5.2f} x {peer:<9} at most {most:.2f}  {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark Tenure beside other allocators.")
    parser.add_argument("program", type=Path, help="the built tenure_bench")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    preloads = {peer: find_peer(library) for peer, library in PEERS.items()}
    best: Times = {}
    for number in range(1, arguments.rounds + 1):
        print(f"round {number} of {arguments.rounds}", file=sys.stderr)
        for peer, preload in preloads.items():
            keep_fastest(best, {peer: measure(arguments.program, ":malloc", preload)["malloc"]})
        keep_fastest(best, measure(arguments.program, "-:malloc", ""))
    print_report(best)


if __name__ == "__main__":
    main()
