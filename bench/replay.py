"""Time `tenure replay` as a whole: reading a snapshot and comparing all three allocators.

The snapshots are the example trace, repeated, in the form that PyTorch writes. Where the public
snapshots are at hand, it first prints the memory that each allocator needs for them.
"""

import argparse
import gzip
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples/gpt2-train.trace.gz"
SMALL_SIZE = 4_000_000
TARGET_SECONDS = 0.5

# A process's peak memory starts at that of its parent, so a small parent does the measuring.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def make_snapshot(events: int) -> bytes:
    records = [line.split() for line in gzip.decompress(EXAMPLE.read_bytes()).decode().split("\n")]
    frames = [{"filename": "model.py", "line": line, "name": "forward"} for line in range(30)]
    history: list[dict[str, Any]] = []
    live: dict[int, int] = {}

    def note(action: str, address: int) -> None:
        entry = {"action": action, "addr": address, "size": live[address], "stream": 0}
        history.append({**entry, "time_us": 1_700_000_000_000_000, "frames": list(frames)})

    def free(address: int) -> None:
        note("free_requested", address)
        note("free_completed", address)
        del live[address]

    while len(history) < events:
        for record in records:
            if record[:1] == ["alloc"]:
                live[int(record[1]) << 32] = int(record[2])
                note("alloc", int(record[1]) << 32)
            elif record[:1] == ["free"]:
                free(int(record[1]) << 32)
        for address in list(live):
            free(address)
    return pickle.dumps({"segments": [], "device_traces": [history[:events]]})


def measure(program: Path, snapshot: bytes) -> tuple[float, float]:
    """Return the seconds of the fastest of three runs, and the peak memory in MiB."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(snapshot)
        file.flush()
        command = [str(program), "replay", file.name]
        times = []
        for _ in range(3):
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - start)
        peak = int(subprocess.check_output([sys.executable, "-c", MEASURE, *command]))
    return min(times), peak / 1024


def print_memory(program: Path, snapshots: list[Path]) -> None:
    """How far the smallest device and peak reserved lie above the live peak. Both are simulated."""
    keys = ("min_capacity_bytes", "peak_reserved_bytes")
    print("\nsmallest device, then peak reserved: torch, torch-expandable and pool\n")
    rows = []
    for path in snapshots:
        report = json.loads(subprocess.check_output([program, "replay", "--json", path]))
        live = report["trace"]["peak_live_bytes"]
        rows.append([result[key] / live - 1 for key in keys for result in report["results"]])
        print(f"{path.stem:20}{live / 2**30:6.2f} GiB", *(f"{share:6.1%}" for share in rows[-1]))
    for name, summary in (("mean", statistics.mean), ("worst", max)):
        print(f"{name:30}", *(f"{summary(column):6.1%}" for column in zip(*rows, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time tenure replay on snapshots of two sizes.")
    parser.add_argument("program", type=Path, help="the built tenure")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    arguments = parser.parse_args()
    program = arguments.program
    if snapshots := sorted(arguments.data.glob("torch/*.pickle")):
        print_memory(program, snapshots)
    events = SMALL_SIZE * 10_000 // len(make_snapshot(10_000))
    small, large = (measure(program, make_snapshot(count)) for count in (events, 10 * events))
    verdict = "met" if small[0] <= TARGET_SECONDS else "MISSED"
    print("\ntenure replay\n")
    print(
        f"4 MB, {events:,} events: {small[0]:.2f} s and {small[1]:.0f} MiB; "
        f"at most {TARGET_SECONDS} s  {verdict}"
    )
    print(
        f"ten times the events: {large[0] / small[0]:.1f} x the time, "
        f"{large[1] / small[1]:.1f} x the memory"
    )


if __name__ == "__main__":
    main()
