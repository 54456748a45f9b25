"""What the CUDA adapters share: one allocator for each device, opened at its first use.

Nothing here initialises CUDA before a framework asks for memory. native/cuda_calls.cpp is the
other side.
"""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_ssize_t, c_ulonglong, c_void_p
from typing import Any

from . import AdapterError, _memory, _report, _specs
from ._library import function

# How long the stream of an allocation is known to exist. ORDERED is UNTIL_FREE, with the
# promise that the free comes after all of the block's uses.
UNTIL_FREE, UNKNOWN, ORDERED = 0, 1, 3
UNLIMITED = c_size_t(-1).value

_SIGNATURES: dict[str, list[Any]] = {
    "failure": [c_char_p],
    "allocate": [c_ssize_t, c_int, c_size_t, c_void_p, c_int],
    "free": [None, c_int, c_void_p, c_void_p],
    "trim": [c_int, c_int],
    "set_limit": [c_int, c_int, c_size_t],
    "held_bytes": [c_size_t, c_int],
    "graph_begin": [c_int, c_int, c_ulonglong, c_void_p],
    "graph_end": [c_int, c_int, c_ulonglong],
    "graph_release": [c_int, c_int, c_ulonglong],
    "graph_abort": [c_int],
}
_OUT_OF_MEMORY = (2, 3)  # TENURE_OUT_OF_MEMORY and TENURE_TOO_LARGE

# Without NVSwitch a device can have no more at once, whatever cuDeviceCanAccessPeer says.
_MOST_PEERS = 8

_frameworks: list[str] = []
_given_specs: list[str] = []


@functools.cache
def native(name: str) -> Any:
    return function(f"tenure_cuda_{name}", *_SIGNATURES[name])


def failure(status: int) -> MemoryError | RuntimeError:
    """The exception for a native call that has just failed on this thread."""
    reason = f"Tenure: {native('failure')().decode(errors='replace')}"
    return MemoryError(reason) if status in _OUT_OF_MEMORY else RuntimeError(reason)


def call(name: str, *arguments: object) -> None:
    if status := native(name)(*arguments):
        raise failure(status)


@functools.cache
def driver() -> ctypes.CDLL | None:
    """None on a machine without one. Loading it does not initialise it."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def memory_of(device: int) -> _memory.Memory | None:
    """None until a framework has used the device."""
    return next((each for each in _memory.opened() if each.place == f"cuda:{device}"), None)


def _all_are_peers() -> bool:
    cuda, count, can = driver(), c_int(), c_int()
    if cuda is None or cuda.cuInit(0) != 0 or cuda.cuDeviceGetCount(byref(count)) != 0:
        return True  # opening the device will say what is wrong
    return count.value <= _MOST_PEERS + 1 and all(
        cuda.cuDeviceCanAccessPeer(byref(can), one, other) == 0 and can.value
        for one in range(count.value)
        for other in range(count.value)
        if one != other
    )


def _open(device: int, frameworks: list[str], specs: list[str]) -> _memory.Memory:
    place = f"cuda:{device}"
    fitting = [spec for spec in specs if _specs.applies(spec, place)]
    spec = _specs.choose(fitting, place) if fitting else None
    # PyTorch copies between devices with cudaMemcpyAsync, which fails on mapped memory unless the
    # one may address the other's.
    source = f"{place}(peers=on)" if _all_are_peers() else f"{place}(virtual_memory=off)"
    for framework in frameworks:
        memory = _memory.open_memory(place, framework, spec, source)
    if "virtual_memory=off" in source and "virtual_memory=off" in memory.spec:
        _report.warn(
            "not all visible GPUs can be peers at once, so the pool cannot stitch; if the program "
            "never copies between them, use the spec 'pool(cuda(virtual_memory=on))'"
        )
    return memory


@ctypes.CFUNCTYPE(c_void_p, c_int, c_void_p, c_size_t)  # type: ignore[untyped-decorator]
def _opener(device: int, reason: int, capacity: int) -> int | None:
    try:
        return _open(device, _frameworks, _given_specs).handle
    except BaseException as error:  # ctypes would print it, and carry on
        text = (str(error) or repr(error)).encode(errors="replace")[: capacity - 1]
        ctypes.memmove(reason, text, len(text))
        return None


def check_spec(framework: str, spec: str | None) -> None:
    if spec is not None and not _specs.applies(spec, "cuda"):
        raise AdapterError(f"{spec!r} cannot serve {framework}, which needs cuda memory")


def serve(framework: str, spec: str | None) -> None:
    """From now on, devices are opened for this framework too. `check_spec` comes first."""
    # Before 2.29.2, NCCL hangs in a graph capture if a buffer spans two handles on one rank only.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    given = [] if spec is None else [spec]
    for memory in _memory.opened():
        kind, _, device = memory.place.partition(":")
        if kind == "cuda":
            _open(int(device), [framework], given)  # it refuses a spec that comes too late
    _given_specs.extend(given)
    if framework not in _frameworks:
        _frameworks.append(framework)
    function("tenure_cuda_set_opener", None, c_void_p)(_opener)


def leave(framework: str) -> None:
    _frameworks.remove(framework)
