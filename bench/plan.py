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
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples/gpt2-train.trace.gz"
CAPACITY = 2**20
HARD_SECONDS = 8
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


def generate(seed: int, count: int) -> Buffers:
    """Cut the capacity into buffers that leave no hole, then drop one in thirty."""
    dice = random.Random(seed)

    def cut(size: int, pieces: int, now: int) -> list[tuple[int, int]]:
        ends = [0, *sorted(dice.sample(range(1, size), min(pieces, size) - 1)), size]
        return [(now, high - low) for low, high in zip(ends, ends[1:], strict=False)]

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
            f"{result['driver_calls'][0]:,} driver calls"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time tenure plan and the planned allocator.")
    parser.add_argument("program", type=Path, help="the built tenure")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    arguments = parser.parse_args()
    program, data = arguments.program, arguments.data
    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name) / f"generated-{seed}.csv" for seed in range(6)]
        for seed, path in enumerate(paths):
            rows = enumerate(generate(seed, 150 + 60 * seed))
            lines = [f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in rows]
            path.write_text("id,lower,upper,size\n" + "".join(lines))
        fit_all(program, "generated problems", paths)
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
