"""Makes the real CuPy, RMM and Numba run over the stand-in. Import it before any of them.

Numba calls only the driver. CuPy and RMM's Python layer call the runtime through cuda-bindings,
which has NVIDIA's runtime linked in, and that one does not start on the stand-in. So the table of
functions that cuda-bindings exports to them is pointed at the stand-in's runtime.

RMM's C++ library has such a copy too, which nothing can replace. Its resources and buffers work,
but it cannot create streams, copy or resize.
"""

import ctypes
import os
import sys

from cuda.bindings import cyruntime
from gpu_driver import BUILD, load_runtime

BUILT_IN_NUMBA = "TENURE_TEST_BUILT_IN_NUMBA" in os.environ


def _use_stand_in_runtime() -> None:
    runtime = load_runtime()
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = signature(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if function := getattr(runtime, name, None):
            set_pointer(capsule, function)


_use_stand_in_runtime()
os.environ["NUMBA_CUDA_DRIVER"] = str(BUILD / "stand_in/libcuda.so.1")
if BUILT_IN_NUMBA:  # the numba-cuda package takes the place of numba.cuda with this finder
    sys.meta_path.remove(sys.modules["_numba_cuda_redirector"].finder)
