"""Runs tests from one of PyTorch's files, and appends their outcomes to a log, as lines of JSON.

After a crash, another process takes the tests that are left. pytorch_tests.py starts this.
"""

import argparse
import functools
import importlib
import json
import multiprocessing
import os
import re
import signal
import sys
import traceback
import unittest
from pathlib import Path

SECONDS_FOR_A_TEST = 120
FORK = multiprocessing.get_context("fork")


def read_log(log: Path) -> dict[str, list[str]]:
    """Each test's outcome, and the reason for it."""
    return {name: outcome for name, *outcome in map(json.loads, log.read_text().splitlines())}


def note(log: Path, name: str, outcome: str, reason: str = "") -> None:
    with log.open("a") as file:
        file.write(json.dumps([name, outcome, reason]) + "\n")


def adapt_to_older_tests(path: Path) -> None:
    """PyTorch's support for tests has changed in these ways since 2.8."""
    common = importlib.import_module("torch.testing._internal.common_utils")
    serial = common.serialTest
    common.serialTest = lambda given=True: serial()(given) if callable(given) else serial(given)
    if path.parent.name == "inductor":
        names = vars(importlib.import_module("torch.testing._internal.inductor_utils"))
        names.setdefault("HAS_CUDA", names.get("HAS_CUDA_AND_TRITON"))


def load(path: Path) -> dict[str, unittest.TestCase]:
    adapt_to_older_tests(path)
    memory = importlib.import_module("torch.cuda.memory")
    # To draw a flame graph, PyTorch would download a script and run it.
    memory._segments = functools.partial(memory._segments, format_flamegraph=str)
    sys.path.insert(0, str(path.parent))
    return {
        test.id().partition(".")[2]: test
        for found in vars(importlib.import_module(path.stem)).values()
        if isinstance(found, type) and issubclass(found, unittest.TestCase)
        for test in unittest.defaultTestLoader.loadTestsFromTestCase(found)
    }


def run_the_rest(options: argparse.Namespace, shard: int) -> None:
    try:
        tests = load(options.file)
    except Exception:
        note(options.log, f"importing {options.file.name}", "failed", traceback.format_exc())
        return
    done = read_log(options.log)
    for name in list(filter(re.compile(options.wanted).match, tests))[shard :: options.shards]:
        if name in done:
            continue
        note(options.log, name, "failed", "it crashed, or did not end")
        signal.alarm(SECONDS_FOR_A_TEST)
        result = unittest.TestSuite([tests[name]]).run(unittest.TestResult())
        if problems := result.errors + result.failures:
            note(options.log, name, "failed", problems[0][1])
        else:
            note(options.log, name, "skipped" if result.skipped else "passed")
        if result.shouldStop:  # PyTorch found that a kernel has spoilt the context
            sys.exit(1)


def run_shard(options: argparse.Namespace, shard: int) -> None:
    while True:
        before = len(read_log(options.log))
        child = FORK.Process(target=run_the_rest, args=(options, shard))
        child.start()
        child.join()
        if child.exitcode == 0 or len(read_log(options.log)) == before:
            sys.exit(child.exitcode != 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("wanted", help="a regular expression for the start of Class.test_name")
    parser.add_argument("log", type=Path)
    parser.add_argument("shards", type=int, help="how many tests run at once")
    options = parser.parse_args()
    sys.argv[1:] = []  # PyTorch's tests read them
    os.chdir(options.log.parent)
    shards = [FORK.Process(target=run_shard, args=(options, n)) for n in range(options.shards)]
    for shard in shards:
        shard.start()
    for shard in shards:
        shard.join()
    return any(shard.exitcode for shard in shards)


if __name__ == "__main__":
    sys.exit(main())
