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

# (subject, workload, peer, the highest ratio allowed). With no peer, it is to its own churn 1k.
TARGETS: list[tuple[str, str, str | None, float]] = [
    (pool + interface, workload, peer, most)
    for pool in ("pool(host)", "pool(sim)")
    for interface, workload, peer, most in (
        ("", "hot", "glibc", 0.6),
        ("", "churn 1k", "tcmalloc", 0.65),
        ("", "churn 100k", "tcmalloc", 0.9),
        ("", "two threads", None, 1.5),
        ("", "two threads", "tcmalloc", 0.3),
        (" from C", "hot", "glibc", 1.0),
        (" from C", "churn 1k", "tcmalloc", 1.0),
        (" from C", "churn 100k", "tcmalloc", 1.0),
    )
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

# Nanoseconds, by subject and workload. The 99.9th percentiles count as workloads of their own.
TAIL = ", 99.9%"
Times = dict[str, dict[str, float]]


def find_peer(library: str | None) -> str:
    if library is None:
        return ""
    return ctypes.util.find_library(library) or sys.exit(
        f"lib{library} is not installed; ./dev bench installs it"
    )


def measure(program: Path, pattern: str, environment: dict[str, str]) -> Times:
    result = subprocess.run(
        [program, f"--benchmark_filter={pattern}", "--benchmark_format=json"],
        env={**os.environ, **environment},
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
        if "p999" in run:
            times[subject][workload + TAIL] = run["p999"]
    return times


def keep_fastest(best: Times, times: Times) -> None:
    for subject, row in times.items():
        for workload, time in row.items():
            known = best.setdefault(subject, {})
            known[workload] = min(time, known.get(workload, time))


def print_table(title: str, best: Times, workloads: list[str]) -> None:
    print(f"{title}\n")
    print(" " * 26 + "".join(f"{workload.removesuffix(TAIL):>13}" for workload in workloads))
    for subject, row in best.items():
        if any(workload in row for workload in workloads):
            cells = (f"{row[workload]:.1f}" if workload in row else "-" for workload in workloads)
            print(f"{subject:<26}" + "".join(f"{cell:>13}" for cell in cells))
    print()


def print_report(best: Times) -> None:
    means = [workload for workload in best["glibc"] if not workload.endswith(TAIL)]
    tails = [workload for workload in best["glibc"] if workload.endswith(TAIL)]
    print_table("Nanoseconds for one allocation and one free", best, means)
    print_table("The 99.9th percentile, with one reading of the clock", best, tails)
    print("Targets\n")
    for subject, workload, peer, most in TARGETS:
        ratio = best[subject][workload] / (
            best[peer][workload] if peer else best[subject]["churn 1k"]
        )
        verdict = "met" if ratio <= most else "MISSED"
        against = peer or "one thread"
        print(
            f"{subject:<26}{workload:<12}{ratio:5.2f} x {against:<11}at most {most:.2f}  {verdict}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark Tenure beside other allocators.")
    parser.add_argument("program", type=Path, help="the built tenure_bench")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--driver", type=Path, help="a folder with a libcuda.so.1 to time pools on")
    arguments = parser.parse_args()
    preloads = {peer: find_peer(library) for peer, library in PEERS.items()}
    best: Times = {}
    for number in range(1, arguments.rounds + 1):
        print(f"round {number} of {arguments.rounds}", file=sys.stderr)
        for peer, preload in preloads.items():
            times = measure(arguments.program, ":malloc", {"LD_PRELOAD": preload})
            keep_fastest(best, {peer: times["malloc"]})
        keep_fastest(best, measure(arguments.program, "-:malloc", {}))
    if arguments.driver:
        cuda = {"LD_LIBRARY_PATH": str(arguments.driver), "TENURE_BENCH_CUDA": "1"}
        keep_fastest(best, measure(arguments.program, "cuda", cuda))
    print_report(best)


if __name__ == "__main__":
    main()
