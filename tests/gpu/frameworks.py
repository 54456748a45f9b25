"""Checks the CUDA adapters on a GPU, then trains under Tenure and under PyTorch's own allocators.

Each allocator gets a process of its own. The status is 1 if a check or a run fails, or if the
losses differ.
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


def run(script, arguments, settings, deadline):
    """The script's output, or None if it failed."""
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
    if settings:
        environment["PYTORCH_CUDA_ALLOC_CONF"] = settings
    command = [sys.executable, "-B", HERE / script, *arguments]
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
    """Prints the table, and says whether every mode's loss agrees with the first one's."""
    agree = True
    columns = ["first step", "median step", "peak reserved", "peak device", "last loss"]
    for model, first in next(iter(results.values()), {}).items():
        print(f"\n{model:<16}" + "".join(f"{name:>15}" for name in columns))
        for mode, models in results.items():
            row = models[model]
            # Kernels that add with atomics differ from run to run.
            same = math.isclose(row["loss"], first["loss"], rel_tol=0.02)
            agree &= same
            print(
                f"{mode:<16}{row['first_ms']:>12.1f} ms{row['median_ms']:>12.1f} ms"
                f"{row['reserved'] / 2**20:>11.0f} MiB{row['device'] / 2**20:>11.0f} MiB"
                f"{row['loss']:>15.4f}{'' if same else '  DIFFERS'}"
            )
    return agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--cpu", action="store_true", help="tiny models, to try this script out")
    parser.add_argument("--seconds", type=float, default=200, help="the limit for everything")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds

    checks = "" if options.cpu else run("frameworks_checks.py", [], "", deadline)
    print(checks or "", end="", flush=True)
    results = {}
    for mode in options.modes:
        arguments = ["--tenure"] * (mode == "tenure") + ["--cpu"] * options.cpu
        if output := run("frameworks_train.py", arguments, MODES[mode], deadline):
            results[mode] = json.loads(output.splitlines()[-1])
    agree = report(results)
    return 0 if agree and checks is not None and list(results) == options.modes else 1


if __name__ == "__main__":
    sys.exit(main())
