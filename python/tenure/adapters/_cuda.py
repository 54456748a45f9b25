"""What the CUDA adapters share: one allocator for each device, opened at its first use.

Nothing here initialises CUDA before a framework asks for memory. src/adapters/cuda_api.cpp is the
other side.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_size_t, c_void_p

from . import _limit, _nccl, _registry, _report, _specs
from ._allocator import Allocator
from ._library import last_error, library

# The values of StreamUse in src/adapters/framework_streams.hpp.
UNTIL_FREE, EXTERNAL, STREAM_ORDERED, UNORDERED = 0, 1, 3, 4
UNLIMITED = c_size_t(-1).value

_OUT_OF_MEMORY = (2, 3)  # TENURE_OUT_OF_MEMORY and TENURE_TOO_LARGE

_frameworks: list[str] = []
_given_specs: list[str] = []


def error_for(status: int) -> MemoryError | RuntimeError:
    """The exception for a native call that has just failed on this thread."""
    reason = f"Tenure: {last_error()}"
    return MemoryError(reason) if status in _OUT_OF_MEMORY else RuntimeError(reason)


def check(status: int) -> None:
    if status != 0:
        raise error_for(status)


def has_driver() -> bool:
    """Asking does not initialise the driver."""
    return bool(library().tenure_adapters_cuda_is_installed())


def allocator_of(device: int) -> Allocator | None:
    """None until a framework has used the device."""
    return _registry.find(f"cuda:{device}")


def may_offload() -> bool:
    """Whether the allocator of some GPU is, or will be, an offloader."""
    specs = _specs.applying([*_given_specs, *_specs.from_run()], "cuda")
    return _limit.offloads("cuda") or any(
        _specs.bind(spec, "cuda").startswith("offload(") for spec in specs
    )


def _open(device: int, frameworks: list[str], specs: list[str]) -> Allocator:
    place = f"cuda:{device}"
    _limit.note_gpu_in_use(place)
    spec = _specs.choose(specs, place) if _specs.applying(specs, place) else None
    # PyTorch copies between devices with cudaMemcpyAsync, which fails on VMM memory unless each
    # device has been granted access to the other's.
    all_are_peers = library().tenure_adapters_cuda_all_are_peers()
    source = f"{place}(peers=on)" if all_are_peers else f"{place}(virtual_memory=off)"
    for framework in frameworks:
        allocator = _registry.open_allocator(place, framework, spec, source)
    if not all_are_peers and "virtual_memory=off" in allocator.spec:
        _report.warn(
            "not all visible GPUs can be peers at once, so the pool cannot stitch; if the program "
            "never copies between them, use the spec 'pool(cuda(virtual_memory=on))'"
        )
    return allocator


@ctypes.CFUNCTYPE(c_void_p, c_int, c_void_p, c_size_t)  # type: ignore[untyped-decorator]
def _opener(device: int, reason: int, capacity: int) -> int | None:
    try:
        return _open(device, _frameworks, _given_specs).handle
    except BaseException as error:  # ctypes would print it, and carry on
        text = (str(error) or repr(error)).encode(errors="replace")[: capacity - 1]
        ctypes.memmove(reason, text, len(text))
        return None


def add_framework(framework: str, spec: str | None) -> None:
    """From now on, devices are opened for this framework too."""
    _nccl.disable_graph_registration()
    given = [] if spec is None else [spec]
    for allocator in _registry.opened():
        kind, _, device = allocator.place.partition(":")
        if kind == "cuda":
            _open(int(device), [framework], given)  # which refuses a spec that comes too late
    _given_specs.extend(given)
    if framework not in _frameworks:
        _frameworks.append(framework)
    library().tenure_adapters_cuda_set_opener(_opener)


def remove_framework(framework: str) -> None:
    _frameworks.remove(framework)
