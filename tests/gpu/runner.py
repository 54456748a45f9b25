"""Runs programs under a time limit, and passes on their output as it comes."""

import contextlib
import os
import re
import resource
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

GRACE = 2  # seconds for a program that is ended to say where it was


def _prepare_child() -> None:
    os.setpgrp()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Runner:
    def __init__(self, log: Path) -> None:
        self.log = log
        log.touch()
        self.deadline = 0.0
        self.failures: list[str] = []

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self.log.open("a") as log:
            print(text, file=log)

    def fail(self, what: str) -> None:
        self.say(f"FAILED: {what}")
        self.failures.append(what)

    def run(
        self,
        name: str,
        command: Sequence[object],
        share: float = 1,
        variables: Mapping[str, str] | None = None,
        hide: str = "",
    ) -> list[str] | None:
        """Its lines, or None if it failed. It gets that share of the time until the deadline.

        Lines that match `hide` are not shown.
        """
        seconds = share * (self.deadline - time.monotonic() - 2 * GRACE)
        if seconds <= 0:
            self.fail(f"{name}: no time was left for it")
            return None
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
        environment |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **(variables or {})}
        try:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                preexec_fn=_prepare_child,
            )
        except OSError as error:
            self.fail(f"{name}: {error}")
            return None
        try:
            lines = self._follow(process, seconds, hide)
            if (status := process.poll()) is None:
                os.killpg(process.pid, signal.SIGABRT)  # Python then prints its stacks
                self._follow(process, GRACE, hide)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
                process.wait(GRACE)
        if status != 0:
            reason = f"not done in {seconds:.0f} s" if status is None else f"status {status}"
            self.fail(f"{name}: {reason}")
        return lines if status == 0 else None

    def _follow(self, process: "subprocess.Popen[bytes]", seconds: float, hide: str) -> list[str]:
        """Until the process ends, even if its children keep the pipe open."""
        assert process.stdout
        end, rest, lines = time.monotonic() + seconds, b"", []
        pipes = [process.stdout]
        while time.monotonic() < end:
            ended = process.poll() is not None
            if select.select(pipes, [], [], 0 if ended else 0.02)[0]:
                data = os.read(process.stdout.fileno(), 1 << 16)
                pipes = pipes if data else []
                *whole, rest = (rest + data).split(b"\n")
                lines += self._show(whole, hide)
            elif ended:
                break
        return lines + self._show([rest] if rest else [], hide)

    def _show(self, raw: list[bytes], hide: str) -> list[str]:
        lines = [line.decode(errors="replace") for line in raw]
        for line in lines:
            if not hide or not re.search(hide, line):
                self.say(line)
        return lines
