"""Numba's device arrays, through its plug-in interface (EMM). See docs/cupy-rmm-numba.md."""

from __future__ import annotations

from . import _cuda, _report, _specs
from ._errors import AdapterError

__all__ = ["install"]


def wanted() -> bool:
    from numba.cuda.cudadrv import driver

    # The simulator's driver module has no plug-in interface.
    usable = hasattr(driver, "set_memory_manager") and not driver.config.DISABLE_CUDA
    return usable and _cuda.has_driver()


def install(spec: str | None = None) -> None:
    """It does not start CUDA, and does nothing on a machine with no driver. Raises AdapterError.

    Call it before Numba first uses a GPU. A plug-in that the program has chosen stays.
    """
    _specs.require_applies(spec, "cuda", "Numba")
    if not wanted():
        return
    from numba.cuda.cudadrv import driver

    from ._numba_plugin import Plugin, keep_contexts

    if other := _other_plugin():
        _report.warn(f"Numba keeps the program's own memory manager, {other}")
        return
    for device in driver.driver.list_devices():
        if device.primary_context and not isinstance(device.primary_context.memory_manager, Plugin):
            raise AdapterError("Numba has used a GPU already; call install before it does")
    _cuda.add_framework("Numba", spec)
    driver.set_memory_manager(Plugin)
    keep_contexts()


def _other_plugin() -> str:
    """The name of the plug-in that the program has chosen, unless that is none or Tenure's."""
    from numba.cuda.cudadrv import driver

    from ._numba_plugin import Plugin

    chosen = driver._memory_manager
    if chosen is None:
        name: str = driver.config.CUDA_MEMORY_MANAGER
        return "" if name in ("default", __name__) else name
    return "" if chosen in (Plugin, driver.NumbaCUDAMemoryManager) else chosen.__name__


def __getattr__(name: str) -> object:
    """Numba looks this name up in the module that NUMBA_CUDA_MEMORY_MANAGER names."""
    if name != "_numba_memory_manager":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._numba_plugin import Plugin

    install()
    return Plugin
