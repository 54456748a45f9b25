"""Real `tenure serve` processes, and the package as it is built."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("TENURE_BUILD_DIR", Path(__file__).parents[2] / "build/release"))
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture
def folder():
    """One whose path is short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="tenure-test-", dir="/tmp") as name:
        yield Path(name)


@pytest.fixture
def socket_path(folder):
    return folder / "socket"


@pytest.fixture
def spec(socket_path):
    """For a client that takes no server for stalled, however busy the machine is."""
    return f"server(socket={socket_path}, stall_ms=120000)"


@pytest.fixture
def serve(socket_path):
    """Starts a server, and returns its process once it listens."""
    started = []

    def start(tiers="host(size=64KiB)", *options, store=None):
        command = ["serve", "--store", store or f"tiers({tiers})", "--socket", socket_path]
        process = subprocess.Popen(
            [BUILD / "bin/tenure", *command, *options], stderr=subprocess.PIPE, text=True, umask=0
        )
        started.append(process)
        process.first_line = next((line for line in process.stderr if "client " not in line), "")
        assert " serves " in process.first_line
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.002)
        return result

    return wait


class Children:
    """Forked processes, which end with the test."""

    def __init__(self):
        self.alive = set()

    def start(self, work):
        if (pid := os.fork()) == 0:
            try:
                work()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        self.alive.add(pid)
        return pid

    def wait(self, pid):
        self.alive.remove(pid)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def kill(self, pid):
        os.kill(pid, signal.SIGKILL)
        return self.wait(pid)


@pytest.fixture
def children():
    forked = Children()
    yield forked
    for pid in list(forked.alive):
        forked.kill(pid)
