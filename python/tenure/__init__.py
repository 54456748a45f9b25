"""A memory manager for machine-learning runtimes.

Each name is loaded when it is first used, so `tenure.adapters` works in any Python, with or without
the compiled extension.
"""

from __future__ import annotations

import importlib

_NAMES = {
    "_core": """
        Allocator Arena Block BlockEvents BlockStatus BlockStore BlockTransfer Bucket Buffer Cache
        Capture Descriptor Draft DryRun Failure FailureMarks GraphCapture GraphMemory GrowingBuffer
        LateHandle Layout Lease Lifetime MemoryType Namespace Offloader PersistentPool Plan PlanFile
        PlanRecorder Pool Source Storage StreamArenas Transfer TransferAgent View __version__
        block_key borrow cache_for copy cuda_devices current_tag format_size make_plan map_file
        open_allocator open_disk parse_size planned_allocator record_sites synchronize verify_plan
    """,
    "_errors": """
        AccessError DriverError Error ErrorCode InUseError InvalidArgumentError NotFoundError
        OutOfBoundsError OutOfMemoryError TransferError
    """,
    "_events": "BlockEvent",
    "_paths": "get_cmake_dir get_include get_library",
    "_replay": "replay",
    "_tags": "tag",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}

__all__ = sorted(_HOMES.keys() - {"__version__"})


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tenure' has no attribute {name!r}")
    try:
        home = importlib.import_module(f"tenure.{_HOMES[name]}")
    except ModuleNotFoundError as error:
        if error.name != "tenure._core":
            raise
        raise ImportError(
            f"tenure.{name} needs the compiled extension, which this Python lacks; "
            "install the package with pip"
        ) from error
    globals()[name] = value = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return sorted(
        {*_HOMES, *(name for name in globals() if name.startswith("__") or name == "adapters")}
    )
