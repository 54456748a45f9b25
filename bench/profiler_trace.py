"""Time `tenure replay` as a whole on profiler traces of 1 GB, and measure its peak memory.

The traces are the example's training step, repeated, in the form that PyTorch's profiler writes.
"""

import argparse
import gzip
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/gpt2-train.trace.gz"
TARGET_SECONDS = 30
TARGET_MIB = 1024

# Other events for each memory event. A public trace of training on CUDA has 6.7.
SHAPES = {"as in training": 7, "memory events only": 0}

MEMORY = """  {{
    "ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]",
    "pid": 783658, "tid": 785244,
    "ts": 16@{:09}.125,
    "args": {{
      "Device Type": 1, "Device Id": 0, "Addr": {}, "Bytes": {}, "Total Allocated": {}
    }}
  }},
"""
OTHER = """  {{
    "ph": "X", "cat": "{}", "name": "{}", "pid": 783658, "tid": 785244,
    "ts": 16@{:09}.250, "dur": {},
    "args": {{
      "External id": 3173, "Record function id": 0, "Sequence number": 912, "Ev Idx": 100
    }}
  }},
"""
CATEGORIES = ["python_function", "cpu_op", "cpu_op", "cuda_runtime", "kernel", "ac2g", "ac2g"]


def one_step(others: int) -> tuple[str, int]:
    """Return its events, with @ for the number of the step in each time, and its live peak."""
    records = [line.split() for line in gzip.decompress(EXAMPLE.read_bytes()).decode().split("\n")]
    live: dict[str, int] = {}
    changes = []
    for record in records:
        if record[:1] == ["alloc"]:
            live[record[1]] = int(record[2])
            changes.append((record[1], live[record[1]]))
        elif record[:1] == ["free"]:
            changes.append((record[1], -live.pop(record[1])))
    changes += [(block, -size) for block, size in live.items()]
    events = []
    total = peak = 0
    for index, (block, size) in enumerate(changes):
        for depth, category in enumerate(CATEGORIES[:others]):
            name = f"model.py({index % 50}): forward" if depth == 0 else f"aten::op{index % 40}"
            events.append(OTHER.format(category, name, 100 * index + depth, 90 - 2 * depth))
        total += size
        peak = max(peak, total)
        events.append(MEMORY.format(100 * index + 50, (int(block) + 1) << 32, size, total))
    return "".join(events), peak


def write_trace(file: IO[str], size: int, others: int) -> int:
    """Return its live peak."""
    step, peak = one_step(others)
    written = file.write('{"schemaVersion": 1, "traceEvents": [\n')
    number = 0
    while written < size:
        written += file.write(step.replace("@", f"{number:04}"))
        number += 1
    file.write('  {"name": "Record Window End", "ph": "i", "ts": 0}\n]}\n')
    file.flush()
    return peak


def measure(program: Path, size: int, shape: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=program.parent, suffix=".json") as file:
        peak = write_trace(file, size, SHAPES[shape])
        start = time.perf_counter()
        command = [str(program), "replay", "--json", file.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            facts = json.load(process.stdout)["trace"]
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
    mib = usage.ru_maxrss / 1024
    if facts["peak_live_bytes"] != peak:
        raise SystemExit(f"the live peak is {peak}, but it was read as {facts['peak_live_bytes']}")
    verdict = "met" if seconds < TARGET_SECONDS and mib < TARGET_MIB else "MISSED"
    print(
        f"{shape}, {facts['allocations']:,} allocations: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU) and {mib:.0f} MiB; "
        f"under {TARGET_SECONDS} s and {TARGET_MIB} MiB  {verdict}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time tenure replay on large profiler traces.")
    parser.add_argument("program", type=Path, help="the built tenure")
    parser.add_argument("--bytes", type=int, default=10**9, help="the size of each trace")
    arguments = parser.parse_args()
    print(f"\ntenure replay on profiler traces of {arguments.bytes / 1e9:g} GB\n")
    for shape in SHAPES:
        measure(arguments.program, arguments.bytes, shape)


if __name__ == "__main__":
    main()
