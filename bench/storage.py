"""Time copies to and from a disk beside fio, and in memory beside memcpy, and print the ratios.

Tenure and fio make the same pass over the same file, with direct I/O, after it has been written
once. Rounds are interleaved and the fastest of each is kept, because a shared machine's speed
drifts.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
FILE_SIZE = 256 * MIB
DISK_TARGET = 0.9
HOST_TARGET = 0.95

# (name, the size of Tenure's copies, how fio issues its requests of 1 MiB)
DISK_CASES = [
    ("1 MiB, one at a time", MIB, ["--ioengine=psync"]),
    ("256 MiB, queued", FILE_SIZE, ["--ioengine=io_uring", "--iodepth=32"]),
]

# A disk's speed depends severalfold on how many physical pieces a buffer has, which for small pages
# is luck. So both sides use huge pages: fio gets them from the C library, well inside its heap.
HUGE_PAGES = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.top_pad=0x800000"

# Bytes per second, by workload and subject.
Speeds = dict[str, dict[str, float]]


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed: {result.stdout}")
    return result.stdout


def run_tenure(program: Path, *arguments: object) -> dict[str, float]:
    lines = (line.split("\t") for line in run(program, *arguments).splitlines())
    return {name: float(speed) for name, speed in lines}


def run_fio(file: Path, direction: str, options: list[str]) -> float:
    name = str(file).replace(":", "\\:")  # fio reads a colon as a separator
    output = run(
        "env",
        f"GLIBC_TUNABLES={HUGE_PAGES}",
        "fio",
        "--name=storage",
        "--iomem_align=2m",
        f"--filename={name}",
        f"--size={FILE_SIZE}",
        f"--rw={direction}",
        "--bs=1m",
        "--direct=1",
        "--output-format=json",
        *options,
    )
    return float(json.loads(output[output.index("{") :])["jobs"][0][direction]["bw_bytes"])


def keep_fastest(best: Speeds, workload: str, subject: str, speed: float) -> None:
    row = best.setdefault(workload, {})
    row[subject] = max(speed, row.get(subject, 0))


def measure_round(best: Speeds, program: Path, file: Path, fio_first: bool) -> None:
    for name, size, options in DISK_CASES:
        for direction in ("write", "read"):
            for subject in ("fio", "tenure") if fio_first else ("tenure", "fio"):
                if subject == "fio":
                    speed = run_fio(file, direction, options)
                else:
                    speed = run_tenure(program, direction, file, size)["tenure"]
                keep_fastest(best, f"disk {direction} {name}", subject, speed)
    for label, speed in run_tenure(program, "host").items():
        subject, size_text = label.split(":")
        keep_fastest(best, f"host copy {int(size_text) // KIB:,} KiB", subject, speed)


def print_report(best: Speeds) -> None:
    print(f"\n{'MiB per second':<34}{'tenure':>8}{'peer':>8}")
    for workload, row in best.items():
        peer, least = ("fio", DISK_TARGET) if "fio" in row else ("memcpy", HOST_TARGET)
        ratio = row["tenure"] / row[peer]
        verdict = "met" if ratio >= least else "MISSED"
        print(
            f"{workload:<34}{row['tenure'] / MIB:8.0f}{row[peer] / MIB:8.0f}"
            f"{ratio:7.2f} x {peer:<7} at least {least:.2f}  {verdict}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark Tenure's copies beside fio and memcpy.")
    parser.add_argument("program", type=Path, help="the built tenure_storage_bench")
    parser.add_argument("folder", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--seconds", type=float, default=32, help="the time to spend on rounds")
    arguments = parser.parse_args()
    if shutil.which("fio") is None:
        sys.exit("fio is not installed. On Debian or Ubuntu: apt-get install fio")
    if not arguments.folder.is_dir():
        sys.exit(f"{arguments.folder} is not a folder")
    deadline = time.monotonic() + arguments.seconds
    best: Speeds = {}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        file = Path(folder) / "bytes"
        run_fio(file, "write", [])
        rounds, longest = 0, 0.0
        while rounds == 0 or time.monotonic() + longest < deadline:
            rounds += 1
            print(f"round {rounds}", file=sys.stderr)
            start = time.monotonic()
            measure_round(best, arguments.program.resolve(), file, fio_first=rounds % 2 == 0)
            longest = max(longest, time.monotonic() - start)
    print_report(best)


if __name__ == "__main__":
    main()
