"""`tenure run` puts this folder first on PYTHONPATH, so every Python below it starts here.

It has to parse on any Python, and leaves the program's own sitecustomize and path as they were.
"""

import os
import sys


def _start_adapters(folder):  # type: (str) -> None
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("tenure.adapters", [os.path.dirname(os.path.dirname(folder))])
    if spec is None or spec.loader is None or spec.name in sys.modules:
        return
    from importlib.util import module_from_spec

    # The parent stays unimported: `tenure` may be another copy, or a file of the program's.
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    __import__("tenure.adapters._startup", fromlist=["start"]).start()


def _main():  # type: () -> None
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    if "TENURE_RUN_REPORT" in os.environ and sys.hexversion >= 0x03090000:
        _start_adapters(folder)

    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_main()
