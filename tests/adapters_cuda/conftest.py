"""Each test runs in a child, forked before anything has started CUDA, so it has a fresh driver and
fresh adapters. It fails if it has broken one of the stand-in's rules."""

import inspect
import os
import signal
import traceback

import pytest
from gpu_driver import cuda


def _run(test):
    try:
        signal.alarm(280)
        names = inspect.signature(test.obj).parameters
        test.obj(**{name: test.funcargs[name] for name in names})
        cuda.stand_in_run_all()
        return cuda.stand_in_take_violations().decode()
    except BaseException:
        return traceback.format_exc()


def pytest_pyfunc_call(pyfuncitem):
    assert cuda.stand_in_calls() == 0, "something has used the driver before a program did"
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with open(writer, "w") as pipe:
                pipe.write(_run(pyfuncitem))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        failure = pipe.read()
    if (status := os.waitpid(child, 0)[1]) != 0 or failure:
        pytest.fail(failure or f"it ended with the wait status {status}", pytrace=False)
    return True
