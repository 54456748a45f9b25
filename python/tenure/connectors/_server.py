"""Gets a connector its store: a server that it names, or else the user's own for its spec.

Such a server has four files in a folder that only the user can enter: its socket, its log, and two
locks. Whoever takes the first lock starts the server, and hands the lock to it for life. So there
is one server however many ranks start together, and none starts while the last is still flushing.
Its engines share the second lock, whose file holds its spec. If that lock is free, a server with
another spec may stop it to get its disk folder.
"""

from __future__ import annotations

import contextlib
import difflib
import fcntl
import hashlib
import logging
import os
import re
import signal
import socket
import stat
import struct
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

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


def spec_in(settings: Mapping[str, Any]) -> Any:
    """The value of `store`. Other keys may be the engine's, so only a misspelling is refused."""
    for key in settings:
        meant = difflib.get_close_matches(key.lower(), ["store", "namespace"], cutoff=0.75)
        if meant and meant[0] != key:
            raise InvalidArgumentError(f"Tenure has no setting {key!r}; did you mean {meant[0]!r}?")
    return settings.get("store")


def connect(spec: str | None, log: logging.Logger = _log) -> BlockStore:
    """A store of any block size on the server that `spec` names, or on one with those tiers.

    With None the tiers are the default ones. A server that this starts is started again if it dies,
    until the store is closed.
    """
    if spec is not None and not isinstance(spec, str):
        raise TypeError(f"'store' is a spec such as 'tiers(host(size=8GiB))', and not {spec!r}")
    if spec is not None and re.match(r"\s*server\b", spec, re.IGNORECASE):
        store = BlockStore(spec)
        if failure := _failure_of(store):
            log.warning("Tenure misses until its server answers: %s", failure)
        return store
    spec = _canonical(spec or f"default(dir={_quote(cache_dir() / 'kv')})")
    if re.search(r"\bserver\(", _OPTION.sub("", spec), re.IGNORECASE):
        raise InvalidArgumentError(
            "a connector has no tiers of its own: give it 'server(socket=PATH)' by itself"
        )
    return _OwnServer(spec, log).open()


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


def _folders_of(spec: str) -> set[str]:
    return {value for key, value in _OPTION.findall(spec) if key == "dir"}


@contextlib.contextmanager
def _try_lock(path: Path) -> Iterator[int | None]:
    """Gives the lock, or None if another has it."""
    lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        except BlockingIOError:
            is_free = False
        yield lock if is_free else None
    finally:
        os.close(lock)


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
    def __init__(self, spec: str, logger: logging.Logger) -> None:
        self.spec = spec
        self._logger = logger
        name = _runtime_folder() / hashlib.sha256(os.fsencode(spec)).hexdigest()[:12]
        self.socket, self.log = name.with_suffix(".sock"), name.with_suffix(".log")
        self.lock, self.users = name.with_suffix(".lock"), name.with_suffix(".users")

    def open(self) -> BlockStore:
        """A client, which keeps the server running until it is closed."""
        with contextlib.ExitStack() as on_failure:
            users = os.open(self.users, os.O_RDWR | os.O_CREAT, 0o600)
            on_failure.callback(os.close, users)
            fcntl.flock(users, fcntl.LOCK_SH)
            os.write(users, os.fsencode(self.spec))
            store = self._connect()
            on_failure.pop_all()

        def watch() -> None:
            self._watch(store)
            os.close(users)

        threading.Thread(target=watch, name="tenure-watch", daemon=True).start()
        self._logger.info("Tenure's %s; its log is %s", self._describe(), self.log)
        return store

    def _connect(self) -> BlockStore:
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
                    for rival in self._rivals():
                        rival.stop_if_unused()
                    self._start(lock)
                    started = True
            time.sleep(0.02)

    def _watch(self, store: BlockStore) -> None:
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
                self._logger.warning("Tenure's server has gone, and starts again; see %s", self.log)
                self._connect().close()
            except (Error, OSError, subprocess.SubprocessError) as error:
                self._logger.warning("%s", error)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def stop_if_unused(self) -> None:
        """Returns once it has flushed and exited, or has proved to be in use."""
        with contextlib.ExitStack() as held:
            # An engine lets go only at its first watch after it has closed its store.
            deadline = time.monotonic() + 2 * WATCH_SECONDS
            while held.enter_context(_try_lock(self.users)) is None:
                if time.monotonic() > deadline:
                    return
                time.sleep(0.1)
            if process := self._process():
                self._logger.info("Tenure stops its unused server of %s", self.spec)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGTERM)
            deadline = time.monotonic() + START_SECONDS
            while time.monotonic() < deadline:
                with self._vacancy() as lock:
                    if lock is not None:
                        return
                time.sleep(0.02)

    def _rivals(self) -> list[_OwnServer]:
        """The servers of other specs that name one of this one's disk folders."""
        specs = {os.fsdecode(path.read_bytes()) for path in self.users.parent.glob("*.users")}
        return [
            _OwnServer(spec, self._logger)
            for spec in specs - {self.spec}
            if _folders_of(spec) & _folders_of(self.spec)
        ]

    def _process(self) -> int:
        """The id of the process that listens, or 0 if none does that this one can see."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as probe:
            if probe.connect_ex(str(self.socket)) != 0:
                return 0
            peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            return int(struct.unpack("3i", peer)[0])

    def _describe(self) -> str:
        """Its process, and the tiers as it spelled them out."""
        lines = re.findall(r"process \d+ serves .*", self._read_log())
        return lines[-1] if lines else f"server has {self.spec} on {self.socket}"

    def _vacancy(self) -> contextlib.AbstractContextManager[int | None]:
        """Gives the first lock, or None if a server or its starter has it."""
        _runtime_folder()  # a logout may have removed it
        return _try_lock(self.lock)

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
            last_line += "; give the same spec as the engine that has it, or another folder"
        return f"Tenure's server did not start: {last_line} (its log is {self.log})"
