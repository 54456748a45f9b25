"""Sets the allocators' figures for one workload side by side, and finds what is wrong in them."""

import math
from typing import Any

Figures = dict[str, Any]

SETTINGS = {
    "tenure": "",
    "expandable": "expandable_segments:True",
    "default": "",
    "cudaMallocAsync": "backend:cudaMallocAsync",
    "offloading": "",
}
USUAL = ["tenure", "expandable", "default"]
OFFLOADING_SHARE = 0.9  # its limit, as a share of what Tenure reserved without one
TIMES = ["first", "median", "slowest", "total"]
SIZES = ["live", "reserved", "device"]


def heading(workload: str) -> str:
    names = [f"{n} ms" for n in TIMES] + [f"{n} MiB" for n in SIZES] + ["ran out", "result"]
    return f"{workload:<16}" + "".join(f"{name:>13}" for name in names)


def row(allocator: str, figures: Figures) -> str:
    cells = [f"{figures[key]:.1f}" for key in TIMES]
    cells += [f"{figures[key] / 2**20:.0f}" for key in SIZES]
    cells += [str(figures["failures"]), f"{figures['result']:.4f}"]
    return f"{allocator:<16}" + "".join(f"{cell:>13}" for cell in cells)


def faults(results: dict[str, Figures]) -> list[str]:
    found = [
        f"{name} ran on {figures['allocator']}"
        for name, figures in results.items()
        if figures["allocator"] not in (name, None)
    ]
    if ours := results.get("tenure"):
        if results.get("offloading", ours)["failures"] > ours["failures"]:
            found.append("offloading ran out of memory")
        for name, theirs in results.items():
            if ours["failures"] > theirs["failures"]:
                found.append(f"tenure ran out of memory more often than {name}")
            # Kernels that add with atomics differ from run to run.
            close = math.isclose(ours["result"], theirs["result"], rel_tol=0.02)
            if not close and ours["failures"] == theirs["failures"] == 0:
                found.append(f"the results of tenure and {name} differ")
    return found
