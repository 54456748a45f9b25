"""Python processes that a test drives line by line, and the networks between them."""

import os
import signal
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

LONG_ENOUGH = 120  # seconds; no test waits this long unless it fails

PROGRAM = f"""
import os, random, subprocess, sys
from multiprocessing.connection import Connection
import tenure

LONG_ENOUGH = {LONG_ENOUGH}
def pattern(size, seed):
    return (random.Random(seed).randbytes(4093) * (size // 4093 + 1))[:size]

line = Connection(int(sys.argv[1]))
while request := line.recv():
    code, mode, names = request
    globals().update(names)
    try:
        line.send((None, eval(compile(code, "<test>", mode))))
    except tenure.Error as error:
        line.send((error.code.name, str(error)))
"""


class Process:
    def __init__(self, environment, log, isolated):
        ours, theirs = socket.socketpair()
        # UCX finds interfaces in /sys, which shows the namespace of whoever mounted it.
        script = 'mount -t sysfs sysfs /sys && ip link set lo up && exec "$@"'
        prefix = ["unshare", "--net", "--mount", "sh", "-c", script, "sh"] if isolated else []
        self.log = log
        with log.open("wb") as output, theirs:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-B", "-c", PROGRAM, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdout=output,
                stderr=output,
            )
        self.line = Connection(ours.detach())
        self.pid = self.process.pid

    def ask(self, code, mode, names):
        self.line.send((code, mode, names))
        assert self.line.poll(2 * LONG_ENOUGH), f"it hangs in: {code}"
        try:
            return self.line.recv()
        except (EOFError, ConnectionError):
            pytest.fail(f"status {self.process.wait()} in: {code}\n{self.log.read_text()}")

    def run(self, code, **names):
        assert self.ask(code, "exec", names) == (None, None)

    def get(self, code, **names):
        error, value = self.ask(code, "eval", names)
        assert error is None, value
        return value

    def error(self, code, **names):
        """As `CODE: message`."""
        error, message = self.ask(code, "exec", names)
        assert error is not None, f"no error from: {code}"
        return f"{error}: {message}"

    def ip(self, arguments):
        self.run("subprocess.run(['ip', *words], check=True)", words=arguments.split())

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def leave(self):
        """Lets it exit with its agents open, and returns what it has printed."""
        self.line.send(None)
        assert self.process.wait(LONG_ENOUGH) == 0, self.log.read_text()
        return self.log.read_text()

    def listening(self):
        """The addresses of its TCP listeners and UDP sockets."""
        own = {os.path.realpath(path) for path in Path(f"/proc/{self.pid}/fd").iterdir()}
        own = {path.rpartition("/")[2] for path in own}
        addresses = set()
        for kind in ("tcp", "tcp6", "udp", "udp6"):
            table = Path(f"/proc/{self.pid}/net/{kind}")
            for row in table.read_text().splitlines()[1:] if table.exists() else []:
                fields = row.split()
                if f"socket:[{fields[9]}]" in own and (fields[3] == "0A" or "udp" in kind):
                    address = bytes.fromhex(fields[1].split(":")[0])
                    addresses.add(socket.inet_ntoa(address[::-1]) if len(address) == 4 else kind)
        return addresses


@pytest.fixture
def spawn(build, tmp_path):
    started = []

    def start(isolated=False, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("UCX_")}
        paths = [str(build / "python"), os.environ.get("TENURE_TEST_NIXL", "")]
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | variables
        started.append(Process(environment, tmp_path / f"{len(started)}.log", isolated))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def two_hosts(spawn):
    """Two processes with a network each, whose `wire` is 10.0.0.1 and 10.0.0.2."""
    probe = "mount -t sysfs sysfs /sys && ip link add name v0 type veth peer name v1"
    tried = subprocess.run(["unshare", "--net", "--mount", "sh", "-c", probe], capture_output=True)
    if tried.returncode != 0:
        pytest.skip(f"it cannot make network namespaces here: {tried.stderr.decode().strip()}")
    hosts = spawn(isolated=True), spawn(isolated=True)
    far = hosts[1].get("os.getpid()")
    hosts[0].ip(f"link add wire type veth peer name wire netns {far}")
    for own, host in enumerate(hosts, 1):
        host.ip(f"link set wire address 02:00:00:00:00:0{own} addrgenmode none up")
        host.ip(f"address add 10.0.0.{own}/24 dev wire")
    for host in hosts:
        while host.get("open('/sys/class/net/wire/operstate').read()") != "up\n":
            time.sleep(0.02)
    return hosts
