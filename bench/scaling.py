"""Count the instructions of one allocation and free among few buffers or streams, and many."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FEW = 10
MANY = {"arena": 100_000, "cache": 100_000, "persistent": 100_000, "streams": 1_000}
OPERATIONS = 100_000
TARGET = 1.5


def instructions(program: Path, policy: str, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        tool = ["valgrind", "--tool=callgrind", "--toggle-collect=*measured*"]
        tool.append(f"--callgrind-out-file={folder}/out")
        command = [*tool, str(program), policy, str(count), str(OPERATIONS)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    collected = re.search(r"Collected : ([1-9]\d*)", result.stderr)
    if result.returncode != 0 or not collected:
        sys.exit(f"{' '.join(command)} failed: {result.stderr}")
    return int(collected[1]) / OPERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description="Show that no allocator slows as it fills.")
    parser.add_argument("program", type=Path, help="the built tenure_scaling_bench")
    program = parser.parse_args().program
    print("\nInstructions for one allocation and one free\n")
    for policy, count in MANY.items():
        few, many = (instructions(program, policy, number) for number in (FEW, count))
        verdict = "met" if many / few <= TARGET else "MISSED"
        print(
            f"{policy:<12}{few:5.0f} with {FEW},{many:5.0f} with {count:<8,}"
            f"{many / few:5.2f} x  at most {TARGET}  {verdict}"
        )


if __name__ == "__main__":
    main()
