"""Time 1 MiB blocks through a block store's disk tier beside fio, and print the ratios.

Tenure's time has all that a block costs: the store's queues, the index and the checksum. Both keep
32 reads on their way, with direct I/O, and fio reads the very file that the tier wrote. Rounds are
interleaved, because a shared machine's speed drifts.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from storage import FILE_SIZE, MIB, run_fio, run_tenure

READ_TARGET = 0.8
QUEUED = ["--ioengine=io_uring", "--iodepth=32"]


def measure(program: Path, folder: Path, direction: str, subject: str) -> float:
    tier = folder / "tier"
    if direction == "write":  # to new files
        shutil.rmtree(tier if subject == "tenure" else folder / "fio", ignore_errors=True)
        (folder / "fio").mkdir(exist_ok=True)
    if subject == "tenure":
        return run_tenure(program, direction, tier, FILE_SIZE)["tenure"]
    if direction == "write":
        return run_fio(folder / "fio/bytes", direction, [*QUEUED, "--end_fsync=1"])
    return run_fio(tier / "blocks.tenure", direction, [*QUEUED, "--offset=1m", "--readonly"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark the disk tier beside fio.")
    parser.add_argument("program", type=Path, help="the built tenure_disk_tier_bench")
    parser.add_argument("folder", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if shutil.which("fio") is None:
        sys.exit("fio is not installed. On Debian or Ubuntu: apt-get install fio")
    print(f"\n{'MiB per second, median':<34}{'tenure':>8}{'fio':>8}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for direction in ("write", "read"):
            speeds: dict[str, list[float]] = {"tenure": [], "fio": []}
            for turn in range(arguments.rounds):
                for subject in sorted(speeds, reverse=turn % 2 == 0):
                    speed = measure(arguments.program.resolve(), Path(folder), direction, subject)
                    speeds[subject].append(speed / MIB)
            ours, theirs = map(statistics.median, speeds.values())
            verdict = "met" if ours >= READ_TARGET * theirs else "MISSED"
            target = f"     at least {READ_TARGET:.2f}  {verdict}" if direction == "read" else ""
            name = f"disk tier {direction} 1 MiB"
            print(f"{name:<34}{ours:8.0f}{theirs:8.0f}{ours / theirs:7.2f} x fio{target}")


if __name__ == "__main__":
    main()
