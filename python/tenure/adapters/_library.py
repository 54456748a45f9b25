"""libtenure's C interface and the adapters' native code, through ctypes."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from . import AdapterError

# The dynamic linker finds libtenure from this file, in a build tree, an install and a wheel alike.
NATIVE = Path(__file__).parent / "native" / "tenure-adapters.so"

_SIGNATURES: dict[str, list[Any]] = {
    "tenure_open": [c_void_p, c_char_p],
    "tenure_trim": [c_size_t, c_void_p, c_size_t],
    "tenure_stat": [c_int64, c_void_p, c_char_p],
    "tenure_stats_json": [c_size_t, c_void_p, c_char_p, c_size_t],
    "tenure_last_error": [c_char_p],
    "tenure_adapters_library": [c_char_p],
    "tenure_adapters_source_of": [c_int, c_char_p, ctypes.POINTER(c_char_p)],
    "tenure_adapters_bind": [c_int, c_char_p, c_char_p, c_char_p, ctypes.POINTER(c_char_p)],
}


@functools.cache
def library() -> ctypes.CDLL:
    """Has every function of libtenure, and of the native code. Calls release the GIL."""
    try:
        loaded = ctypes.CDLL(str(NATIVE))
    except OSError as error:
        raise AdapterError(f"cannot load Tenure's library: {error}") from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of `library()`, with these ctypes types."""
    found = library()[name]
    found.restype, found.argtypes = result, arguments
    return found


def last_error() -> str:
    return str(library().tenure_last_error().decode(errors="replace"))


def library_path() -> Path:
    """The libtenure that this process has loaded."""
    return Path(os.fsdecode(library().tenure_adapters_library())).resolve()


def include_dir() -> Path:
    """The folder that holds tenure/tenure.h."""
    for folder in (NATIVE.parents[2], *library_path().parents):
        if (folder / "include/tenure/tenure.h").is_file():
            return folder / "include"
    raise AdapterError(f"Tenure's headers are not installed beside {library_path()}")
