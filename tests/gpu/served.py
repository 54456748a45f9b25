"""A `tenure serve` for the length of a check."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator


@contextlib.contextmanager
def served(tiers: str) -> Iterator[str]:
    """Gives the spec by which a client reaches it."""
    command = os.environ.get("TENURE_COMMAND") or shutil.which("tenure")
    assert command, "put tenure on the PATH, or set TENURE_COMMAND"
    with tempfile.TemporaryDirectory() as folder:
        socket = os.path.join(folder, "socket")
        arguments = [command, "serve", "--store", tiers, "--socket", socket]
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as server:
            try:
                while not os.path.exists(socket):
                    assert server.poll() is None, "the server did not start"
                    time.sleep(0.01)
                yield f"server(socket={socket})"
            finally:
                server.terminate()
