"""The package as it is built, the settings that vLLM needs on a CPU, and cache servers."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cpu_engine
import pytest
from spy import Log, Spy

BUILD = Path(os.environ.get("TENURE_BUILD_DIR", Path(__file__).parents[2] / "build/release"))
sys.path.insert(0, str(BUILD / "python"))

cpu_engine.set_environment()

# A conda environment's PyTorch needs its own C++ library, which it gets only if it comes first.
import torch  # noqa: E402, F401, I001
import tenure  # noqa: E402


class Server:
    def __init__(self, folder):
        self.socket, self.disk = folder / "socket", folder / "disk"
        self.spec = f"server(socket={self.socket})"
        self.process = None

    def start(self, host="64MiB", disk=None):
        tiers = [f"host(size={host})"] + [f"disk(dir={self.disk}, size={disk})"] * bool(disk)
        store = f"tiers({', '.join(tiers)})"
        command = [BUILD / "bin/tenure", "serve", "--store", store, "--socket", self.socket]
        self.process = subprocess.Popen(command)
        while self.process.poll() is None:
            try:
                tenure.BlockStore(f"server(socket={self.socket}, required=true)").close()
                return self
            except tenure.TransferError:
                time.sleep(0.01)
        raise AssertionError("the server did not start")

    def stats(self):
        with tenure.BlockStore(self.spec) as store:
            return store.stats()[0]

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def idle_server():
    """It has not been started."""
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        server = Server(Path(folder))
        yield server
        server.kill()


@pytest.fixture
def server(idle_server):
    return idle_server.start()


@pytest.fixture
def log(monkeypatch):
    from tenure.connectors.vllm import _connector

    log, connect = Log(), _connector.connect
    monkeypatch.setattr(_connector, "connect", lambda spec, _: Spy(connect(spec), log))
    return log


@pytest.fixture
def start(server):
    """Starts engines of vLLM that have no model."""
    import modelless

    cpu_engine.import_vllm()
    engines = []

    def start_engine(*arguments, **settings):
        engines.append(modelless.Engine(server.spec, *arguments, **settings))
        return engines[-1]

    yield start_engine
    for engine in engines:
        engine.executor.shutdown()
        engine.scheduler.shutdown()


@pytest.fixture
def store(server):
    with tenure.BlockStore(server.spec) as store:
        yield store
