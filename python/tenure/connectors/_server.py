"""Gets a connector its store: a server that it names, or else the user's own for its spec.

Such a server has three files in a folder that only the user can enter: its socket, its log, and a
lock. Whoever takes the lock starts the server, and hands the lock to it for life. So there is one
server however many ranks start together, and none starts while the last is still flushing.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import logging
import os
import re
import stat
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tenure._core import BlockStore
from tenure._errors import Error, InvalidArgumentError, TransferError
from tenure._paths import cache_dir, get_command

IDLE_EXIT_SECONDS = 600  # long enough for an engine to restart and find its blocks in memory
START_SECONDS = 120
WATCH_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0
LONGEST_LOG = 1 << 20

_log = logging.getLogger("tenure")

# One option of a spec, or a run of spaces outside any.
_OPTION = re.compile(r"""([\w-]+)\s*=\s*("(?:[^"]|"")*"|'(?:[^']|'')*'|[^,()]*)|\s+""")
_PATH_KEYS = {"dir", "path", "plan", "record", "ca_file", "socket"}


def connect(spec: str | None) -> BlockStore:
    """A store of any block size on the server that `spec` names, or on one with those tiers.

    With None the tiers are the default ones. A server that this starts is started again if it dies,
    until the store is closed.
    """
    if spec is not None and re.match(r"\s*server\b", spec, re.IGNORECASE):
        store = BlockStore(spec)
        if failure := _failure_of(store):
            _log.warning("the cache misses until its server answers: %s", failure)
        return store
    server = _OwnServer(_canonical(spec) if spec else f"default(dir={_quote(cache_dir() / 'kv')})")
    store = server.connect()
    _log.info("the cache is %s; its log is %s", server.describe(), server.log)
    threading.Thread(target=server.watch, args=[store], name="tenure-watch", daemon=True).start()
    return store


def _failure_of(store: BlockStore) -> str | None:
    """Why its server is away, if it is."""
    first = store.stats()[0]
    return str(first["last_error"]) if first["name"] == "server" else None


def _quote(value: object) -> str:
    return '"' + str(value).replace('"', '""') + '"'


def _canonical(spec: str) -> str:
    """The spec without spaces and with absolute paths, as the engines that mean it all spell it."""

    def rewrite(match: re.Match[str]) -> str:
        if match[1] is None:
            return ""
        key, value = match[1].lower(), match[2].strip()
        if key not in _PATH_KEYS or not value:
            return f"{key}={value}"
        if (mark := value[0]) in "'\"":
            if len(value) < 2 or value[-1] != mark:
                return match[0]  # for the server to refuse
            value = value[1:-1].replace(mark * 2, mark)
        return f"{key}={_quote(os.path.realpath(os.path.expanduser(value)))}"

    return _OPTION.sub(rewrite, spec)


def _runtime_folder() -> Path:
    """Not under TMPDIR, which differs between the jobs of one user."""
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    if os.path.isabs(runtime) and os.access(runtime, os.W_OK):
        folder = Path(runtime, "tenure")
    else:
        folder = Path(f"/tmp/tenure-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise InvalidArgumentError(
            f"{folder} must be a folder that only this user can enter, since the cache's socket "
            "goes there; remove it, or set XDG_RUNTIME_DIR to another"
        )
    return folder


class _OwnServer:
    def __init__(self, spec: str) -> None:
        self.spec = spec
        name = _runtime_folder() / hashlib.sha256(os.fsencode(spec)).hexdigest()[:12]
        self.socket, self.lock, self.log = map(name.with_suffix, [".sock", ".lock", ".log"])

    def connect(self) -> BlockStore:
        """Starts the server if none runs, and waits until it answers."""
        deadline = time.monotonic() + START_SECONDS
        started = False
        while True:
            try:
                return BlockStore(f"server(socket={_quote(self.socket)}, required=true)")
            except TransferError as error:
                if time.monotonic() > deadline:
                    raise TransferError(f"{error}; its log is {self.log}") from None
            with self._vacancy() as lock:
                if lock is not None and started:
                    raise InvalidArgumentError(self._start_error())
                if lock is not None:
                    self._start(lock)
                    started = True
            time.sleep(0.02)

    def watch(self, store: BlockStore) -> None:
        """Starts the server again whenever it has gone, until the store is closed."""
        pause = WATCH_SECONDS
        while True:
            time.sleep(pause)
            try:
                if _failure_of(store) is None:  # it has reconnected, so the server is not idle
                    pause = WATCH_SECONDS
                    continue
            except InvalidArgumentError:  # it is closed
                return
            try:
                with self._vacancy() as lock:
                    if lock is None:  # it is stopped, or another rank is starting it
                        continue
                _log.warning("the cache's server has gone, and starts again; see %s", self.log)
                self.connect().close()
            except (Error, OSError, subprocess.SubprocessError) as error:
                _log.warning("%s", error)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def describe(self) -> str:
        """The tiers as the server spelled them out."""
        chosen = re.findall(r" serves (.*)", self._read_log())
        return chosen[-1] if chosen else f"{self.spec} on {self.socket}"

    @contextlib.contextmanager
    def _vacancy(self) -> Iterator[int | None]:
        """Gives the lock, or None if a server or its starter has it."""
        _runtime_folder()  # a logout may have removed it
        lock = os.open(self.lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_vacant = True
            except BlockingIOError:
                is_vacant = False
            yield lock if is_vacant else None
        finally:
            os.close(lock)

    def _start(self, lock: int) -> None:
        command = [get_command(), "serve", "--store", self.spec, "--socket", str(self.socket)]
        command += ["--idle-exit", str(IDLE_EXIT_SECONDS)]
        with self.log.open("ab") as log:
            if log.tell() > LONGEST_LOG:
                log.truncate(0)
            # The shell exits at once, so that the server is in no engine's tree of processes.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                cwd="/",
                env={name: text for name, text in os.environ.items() if name != "TENURE_RECORD"},
                start_new_session=True,
                check=True,
            )

    def _read_log(self) -> str:
        try:
            return self.log.read_text(errors="replace")
        except OSError:
            return ""

    def _start_error(self) -> str:
        last_line = self._read_log().strip().rpartition("\n")[2].removeprefix("tenure: ")
        last_line = re.sub(r", column \d+", "", last_line)  # which is not the user's spelling
        if "in use" in last_line:
            last_line += "; engines share a folder only if they give the same spec"
        return f"the cache's server did not start: {last_line} (its log is {self.log})"
