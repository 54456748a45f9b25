import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


class Tenure:
    def __init__(self, program):
        self.program = program

    def run(self, *arguments, stdin=b""):
        result = subprocess.run(
            [self.program, *map(str, arguments)], input=stdin, capture_output=True, timeout=250
        )
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    def replay(self, *arguments, status=0, stdin=b""):
        code, output, errors = self.run("replay", "--json", *arguments, stdin=stdin)
        assert (code, errors) == (status, "")
        return json.loads(output)

    def refusal(self, *arguments):
        """The one line with which it refuses bad input."""
        code, output, errors = self.run(*arguments)
        assert (code, output, errors.count("\n")) == (2, "", 1), errors
        return errors


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("TENURE_BUILD_DIR", ROOT / "build/release"))


@pytest.fixture(scope="session")
def tenure(build):
    return Tenure(build / "bin/tenure")


@pytest.fixture(scope="session")
def example():
    return ROOT / "examples/gpt2-train.trace.gz"


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("TENURE_SHARED_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        pytest.skip(f"the public traces are not at {folder}")
    return folder


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="input"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def ctrl_c():
    """Makes a call that would wait for minutes, and checks that a signal's exception ends it."""

    def interrupt(call, when=lambda: True):
        raised = KeyboardInterrupt()

        def handler(*_):
            if when():
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise raised

        earlier = signal.signal(signal.SIGALRM, handler)
        caught = None
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
            call()
        except KeyboardInterrupt as error:
            caught = error
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, earlier)
        assert caught is raised
        assert raised.__context__ is None, "the wait ran on until it failed"

    return interrupt
