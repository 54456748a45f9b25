"""Builds and caches a shim: native code that must match the installed version of a framework.

A cached file is named for everything that went into it, appears whole or not at all, and is never
changed. Of many processes that need it at once, one builds it and the others wait.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tenure._paths import cache_dir

from . import _report
from ._errors import AdapterError
from ._library import PACKAGE, include_dir, library, library_path

SHIMS = PACKAGE / "adapters/shims"  # installed from src/adapters/shims


def _compiler() -> list[str]:
    """Empty if there is none."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name, *arguments in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(name):
            return [path, *arguments]
    return []


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def identity(path: str | Path) -> tuple[str, int, int]:
    """Changes when the file is replaced, as by an upgrade, and costs no reading."""
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, int(status.st_mtime)


def _compile(command: list[str], output: Path) -> None:
    # A compiler that is a Python script is no part of the program.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TENURE_RUN_")}
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        partial = Path(folder, output.name)
        try:
            result = subprocess.run(
                [*command, "-o", str(partial)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment,
            )
        except OSError as error:
            raise AdapterError(f"cannot run {command[0]}: {error.strerror}") from None
        if result.returncode != 0 or not partial.exists():
            lines = result.stderr.decode(errors="replace").splitlines() or ["it gave no reason"]
            reason = next((line for line in lines if "error" in line), lines[-1])
            raise AdapterError(f"{command[0]} could not build the shim: {reason}")
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        partial.replace(output)


def _try_load(path: Path) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(path))
    except OSError:
        return None


def _build(command: list[str], path: Path) -> ctypes.CDLL:
    """Raises OSError if the folder cannot be written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "ab") as lock:
        with contextlib.suppress(OSError):  # without locks, the work is only done twice
            fcntl.lockf(lock, fcntl.LOCK_EX)
        if shim := _try_load(path):
            return shim
        _compile(command, path)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise AdapterError(f"cannot load the shim: {error}") from None


def load_shim(name: str, flags: Sequence[str] = (), abi: Sequence[object] = ()) -> ctypes.CDLL:
    """Loads shims/NAME.cpp, built as C++20 against libtenure. Raises AdapterError.

    `flags` follow the source on the compiler's command line. `abi` is whatever else makes a build
    differ, such as the framework's version.
    """
    library()  # the shim has no search path, and binds to the copy that is loaded
    source = SHIMS / f"{name}.cpp"
    headers = [*PACKAGE.glob("adapters/**/*.hpp"), *include_dir().glob("tenure/*.h*")]
    texts = [path.read_bytes() for path in (source, *sorted(headers))]
    stem = f"{name}-{_digest(texts, list(flags), list(abi), os.uname().machine)}"

    compiler = _compiler()
    if not compiler:
        # An image may be built with a compiler and run without one.
        for path in sorted(cache_dir().glob(f"{stem}-*.so")):
            if shim := _try_load(path):
                return shim
        wanted = os.environ.get("CXX") or "c++, g++ or clang++"
        raise AdapterError(f"found no C++ compiler ({wanted}) to build the shim; install one")

    path = cache_dir() / f"{stem}-{_digest(identity(compiler[0]), compiler[1:])}.so"
    if shim := _try_load(path):
        return shim
    command = [*compiler, "-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-w"]
    command += [f"-I{include_dir()}", f"-I{PACKAGE}", str(source), str(library_path()), *flags]
    try:
        return _build(command, path)
    except OSError as error:
        _report.warn(
            f"cannot write to {path.parent} ({error.strerror}), so every process builds its own "
            "shim; set TENURE_CACHE_DIR to another folder"
        )
    try:
        with tempfile.TemporaryDirectory() as folder:
            return _build(command, Path(folder, path.name))
    except OSError as error:
        raise AdapterError(f"there is no folder to build the shim in: {error}") from None
