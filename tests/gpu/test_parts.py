"""All of `./dev gpu` that needs neither a GPU nor PyTorch."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import compare
import offload_compare
import pytest
import pytorch_tests
from runner import Runner

# Stands for a Python with PyTorch. Under expandable segments it hangs.
PYTHON = """#!/bin/sh
[ "$1" = -c ] && echo "$0" && exit
[ "$PYTORCH_CUDA_ALLOC_CONF" ] && echo "about to hang" && exec sleep 300
echo '{"first": 1, "median": 2.5, "slowest": 3, "total": 4, "live": 0, "reserved": 0,' \\
  '"device": 0, "failures": 0, "result": 1, "allocator": null}'
"""


@pytest.fixture
def gpu(root, build, tmp_path):
    def run(*arguments, **variables):
        variables |= {"OUT": str(tmp_path), "LD_LIBRARY_PATH": str(build / "stand_in")}
        command = [root / "dev", "gpu", "--cpu", "--built", build, *arguments]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    return run


@pytest.fixture
def runner(tmp_path):
    runner = Runner(tmp_path / "log")
    runner.deadline = time.monotonic() + 200
    return runner


def test_an_unknown_part_is_refused_with_the_known_ones(gpu):
    done = gpu("driver", "gpt3")
    assert (done.returncode, done.stdout) == (2, "")
    assert "'gpt3'; there are offload, gpt2, " in done.stderr


def test_the_driver_timings_break_none_of_the_stand_ins_rules(gpu, tmp_path):
    done = gpu("driver")
    assert done.returncode == 0, done.stdout
    assert "behind a kernel" in done.stdout
    assert len(re.findall(r"^ 1024 MiB( +\d+){5} $", done.stdout, re.MULTILINE)) >= 2
    assert (tmp_path / "gpu.log").read_text() == done.stdout


def test_a_run_that_hangs_stops_neither_its_part_nor_the_next(gpu, write):
    python = write(PYTHON, "python")
    python.chmod(0o755)
    done = gpu("--seconds=12", "gpt2", "driver", TENURE_TORCH_PYTHON=str(python))
    assert done.returncode == 1
    order = r"about to hang.*\nFAILED: gpt2 under expandable: not done.*\ndefault .*== driver"
    assert re.search(order, done.stdout, re.DOTALL), done.stdout


def test_failures_are_noted_and_no_child_is_left(runner):
    assert runner.run("missing", ["/no/such/program"]) is None
    assert runner.run("failing", ["sh", "-c", "printf unfinished; exit 3"]) is None
    assert "unfinished\n" in runner.log.read_text()
    assert runner.failures[1] == "failing: status 3"

    [child] = runner.run("parent", ["sh", "-c", "sleep 300 & echo $!"])
    for _ in range(10_000):
        try:
            if ") Z " in Path(f"/proc/{child}/stat").read_text():
                return
        except OSError:
            return
        time.sleep(0.01)
    pytest.fail("the child lives on")


def test_output_comes_while_the_program_runs(runner):
    program = f"print('early')\nwhile 'early' not in open({str(runner.log)!r}).read(): pass"
    assert runner.run("python", [sys.executable, "-c", program]) == ["early"]


def test_what_counts_as_a_fault():
    def faults(**ours):
        theirs = {"allocator": "default", "failures": 0, "result": 1.0}
        return compare.faults(
            {"tenure": theirs | {"allocator": "tenure"} | ours, "default": theirs}
        )

    assert faults(result=1.001) == []
    assert faults(allocator="default") == ["tenure ran on default"]
    assert faults(failures=1) == ["tenure ran out of memory more often than default"]
    assert "the results of tenure and default differ" in faults(result=float("nan"))

    unlimited = {"allocator": "tenure", "failures": 0, "result": 1.0}
    limited = unlimited | {"allocator": "offloading", "failures": 1}
    assert compare.faults({"tenure": unlimited, "offloading": limited}) == [
        "offloading ran out of memory"
    ]


def test_a_failure_of_pytorchs_counts_unless_its_own_allocator_shares_it():
    passed, failed = ["passed", ""], ["failed", "why"]
    ours = {"good": passed, "ours": failed, "shared": failed, "not compared": failed}
    theirs = {"good": failed, "ours": passed, "shared": failed}
    assert pytorch_tests.regressions(ours, theirs) == ["ours", "not compared"]


def test_what_counts_as_a_fault_of_offloading():
    def faults(**ours):
        plain = {"live": 100, "reserved": 50, "moved out": 50, "losses": [2.0, 1.0, 3.0]}
        return offload_compare.faults(offload_compare.Subject("", share=0.5), plain | ours, plain)

    assert faults(losses=[2.0, 1.0001]) == []
    assert faults(losses=[float("nan"), 1.0]) == ["its losses differ from the plain run's"]
    assert faults(reserved=51) == ["it went over its limit"]
    assert faults(**{"moved out": 0}) == ["it moved nothing"]
