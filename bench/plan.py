"""Time `tenure plan` on hard and on large problems, and `planned` beside the pool.

The public problems are used where their folder is there. Generated ones always are.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples/gpt2-train.trace.gz"
CAPACITY = 2**20
HARD_SECONDS = 8
BRIEF_SECONDS = 2
LARGE_GAP = 0.003
LARGE_SECONDS = 10
LARGE_MIB = 1024

Buffers = list[tuple[int, int, int]]


def run_plan(program: Path, *arguments: object) -> dict[str, Any]:
    """Return the command's JSON, with its wall time and its peak memory."""
    start = time.perf_counter()
    command = [str(program), "plan", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return {**result, "wall": time.perf_counter() - start, "mib": usage.ru_maxrss / 1024}


def churn(seed: int, count: int) -> Buffers:
    """Cut the capacity into buffers that leave no hole, then drop one in thirty."""
    dice = random.Random(seed)

    def cut(size: int, pieces: int, now: int) -> list[tuple[int, int]]:
        ends = [0, *sorted(dice.sample(range(1, size), min(pieces, size) - 1)), size]
        return [(now, high - low) for low, high in pairwise(ends)]

    done: Buffers = []
    live = cut(1024, 16, 0)
    while len(done) + len(live) < count:
        now, first = len(done) + 1, dice.randrange(len(live))
        ending = live[first : first + dice.randint(1, 3)]
        done += [(lower, now, size) for lower, size in ending]
        room = sum(size for _, size in ending)
        live[first : first + len(ending)] = cut(room, dice.randint(1, 3), now)
    done += [(lower, count + 1, size) for lower, size in live]
    return [(lower, upper, size * 1024) for lower, upper, size in done if dice.randrange(30)]


def cut_square(seed: int, count: int) -> Buffers:
    """Cut time and capacity in two again and again, then drop one piece in ten."""
    dice = random.Random(seed)
    pieces = [(0, 1024, 1024)]
    while len(pieces) < count:
        areas = [(upper - lower - 1) * (size - 1) for lower, upper, size in pieces]
        lower, upper, size = pieces.pop(dice.choices(range(len(pieces)), areas)[0])
        if dice.randrange(2):
            now = dice.randrange(lower + 1, upper)
            pieces += [(lower, now, size), (now, upper, size)]
        else:
            low = dice.randrange(1, size)
            pieces += [(lower, upper, low), (lower, upper, size - low)]
    return [(lower, upper, size * 1024) for lower, upper, size in pieces if dice.randrange(10)]


def write_problem(path: Path, buffers: Buffers) -> Path:
    lines = [f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in enumerate(buffers)]
    path.write_text("id,lower,upper,size\n" + "".join(lines))
    return path


def largest_first(path: Path) -> int:
    """Return the height when the largest goes first, at the lowest offset, as most runtimes do."""
    with path.open() as file:
        rows = [[int(r[key]) for key in ("size", "lower", "upper")] for r in csv.DictReader(file)]
    placed: list[tuple[int, int, int, int]] = []
    for size, lower, upper in sorted(rows, reverse=True):
        offset = 0
        for low, high, start, end in sorted(placed):
            if start < upper and lower < end and low < offset + size:
                offset = max(offset, high)
        placed.append((offset, offset + size, lower, upper))
    return max(high for _, high, _, _ in placed)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def fit_all(program: Path, title: str, paths: list[Path]) -> None:
    print(f"\n{title}, at a capacity of 1 MiB\n")
    results = [run_plan(program, path, "--capacity", CAPACITY) for path in paths]
    for path, result in zip(paths, results, strict=True):
        print(
            f"{path.stem:24}{result['buffers']:7,} buffers {result['wall']:7.3f} s  "
            f"{result['status']:10} largest first needs {largest_first(path) / CAPACITY:.2f} MiB"
        )
    seconds = sum(result["wall"] for result in results)
    met = seconds <= HARD_SECONDS and all(result["fits"] for result in results)
    print(f"together {seconds:.2f} s; at most {HARD_SECONDS} s  {verdict(met)}")


def try_all(program: Path, title: str, paths: list[Path]) -> None:
    print(f"\n{title}: the lowest plan in {BRIEF_SECONDS} s\n")
    for path in paths:
        result = run_plan(program, path, "--time", BRIEF_SECONDS)
        print(
            f"{path.stem:24}{result['buffers']:7,} buffers {result['wall']:7.3f} s  "
            f"gap {result['gap']:5.1%}; largest first {largest_first(path) / CAPACITY - 1:5.1%}"
        )


def lower_all(program: Path, title: str, paths: list[Path]) -> None:
    print(f"\n{title}: within {LARGE_GAP:.1%} in {LARGE_SECONDS} s and {LARGE_MIB} MiB\n")
    for path in paths:
        result = run_plan(program, path, "--ignore-offsets")  # one comes with IREE's own plan
        above = result["height_bytes"] - result["lower_bound_bytes"]
        met = result["gap"] <= LARGE_GAP and result["wall"] <= LARGE_SECONDS
        print(
            f"{path.stem:24}{result['buffers']:7,} buffers {result['wall']:7.3f} s "
            f"{result['mib']:5.0f} MiB  gap {result['gap']:.4%} ({above:,} bytes)  "
            f"{verdict(met and result['mib'] < LARGE_MIB)}"
        )


def serve(program: Path, folder: Path) -> None:
    run_plan(program, EXAMPLE, "--output", folder / "plan.csv")
    command = [str(program), "replay", str(EXAMPLE), "--json", "--allocator", "pool"]
    output = subprocess.check_output([*command, "--allocator", f"planned(plan={folder}/plan.csv)"])
    replay = json.loads(output)
    print("\nthe example trace, simulated\n")
    for name, result in zip(("pool", "planned"), replay["results"], strict=True):
        print(
            f"{name:9}{result['nanoseconds_per_operation']:5.0f} ns for each operation, "
            f"{result['peak_reserved_bytes'] / replay['trace']['peak_live_bytes']:.5f} x live, "
            f"{result['warm_up_driver_calls']:,} driver calls"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time tenure plan and the planned allocator.")
    parser.add_argument("program", type=Path, help="the built tenure")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    arguments = parser.parse_args()
    program, data = arguments.program, arguments.data
    with tempfile.TemporaryDirectory() as name:
        for generate, measure in ((cut_square, fit_all), (churn, try_all)):
            kind = generate.__name__
            paths = [
                write_problem(Path(name) / f"{kind}-{seed}.csv", generate(seed, 180 + 75 * seed))
                for seed in range(5)
            ]
            measure(program, f"generated by {kind}", paths)
        serve(program, Path(name))
    if not (data / "plans").is_dir():
        print(f"\nthe public problems are not at {data}")
        return
    hard = sorted(data.glob(f"plans/*.{CAPACITY}.csv"))
    fit_all(program, "MiniMalloc's hard problems", hard)
    lower_all(program, "large problems", sorted(set(data.glob("plans/*.csv")) - set(hard)))
    lower_all(program, "PyTorch traces", sorted(data.glob("torch/*.pickle")))


if __name__ == "__main__":
    main()
