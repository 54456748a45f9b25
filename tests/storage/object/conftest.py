"""The package as it is built, with made-up credentials in place of the user's."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
PACKAGE = Path(os.environ.get("TENURE_BUILD_DIR", ROOT / "build/release")) / "python"
sys.path[:0] = [str(PACKAGE), str(ROOT / "bench")]


def pytest_configure():
    import seaweed

    variables = seaweed.variables() | {"PYTHONPATH": str(PACKAGE)}
    os.environ.clear()
    os.environ.update(variables)
