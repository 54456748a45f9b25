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
_sources: dict[int, str] = {}  # by device; a framework that comes later does not change one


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


def _choose_source(device: int) -> str:
    """The device's place, with the keys that let its frameworks copy between devices.

    PyTorch lets its allocator make such copies and enable peer access. The others just call
    cudaMemcpyAsync, which fails on VMM memory unless the devices have been granted each other's.
    """
    if _frameworks != ["PyTorch"] and not library().tenure_adapters_cuda_all_are_peers():
        return f"cuda:{device}(virtual_memory=off)"
    if library().tenure_adapters_cuda_can_grant_all_peers(device):
        return f"cuda:{device}(peers=on)"
    return f"cuda:{device}"


def _warn_of_missing_peers(allocator: Allocator) -> None:
    others = " and ".join(name for name in allocator.frameworks if name != "PyTorch")
    if not others or library().tenure_adapters_cuda_all_are_peers():
        return
    if "virtual_memory=off" in allocator.spec:
        _report.warn(
            f"not all visible GPUs can be peers at once, so the pool cannot stitch; if {others} "
            "will not copy between them, use the spec 'pool(cuda(virtual_memory=on))'"
        )
    elif "virtual_memory=on" not in allocator.spec:
        _report.warn(
            f"not all visible GPUs can be peers at once, so {others} may fail to copy between "
            "them; if that is needed, use the spec 'pool(cuda(virtual_memory=off))'"
        )


def _open(device: int, frameworks: list[str], specs: list[str]) -> Allocator:
    place = f"cuda:{device}"
    _limit.note_gpu_in_use(place)
    spec = _specs.choose(specs, place) if _specs.applying(specs, place) else None
    if device not in _sources:
        _sources[device] = _choose_source(device)
    for framework in frameworks:
        allocator = _registry.open_allocator(place, framework, spec, _sources[device])
    _warn_of_missing_peers(allocator)
    return allocator


def open_device(device: int) -> Allocator:
    return _open(device, _frameworks, _given_specs)


@ctypes.CFUNCTYPE(c_void_p, c_int, c_void_p, c_size_t)  # type: ignore[untyped-decorator]
def _opener(device: int, reason: int, capacity: int) -> int | None:
    try:
        return open_device(device).handle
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
    if framework in _frameworks:
        _frameworks.remove(framework)
