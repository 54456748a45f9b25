"""libtenure through ctypes: its C interface, and the entry points in src/adapters."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_ulonglong, c_void_p
from pathlib import Path
from typing import Any

from ._errors import AdapterError

PACKAGE = Path(__file__).absolute().parents[1]
_SONAME = "libtenure.so.0"

# The result, then the arguments.
_SIGNATURES: dict[str, list[Any]] = {
    "tenure_open": [c_void_p, c_char_p],
    "tenure_trim": [c_size_t, c_void_p, c_size_t],
    "tenure_stat": [c_int64, c_void_p, c_char_p],
    "tenure_stats_json": [c_size_t, c_void_p, c_char_p, c_size_t],
    "tenure_set_limit": [c_int, c_void_p, c_size_t],
    "tenure_last_error": [c_char_p],
    "tenure_record_sites": [None, c_void_p, c_void_p],
    "tenure_record_mapped_files": [c_int, c_void_p],
    "tenure_record_finish": [c_int, c_void_p],
    # specs.cpp
    "tenure_adapters_check_spec": [c_int, c_char_p, c_bool],
    "tenure_adapters_specificity": [c_int, c_char_p, c_char_p],
    "tenure_adapters_bind_spec": [c_char_p, c_char_p, c_char_p, c_char_p],
    "tenure_adapters_limit_spec": [c_char_p, c_char_p, c_char_p, c_char_p],
    "tenure_adapters_has_limit": [c_bool, c_char_p],
    # default_limit.cpp
    "tenure_adapters_use_default_limit": [c_int, c_void_p],
    # allocation_sites.cpp
    "tenure_adapters_start_sites": [c_bool, c_void_p],
    "tenure_adapters_site": [c_char_p, c_void_p],
    "tenure_adapters_stop_sites": [None],
    # host_allocator.cpp and numpy_handler.cpp
    "tenure_adapters_host_open": [c_int, c_void_p, c_bool, c_bool, c_bool],
    "tenure_adapters_host_set_limited": [None, c_bool],
    "tenure_adapters_numpy_refusal": [None, c_char_p, c_size_t],
    "tenure_adapters_numpy_handler": [c_void_p, c_void_p],
    "tenure_adapters_numpy_huge_pages": [None, c_bool, c_bool],
    # cuda_api.cpp
    "tenure_adapters_cuda_is_installed": [c_bool],
    "tenure_adapters_cuda_all_are_peers": [c_bool],
    "tenure_adapters_cuda_can_grant_all_peers": [c_bool, c_int],
    "tenure_adapters_cuda_set_opener": [None, c_void_p],
    "tenure_adapters_cuda_allocate": [c_ssize_t, c_int, c_size_t, c_void_p, c_int],
    "tenure_adapters_cuda_free": [None, c_int, c_void_p, c_void_p],
    "tenure_adapters_cuda_trim": [c_int, c_int],
    "tenure_adapters_cuda_set_limit": [c_int, c_int, c_size_t],
    "tenure_adapters_cuda_deferred_bytes": [c_size_t, c_int],
    "tenure_adapters_cuda_flush_deferred": [c_int, c_int],
    "tenure_adapters_cuda_begin_graph": [c_int, c_int, c_ulonglong, c_void_p],
    "tenure_adapters_cuda_end_graph": [c_int, c_int, c_ulonglong],
    "tenure_adapters_cuda_release_graph": [c_int, c_int, c_ulonglong],
    # sharing_api.cpp
    "tenure_adapters_share_block": [c_int, c_int, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p],
    "tenure_adapters_open_shared_block": [c_int, c_int, c_char_p, c_size_t, c_void_p, c_void_p],
    "tenure_adapters_close_shared_block": [None, c_void_p],
    # tensors/operand_pins.cpp
    "tenure_adapters_offload_end": [None, c_void_p, c_bool],
    "tenure_adapters_offload_export": [None, c_void_p],
    "tenure_adapters_offload_is_crowded": [c_bool],
    "tenure_adapters_offload_operand_budget": [c_size_t, c_int],
}


def library_path() -> Path:
    """The libtenure that came with this package: in a wheel, a build tree or an install."""
    for folder in ("lib", "../../lib", "../../.."):
        if (path := PACKAGE / folder / _SONAME).is_file():
            return path.resolve()
    raise AdapterError(f"cannot load Tenure's library: there is no {_SONAME} beside {PACKAGE}")


def include_dir() -> Path:
    """The folder that holds tenure/tenure.h."""
    for folder in (PACKAGE, *library_path().parents):
        if (folder / "include/tenure/tenure.h").is_file():
            return folder / "include"
    raise AdapterError(f"Tenure's headers are not installed beside {library_path()}")


def _load() -> ctypes.CDLL:
    """A copy that the process has loaded already comes first, since the shims will bind to it."""
    with contextlib.suppress(OSError):
        return ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
    return ctypes.CDLL(str(library_path()))


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions release the GIL."""
    try:
        loaded = _load()
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:  # the latter if the copy is of an older release
        raise AdapterError(f"cannot load Tenure's library: {error}") from None
    return loaded


def last_error() -> str:
    """The reason for this thread's last failure."""
    return str(library().tenure_last_error().decode(errors="replace"))
