"""Runs a program under `tenure run`. The stand-in fails one that has broken its rules."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from gpu_driver import BUILD

_START = """
import real_libraries, gpu_driver as gpu
from gpu_driver import MiB, cuda, pool_stat
cuda.stand_in_attach_runtime()  # the adapters never close their pools, which is no leak
"""


def run(code: str, *options: str, status: int = 0, **variables: str) -> str:
    """Returns what it wrote to standard error."""
    program = f"{_START}{textwrap.dedent(code)}\ncuda.stand_in_run_all()"
    here = Path(__file__).parent
    result = subprocess.run(
        [BUILD / "bin/tenure", "run", *options, sys.executable, "-c", program],
        env={**os.environ, "PYTHONPATH": f"{here}:{here.parent}", **variables},
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stderr
    assert "violations" not in result.stderr
    assert "Exception ignored" not in result.stderr
    return result.stderr
