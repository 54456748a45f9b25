"""Wraps the ways in which Python code gets a tensor's address.

A tensor whose address has left PyTorch stays where it is for good. The shim notices that by itself,
but not inside an operator, as in a hook, and it could not bring the tensor near first. Nor could it
tell the libraries that only borrow an address, and would leave a whole model in place once it had
been saved.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

from . import _import_hooks, _report
from ._library import library
from ._torch_offload_shim import FOR_GOOD, IN_PLACE, NEAR, Shim

# These compare addresses, or read through them, until the call that was made to them returns.
_BORROWERS = (
    "accelerate.utils.modeling.",
    "huggingface_hub.serialization.",
    "peft.utils.",
    "safetensors.",
    "torch._dynamo.",
    "torch._tensor.__deepcopy__",
    "torch.distributed.fsdp._fully_shard._fsdp_param.",
    "torch.nn.modules.rnn.",
    "torch.serialization.",
    "transformers.modeling_utils.",
    "transformers.pytorch_utils.",
)

# These launch a kernel on the current stream before the call that was made to them returns.
_LAUNCHERS = (
    "torch._inductor.runtime.static_cuda_launcher.",
    "torch._inductor.runtime.static_triton_launcher.",
    "torch._inductor.runtime.triton_heuristics.",
    "triton.",
)

# These test the alignment of a tensor that is about to be used.
_ALIGNMENT_TESTS = ("torch._inductor.utils.", "transformers.integrations.moe.")

# These hand the address on to their caller. Generated code has no module.
_FORWARDERS = (
    f"{__name__}.",
    "None.dynamic_func",
    "None.launcher",
    "torch._tensor.",
    "torch.overrides.",
    "torch.storage.",
    "torch.utils._device.",
    "triton.runtime.jit.data_ptr",
)

# These use the address until they return, when another thread may be running operators.
_STORAGE_METHODS = (
    "_set_from_file",
    "_share_fd_cpu_",
    "_share_filename_cpu_",
    "_write_file",
    "resize_",
)


def _name_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"


def _find_borrower(frame: FrameType | None) -> tuple[FrameType | None, bool]:
    """The call that is done with the address when it returns, and whether it launches a kernel."""
    borrower, launches = None, False
    while frame is not None:
        name = _name_of(frame)
        if name.startswith(_BORROWERS) and not launches:
            borrower = frame
        elif name.startswith(_FORWARDERS):
            pass
        elif name.startswith(_LAUNCHERS) and (borrower is None or launches):
            borrower, launches = frame, True
        elif name.startswith(_ALIGNMENT_TESTS) and borrower is None:
            return frame, True
        else:
            break
        frame = frame.f_back
    return borrower, launches


def _warn_of_crowding(frame: FrameType) -> None:
    while frame.f_back is not None and _name_of(frame).startswith(_FORWARDERS):
        frame = frame.f_back
    _report.warn(
        f"{frame.f_code.co_filename}:{frame.f_lineno} takes the addresses of tensors, which can "
        "then never move. Half of the limit is taken by such tensors, so the rest stay in far "
        "memory and are slow; if it only reads them, give it a clone()"
    )


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any], wrappers: set[CodeType]) -> None:
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    if isinstance(owner, type):  # a function is pickled by these names
        wrapped.__module__, wrapped.__qualname__ = owner.__module__, f"{owner.__name__}.{name}"
    wrappers.update((wrapped.__code__, wrapper.__code__))  # type: ignore[attr-defined]
    setattr(owner, name, wrapped)


def watch(torch: ModuleType, shim: Shim) -> None:
    kinds = (torch.Tensor, torch.UntypedStorage)

    def may_move(arguments: tuple[Any, ...]) -> bool:
        return bool(shim.is_observing and arguments and isinstance(arguments[0], kinds))

    def export(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if not may_move(arguments):
            return original(*arguments, **keywords)
        is_crowded = library().tenure_adapters_offload_is_crowded()
        pins = shim.pin("export", arguments[:1], FOR_GOOD)
        if pins and is_crowded:
            _warn_of_crowding(sys._getframe(1))
        try:
            result = original(*arguments, **keywords)
            pins.export()
            return result
        finally:
            pins.release()

    def data_ptr(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if not may_move(arguments):
            return original(*arguments, **keywords)
        borrower, launches = _find_borrower(sys._getframe(1))
        if borrower is None:
            return export(original, *arguments, **keywords)
        # A frame's locals are destroyed when its call returns.
        pins = shim.pin("borrow", arguments[:1], NEAR if launches else IN_PLACE)
        borrower.f_locals.setdefault("<pins>", []).append(pins)
        return original(*arguments, **keywords)

    def use(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if not may_move(arguments):
            return original(*arguments, **keywords)
        pins = shim.pin("use", arguments[:1], IN_PLACE)
        try:
            return original(*arguments, **keywords)
        finally:
            pins.release()

    def share(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Another process can map only the GPU's memory, however crowded that is."""
        if may_move(arguments):
            shim.pin("share", arguments[:1], NEAR).export()
        return original(*arguments, **keywords)

    def allocate(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """No operator shows this memory to the shim, and a slice could take its address first."""
        result = original(*arguments, **keywords)
        if may_move(arguments):
            shim.pin("allocate", arguments[:1], IN_PLACE).release()
        return result

    wrappers = {may_move.__code__, shim.pin.__code__, _warn_of_crowding.__code__}
    for owner in kinds:
        _wrap(owner, "data_ptr", data_ptr, wrappers)
    _wrap(torch.Tensor, "const_data_ptr", data_ptr, wrappers)
    _wrap(torch.Tensor, "numpy", export, wrappers)
    for name in ("_to_dlpack", "_to_dlpack_versioned"):
        _wrap(torch._C, name, export, wrappers)
    torch.to_dlpack = torch.utils.dlpack.to_dlpack = torch._C._to_dlpack  # type: ignore[attr-defined]
    _wrap(torch.Tensor, "tolist", use, wrappers)
    for name in _STORAGE_METHODS:
        _wrap(torch.UntypedStorage, name, use, wrappers)
    _wrap(torch.UntypedStorage, "_share_cuda_", share, wrappers)
    for name in ("__init__", "resize_"):
        _wrap(torch.UntypedStorage, name, allocate, wrappers)

    def hide_from_compiler(eval_frame: ModuleType) -> None:
        for code in wrappers:
            eval_frame.skip_code(code)

    _import_hooks.after_import("torch._dynamo.eval_frame", hide_from_compiler)
