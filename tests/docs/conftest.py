"""Each example runs in a folder of its own, on the package as it is built."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TENURE_BUILD_DIR", ROOT / "build/release"))
sys.path[:0] = [str(BUILD / "python"), str(ROOT / "bench")]

# The user's settings could send an example to another server, interface or file.
for name in [name for name in os.environ if name.startswith(("AWS_", "UCX_", "TENURE_RECORD"))]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shell(tmp_path):
    """Runs a line that must succeed, as in a checkout that is built, and gives all it prints."""
    for name, target in {"examples": ROOT / "examples", "build/release": BUILD}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(target)
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "python").chmod(0o755)
    path = os.pathsep.join([str(BUILD / "bin"), str(tmp_path), os.environ["PATH"]])
    variables = {"PATH": path, "TENURE_CACHE_DIR": str(BUILD / "shim-cache")}

    def run(line):
        assert "://" not in line, "a test contacts nothing that it has not started"
        done = subprocess.run(
            ["sh", "-c", line], env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    return run


@pytest.fixture
def run_cpp():
    """Runs the one C++ example of a suite that needs something outside."""

    def run(suite):
        command = [BUILD / "bin/docs_cpp", f"--gtest_filter={suite}.*"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, "[  PASSED  ] 1 test." in done.stdout) == (0, True), done.stdout

    return run
