"""What Tenure asks the framework of a borrowed tensor, each time that it uses the tensor."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

# Gives the tensor's present stream. If there is no telling, it gives None, and has the producer
# order the stream that it is passed, if any, after its own work.
Finder = Callable[[int | None], Any]


@functools.cache
def _torch_finder(torch: Any, device: int) -> Finder:
    return lambda _: torch.cuda.current_stream(device)


@functools.cache
def _cupy_finder(cupy: Any, device: int) -> Finder:
    def find(_: int | None) -> Any:
        with cupy.cuda.Device(device):
            return cupy.cuda.get_current_stream()

    return find


def _named_stream(tensor: Any) -> Any:
    # Beside DLPack, the interface is optional, and fails for types that it cannot describe.
    try:
        return tensor.__cuda_array_interface__.get("stream")
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None


def finder(tensor: Any, device: int) -> Finder:
    """Tensors that are sure to have the same stream get the same object."""
    for name, kind, make in ("torch", "Tensor", _torch_finder), ("cupy", "ndarray", _cupy_finder):
        framework = sys.modules.get(name)
        if isinstance(tensor, getattr(framework, kind, ())):
            return make(framework, device)

    def find(waiting: int | None) -> Any:
        stream = _named_stream(tensor)
        if stream is None and waiting is not None and hasattr(tensor, "__dlpack__"):
            # A producer that exports only once has given the tensor up, and queues nothing more.
            with contextlib.suppress(BufferError, RuntimeError, ValueError):
                tensor.__dlpack__(stream=waiting)
        return stream

    return find


def watcher(tensor: Any) -> Callable[[], bool] | None:
    """Keeps a PyTorch tensor's storage, and tells whether a resize has moved its bytes."""
    if not hasattr(tensor, "untyped_storage"):
        return None
    storage = tensor.untyped_storage()
    address = storage.data_ptr()
    return lambda: bool(storage.data_ptr() != address)
