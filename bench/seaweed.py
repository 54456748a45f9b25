"""SeaweedFS on loopback: a real S3 server that checks signatures, for tests and benchmarks."""

import contextlib
import ctypes
import http.client
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

KEY_ID = "test"
SECRET = "testsecret"
PREFIX = Path(__file__).resolve().parent.parent / "build/s3"  # where ./dev installs it
MISSING = (
    "SeaweedFS is not installed. Put its `weed` on PATH, from "
    "https://github.com/seaweedfs/seaweedfs/releases, or name it in TENURE_WEED; "
    "`./dev test --full` installs it where there is micromamba, mamba or conda"
)


def find_weed() -> str | None:
    return shutil.which(os.environ.get("TENURE_WEED") or PREFIX / "bin/weed") or shutil.which(
        "weed"
    )


def variables() -> dict[str, str]:
    """This process's, with the server's credentials in place of the user's."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
    }


def free_ports(count: int) -> list[int]:
    """Each server also takes its port + 10,000. All are below those that the kernel hands out."""
    while True:
        ports = random.sample(range(12_000, 22_000), count)
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            for port in ports + [port + 10_000 for port in ports]:
                sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return ports


def answers(port: int, path: str, sign: bytes) -> bool:
    with (
        contextlib.suppress(OSError, http.client.HTTPException),
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection,
    ):
        connection.request("GET", path)
        return sign in connection.getresponse().read()
    return False


class Seaweed:
    """Keeps its ports and its objects from one `start` to the next."""

    def __init__(self, weed: str, folder: Path) -> None:
        self.weed, self.folder = weed, folder
        self.master, self.volume, self.filer, self.s3 = free_ports(4)
        self.endpoint = f"http://127.0.0.1:{self.s3}"

    def start(self) -> None:
        options = f"""
            server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
            -master.port={self.master} -volume.port={self.volume} -filer -filer.port={self.filer}
            -s3 -s3.port={self.s3} -s3.port.iceberg=0
            -master.volumeSizeLimitMB=64 -volume.max=32 -volume.preStopSeconds=0
        """.split()
        options += [f"-dir={self.folder}", f"-filer.localSocket={self.folder}/f.sock"]
        options += [f"-s3.localSocket={self.folder}/s.sock"]
        prctl, set_signal_at_parents_death = ctypes.CDLL(None).prctl, 1
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [self.weed, *options],
                env=variables(),
                cwd=self.folder,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: prctl(set_signal_at_parents_death, signal.SIGKILL),
            )
        deadline = time.monotonic() + 200
        while not (answers(self.master, "/dir/status", b'"Url"') and answers(self.s3, "/", b"<")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"weed did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.1)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        for role in ("master", "volume", "filer", "s3"):  # it makes these wherever its folder is
            port = getattr(self, role) + 10_000
            Path(f"/tmp/seaweedfs-{role}-grpc-{port}.sock").unlink(missing_ok=True)


@contextlib.contextmanager
def running(weed: str) -> Iterator[Seaweed]:
    with tempfile.TemporaryDirectory(prefix="tenure-s3-") as folder:
        server = Seaweed(weed, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.kill()
