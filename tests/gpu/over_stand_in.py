"""The checks of `./dev gpu` and PyTorch's own tests, as far as they need no kernel."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def run(root, build, tmp_path):
    def run_over_stand_in(*command, **variables):
        variables |= {
            "LD_PRELOAD": str(build / "stand_in/runtime/libcudart.so.13"),
            "OMP_NUM_THREADS": "1",
            "OUT": str(tmp_path),
            "PATH": f"{build / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(root / "tests/gpu"),
            "TENURE_TORCH_PYTHON": sys.executable,
        }
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_over_stand_in


def test_the_checks_pass_under_offloading(run, root, build):
    options = ["--limit=160MiB", "--offload=pinned(capacity=2GiB)"]
    names = ["graphs", "mem_pools", "history", "devices", "streams", "sharing.both"]
    checks = [sys.executable, root / "tests/gpu/checks", "tenure", *names]
    output = run(build / "bin/tenure", "run", *options, "--", *checks)
    assert "a tree that branches: ok" in output


def test_pytorchs_own_tests_pass(run, root, build):
    folder = os.environ.get("TENURE_PYTORCH_TESTS", str(root / "build/pytorch-tests/test"))
    if not os.path.isdir(folder):
        pytest.skip(f"they are not in {folder}, where ./dev test --full puts them with micromamba")
    command = [root / "dev", "gpu", "--built", build, "--seconds=900", "pytorch"]
    output = run(*command, TENURE_PYTORCH_TESTS=folder)
    assert output.count(" passed\n") == 2, output
    assert "fails under" not in output
