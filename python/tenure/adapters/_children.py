"""Passes an adapter on to the children that `multiprocessing` spawns, as a fork would.

Only Tenure can open the CUDA tensors that Tenure shares, and a spawned child skips whatever its
parent did under `if __name__ == "__main__"`.
"""

from __future__ import annotations

import contextlib
import multiprocessing
from collections.abc import Callable

from . import _import_hooks, _report
from ._errors import AdapterError


class _Installation:
    """Unpickling it installs the adapter, as soon as its framework has been imported."""

    def __init__(self, framework: str, install: Callable[[], None]) -> None:
        self._framework = framework
        self._install = install

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        _import_hooks.after_import(self._framework, self._try_to_install)

    def _try_to_install(self, _module: object) -> None:
        # The child's main module may have started CUDA, or chosen an allocator of its own.
        with contextlib.suppress(AdapterError):
            self._install()


def pass_on(framework: str, install: Callable[[], None]) -> None:
    """Each `Process` made from now on copies `_config`, and unpickles it before its arguments."""
    if not _report.under_run():  # which installs the adapters in every process
        config = getattr(multiprocessing.current_process(), "_config", {})
        config[f"tenure.{framework}"] = _Installation(framework, install)
