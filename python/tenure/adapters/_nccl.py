"""The settings that NCCL needs for memory from a pool. The extension module uses this too."""

import os

from . import _report


def disable_graph_registration() -> None:
    """Before 2.29.2, NCCL can hang in a graph capture as it registers a buffer that spans several
    physical handles, or that was paused and resumed."""
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def disable_tensor_registration() -> None:
    """PyTorch would leave a segment registered while its pages change. For that reason it ignores
    this variable under its own expandable segments."""
    for prefix in ("TORCH_", ""):
        name = f"{prefix}NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
        if os.environ.pop(name, "0").lower() not in ("", "0", "n", "no", "f", "false"):
            _report.warn(f"{name} is ignored, as under expandable segments; register a MemPool")
