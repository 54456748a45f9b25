"""What a process tells the `tenure run` above it, which prints one summary for the whole program.

The report is a file to which every process appends records, each in one write. A record is fields
that end in NUL, then an empty field. src/cli/run_report.cpp reads it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from . import _resident
from ._startup import FIRST_PROCESS

if TYPE_CHECKING:
    from ._memory import Memory

_warned: set[str] = set()


def under_run() -> bool:
    return "TENURE_RUN_REPORT" in os.environ


def rank() -> str:
    """Empty unless this process is one of several ranks, or a child of one."""
    text = os.environ.get("RANK", "")
    return text if text.isdigit() and os.environ.get("WORLD_SIZE") != "1" else ""


def _command_has(text: bytes) -> bool:
    try:
        with open("/proc/self/cmdline", "rb") as file:
            return text in file.read()
    except OSError:
        return False


def is_child() -> bool:
    """Whether multiprocessing started this process, which a spawned one learns only late."""
    module = sys.modules.get("multiprocessing.process")
    return module is not None and (
        module.parent_process() is not None or _command_has(b"from multiprocessing.")
    )


def is_fork_server() -> bool:
    """It only imports for its children, and outlives the program."""
    return os.getpid() == FIRST_PROCESS and _command_has(b"from multiprocessing.forkserver ")


def _role() -> str:
    worker = sys.modules.get("torch.utils.data._utils.worker")
    if getattr(worker, "_worker_info", None) is not None:
        return "loader"
    return "child" if is_child() else "main"


@contextlib.contextmanager
def _report() -> Iterator[BinaryIO | None]:
    """None on another machine, and once `tenure run` has ended."""
    try:
        descriptor = os.open(os.environ["TENURE_RUN_REPORT"], os.O_RDWR | os.O_APPEND)
    except (KeyError, OSError):
        yield None
        return
    with open(descriptor, "r+b", buffering=0) as file:
        yield file


def _record(**fields: object) -> bytes:
    return b"".join(os.fsencode(f"{key}={value}\0") for key, value in fields.items()) + b"\0"


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"tenure: {message}\n".encode(errors="replace"))


def warn(message: str) -> None:
    """One line on standard error, once for all processes of the program. It never raises."""
    if message in _warned:
        return
    _warned.add(message)
    record = _record(warning=message)
    with contextlib.suppress(OSError), _report() as file:
        if file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            if record in file.read():
                return
            file.write(record)
    _say(message)


def _describe(memory: Memory) -> dict[str, object]:
    trace = memory.trace._asdict() if memory.trace else {}
    return {
        "process": os.getpid(),
        "place": memory.place,
        "spec": memory.spec,
        "rank": rank(),
        "role": _role(),
        **trace,
    }


def _append(record: bytes) -> None:
    with contextlib.suppress(OSError), _report() as file:
        if file:
            file.write(record)


def opened(memory: Memory) -> None:
    _append(_record(**_describe(memory)))


def inherited(memory: Memory) -> None:
    """A forked child is only counted, since its figures start from its parent's."""
    _append(_record(process=os.getpid(), place=memory.place, role="child"))


def finished(memory: Memory) -> None:
    names = ("allocations", "peak_live_bytes", "peak_reserved_bytes")
    figures = {name: max(memory.stat(name), memory.earlier_peaks.get(name, -1)) for name in names}
    if memory.place == "host" and (resident := _resident.peak_bytes()) is not None:
        unused = max(figures["peak_reserved_bytes"] - figures["peak_live_bytes"], 0)
        figures["resident_bytes"] = max(resident - unused, 0)
    # A prompt keeps its last exception in the same place, and goes on.
    figures["raised"] = int(hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
    frameworks = " and ".join(memory.frameworks)
    with _report() as file:
        if file:
            file.write(_record(**_describe(memory), **figures, frameworks=frameworks))
        elif _role() == "main" and figures["peak_live_bytes"] > 0:
            live, reserved = (figures[name] / 2**20 for name in names[1:])
            _say(
                f"{memory.spec} served {frameworks}: peak {live:.1f} MiB live, {reserved:.1f} MiB "
                "reserved" + (f"; recorded {memory.trace.path}" if memory.trace else "")
            )
