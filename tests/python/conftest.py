"""The package as it is built, with the stand-in driver loaded in the place of CUDA's."""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples in every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "steady", deadline=None, database=None, derandomize=True, suppress_health_check=[*HealthCheck]
)
settings.load_profile("steady")

BUILD = Path(os.environ.get("TENURE_BUILD_DIR", Path(__file__).parents[2] / "build/release"))
sys.path.insert(0, str(BUILD / "python"))


class Cuda:
    """Just enough of the driver, and of the stand-in's controls."""

    def __init__(self):
        self.driver = driver = ctypes.CDLL(str(BUILD / "stand_in/libcuda.so.1"))
        driver.stand_in_take_violations.restype = ctypes.c_char_p
        driver.stand_in_set_hold_timeout_ms(ctypes.c_uint64(120_000))
        self.contexts = [ctypes.c_void_p(), ctypes.c_void_p()]
        self.call("cuInit", 0)
        for device, context in enumerate(self.contexts):
            self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxPushCurrent_v2", self.contexts[0])
        self.streams = []

    def call(self, name, *arguments):
        wide = [ctypes.c_uint64(value) if type(value) is int else value for value in arguments]
        assert getattr(self.driver, name)(*wide) == 0, self.driver.stand_in_take_violations()

    def stream(self, device=0):
        """One that the default stream does not wait for."""
        handle = ctypes.c_void_p()
        self.call("cuCtxPushCurrent_v2", self.contexts[device])
        self.call("cuStreamCreate", ctypes.byref(handle), 1)
        self.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
        self.streams.append(handle.value)
        return handle.value

    def destroy(self, stream):
        self.streams.remove(stream)
        self.call("cuStreamDestroy_v2", stream)

    def write(self, address, value, size, stream):
        self.call("cuMemsetD8Async", address, value, size, stream)

    def read(self, address, size, stream):
        target = ctypes.create_string_buffer(size)
        self.call("cuMemcpyAsync", ctypes.addressof(target), address, size, stream)
        self.call("cuStreamSynchronize", stream)
        return target.raw

    def pending(self, stream):
        return self.driver.stand_in_pending_work(ctypes.c_void_p(stream))


CUDA = Cuda()


@pytest.fixture
def cuda():
    """Fails the test if it breaks one of the driver's rules, by a race for instance."""
    yield CUDA
    gc.collect()
    CUDA.driver.stand_in_run_all()
    for stream in list(CUDA.streams):
        CUDA.destroy(stream)
    assert CUDA.driver.stand_in_take_violations() == b""


# It lets daemon threads ask for the GIL while Python shuts down.
SLOW_EXIT = """
import sys, time, types
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)
sys.modules["slow"] = types.ModuleType("slow")
sys.modules["slow"].it = Slow()
"""


@pytest.fixture
def script():
    """Runs a program that must end cleanly, and returns what it prints."""

    def run(code, slow_exit=False, **variables):
        paths = {"PYTHONPATH": str(BUILD / "python"), "LD_LIBRARY_PATH": str(BUILD / "stand_in")}
        done = subprocess.run(
            [sys.executable, "-B", "-c", textwrap.dedent(code) + (SLOW_EXIT if slow_exit else "")],
            env=os.environ | paths | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
