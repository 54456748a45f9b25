"""Checks the CUDA adapters on a GPU, then trains under Tenure and under PyTorch's own allocators.

Each allocator gets a process of its own. The status is 1 if a check or a run fails, or if the
results differ.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
MODES = {
    "default": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
    "tenure": "",
}


def run(script, arguments, settings, deadline, launcher=()):
    """The script's output, or None if it failed."""
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
    if settings:
        environment["PYTORCH_CUDA_ALLOC_CONF"] = settings
    command = [*launcher, sys.executable, "-B", HERE / script, *arguments]
    try:
        result = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired as late:
        print((late.stdout or b"").decode(), f"{script} {arguments} ran out of time")
        return None
    if result.returncode != 0:
        print(result.stdout.decode(), f"{script} {arguments} gave status {result.returncode}")
        return None
    return result.stdout.decode()


def report(results):
    """Prints the table, and says whether every mode's result agrees with the first one's."""
    agree = True
    columns = ["first step", "median step", "all steps", "live", "reserved", "device", "result"]
    for model, first in next(iter(results.values()), {}).items():
        print(f"\n{model:<16}" + "".join(f"{name:>12}" for name in columns))
        for mode, models in results.items():
            row = models[model]
            # Kernels that add with atomics differ from run to run.
            same = math.isclose(row["result"], first["result"], rel_tol=0.02)
            agree &= same
            cells = [f"{row[key]:.1f} ms" for key in ("first_ms", "median_ms", "total_ms")]
            cells += [f"{row[key] / 2**20:.0f} MiB" for key in ("live", "reserved", "device")]
            cells += [f"{row['result']:.4f}"] + ["DIFFERS"] * (not same)
            print(f"{mode:<16}" + "".join(f"{cell:>12}" for cell in cells))
    return agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--command", help="the tenure command, to run the program unedited")
    parser.add_argument("--cpu", action="store_true", help="tiny models, to try this script out")
    parser.add_argument("--seconds", type=float, default=240, help="the limit for everything")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds

    checks = "" if options.cpu else run("frameworks_checks.py", [], "", deadline)
    print(checks or "", end="", flush=True)
    results = {}
    for mode in options.modes:
        ours = mode == "tenure"
        launcher = [options.command, "run", "--"] if ours and options.command else []
        arguments = ["--tenure"] * (ours and not launcher) + ["--cpu"] * options.cpu
        if output := run("frameworks_train.py", arguments, MODES[mode], deadline, launcher):
            result = json.loads(output.splitlines()[-1])
            assert options.cpu or ours == (result["backend"] == "pluggable"), result["backend"]
            results[mode] = result["workloads"]
    agree = report(results)
    return 0 if agree and checks is not None and list(results) == options.modes else 1


if __name__ == "__main__":
    sys.exit(main())
