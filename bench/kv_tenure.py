"""Tenure as a subject of kv.py, in this process or through `tenure serve`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tenure
from kv_workload import Workload

SPACE = tenure.Namespace("model", dtype="bfloat16")


@contextmanager
def serving(command: Path, spec: str) -> Iterator[str]:
    """Runs a server on those tiers, and gives its clients' spec."""
    with tempfile.TemporaryDirectory() as folder:  # the path of a socket must be short
        socket = Path(folder) / "socket"
        arguments = [str(command), "serve", "--store", spec, "--socket", str(socket)]
        log = Path(folder) / "log"
        with log.open("w") as output:
            server = subprocess.Popen(arguments, stdout=output, stderr=output)
        try:
            while not socket.exists():
                if server.poll() is not None:
                    sys.exit(f"tenure serve did not start: {log.read_text()}")
                time.sleep(0.01)
            yield f"server(socket={socket})"
        finally:
            server.terminate()
            server.wait()


def require_all(transfer: tenure.BlockTransfer) -> None:
    transfer.wait()
    if transfer.failed:
        sys.exit(f"{transfer} has {set(transfer.statuses)}: {transfer.error}")


class TenureSubject:
    def __init__(self, store: tenure.BlockStore, work: Workload) -> None:
        self._store = store.with_block_size(work.block_size)
        self._work = work
        self._source = tenure.Layout.strided(work.source.layers, block_dim=1)
        self._target = tenure.Layout.strided(work.target.layers, block_dim=1)
        self._has_disk = len(store.stats()) > 1
        self._spaces = [SPACE]

    def save(self, space: tenure.Namespace = SPACE) -> None:
        for request in self._work.requests:
            require_all(self._store.save(space, request.keys, self._source, request.blocks))
        if self._has_disk:
            self._store.flush()

    def save_over(self) -> None:
        """Saves the blocks under new keys, so that a full store has to evict as many."""
        before = self._store.stats()[-1]["written_bytes"]
        self._spaces.append(tenure.Namespace(f"model {len(self._spaces)}", dtype="bfloat16"))
        self.save(self._spaces[-1])
        if self._store.stats()[-1]["written_bytes"] - before != self._work.size:
            sys.exit("the last tier did not take every block")

    def cool(self) -> None:
        """Drafts of all the host tier's slots evict its blocks, and leave its pages mapped."""
        if not self._has_disk:
            return
        with ExitStack() as drafts:
            for _ in range(self._store.stats()[0]["capacity"]):
                drafts.enter_context(self._store.draft())
        if self._store.stats()[0]["blocks"] != 0:
            sys.exit("the host tier still has blocks, so the loads would not be cold")

    def load(self) -> None:
        for request in self._work.requests:
            require_all(self._store.load(SPACE, request.keys, self._target, request.blocks))

    def clear(self) -> None:
        for space in self._spaces:
            self._store.clear(space)
