"""The `tenure` command of a wheel: it becomes the native one."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from tenure._errors import Error
from tenure._paths import get_command


def _undo_python_startup() -> None:
    """Programs under `tenure run` would inherit these changes."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):  # in the C locale, Python sets LC_CTYPE
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        os.environb.pop(b"LC_CTYPE", None)
        for name, _, value in (entry.partition(b"=") for entry in given):
            if name == b"LC_CTYPE":
                os.environb[name] = value


def main() -> NoReturn:
    _undo_python_startup()
    try:
        command = get_command()
        os.execv(command, [command, *sys.argv[1:]])
    except (Error, OSError) as error:
        print(f"tenure: cannot start the native command: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
