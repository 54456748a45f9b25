"""Where the package's native files are, and the user's cache."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path

import tenure
from tenure._errors import NotFoundError


def _find(name: str) -> str:
    # A wheel holds them in the package, which an editable install spreads over two folders. In a
    # build tree the package is python/tenure, and in a CMake install lib/tenure/python/tenure.
    packages = [Path(folder).absolute() for folder in tenure.__path__]
    prefixes = list(packages)
    if packages[0].parent.name == "python":
        prefixes += list(packages[0].parents)[1:4:2]
    for prefix in prefixes:
        if (prefix / name).exists():
            return str(prefix / name)
    raise NotFoundError(f"{packages[0]} has no {name}; install the package with pip")


def get_include() -> str:
    """The folder that holds <tenure/tenure.h> and the other headers."""
    return _find("include")


def get_library() -> str:
    """The path of libtenure."""
    return _find("lib/libtenure.so.0")


def get_cmake_dir() -> str:
    """The value of `tenure_DIR` with which CMake's `find_package(tenure)` finds this copy."""
    return _find("lib/cmake/tenure")


def get_command() -> str:
    return _find("bin/tenure")


def cache_dir() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TENURE_CACHE_DIR") or Path(shared, "tenure")).absolute()


def find_nixl() -> str:
    """The folder that holds this Python's NIXL, or "" to leave the search to the library."""
    if os.environ.get("TENURE_NIXL"):
        return ""
    for name in ("nixl_cu13", "nixl_cu12"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            return str(Path(spec.origin).parents[1])
    return ""
