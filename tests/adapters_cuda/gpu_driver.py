"""The stand-in driver as a framework uses it. Importing this does not initialise it."""

import ctypes
import os
import sys
import threading
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path

MiB = 2**20
BUILD = Path(os.environ.get("TENURE_BUILD_DIR", Path(__file__).parents[2] / "build/release"))
RUNTIME = BUILD / "stand_in/runtime/libcudart.so.13"
sys.path.insert(0, str(BUILD / "python"))

cuda = ctypes.CDLL(str(BUILD / "stand_in/libcuda.so.1"))
cuda.stand_in_take_violations.restype = c_char_p
cuda.stand_in_physical_bytes.restype = c_uint64
_thread = threading.local()


def load_runtime():
    """Call it before importing a framework, whose run path leads to NVIDIA's runtime. Programs
    that this process starts get the stand-in's too."""
    if not RUNTIME.exists():
        raise FileNotFoundError(f"there is no {RUNTIME}: building it needs the headers of CUDA 13")
    os.environ["LD_PRELOAD"] = str(RUNTIME)
    return ctypes.CDLL(str(RUNTIME), ctypes.RTLD_GLOBAL)


def call(name, *arguments):
    """In the context of this thread's device, which it leaves again: none may be relied on."""
    context = c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), get_device()) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    result = getattr(cuda, name)(*arguments)
    assert cuda.cuCtxPopCurrent_v2(byref(context)) == 0
    if result != 0:
        raise RuntimeError(f"{name} gave {result}: {cuda.stand_in_take_violations().decode()}")


def _made_by(name, *arguments):
    made = c_void_p()
    call(name, byref(made), *arguments)
    return made.value


def get_device():
    return getattr(_thread, "device", 0)


def set_device(device):
    _thread.device = device


def new_stream(blocking=False):
    return _made_by("cuStreamCreate", int(not blocking))


def destroy_stream(stream):
    call("cuStreamDestroy_v2", c_void_p(stream))


def record(stream):
    event = c_void_p(_made_by("cuEventCreate", 2))
    call("cuEventRecord", event, c_void_p(stream))
    return event


def wait(stream, other):
    call("cuStreamWaitEvent", c_void_p(stream), record(other), 0)


def fill(pointer, size, value, stream=0):
    call("cuMemsetD8Async", c_void_p(pointer), value, c_size_t(size), c_void_p(stream))


def copy(target, source, size, stream=0):
    call("cuMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(size), c_void_p(stream))


def first_byte(pointer, stream=0):
    byte = ctypes.c_ubyte()
    copy(ctypes.addressof(byte), pointer, 1, stream)
    return byte.value


def begin_capture(stream, relaxed=False):
    call("cuStreamBeginCapture_v2", c_void_p(stream), 2 * relaxed)


def end_capture(stream):
    graph = c_void_p()
    call("cuStreamEndCapture", c_void_p(stream), byref(graph))
    return _made_by("cuGraphInstantiateWithFlags", graph, c_uint64(0))


def spoil_capture(stream):
    assert "[capture]" in _refusal("cuStreamSynchronize", c_void_p(stream))


def _refusal(name, *arguments):
    try:
        call(name, *arguments)
    except RuntimeError as error:
        return str(error)
    return ""


def launch(graph, stream=0):
    call("cuGraphLaunch", c_void_p(graph), c_void_p(stream))


def physical_bytes(device=0):
    return cuda.stand_in_physical_bytes(device)


def pool_stat(name, device=0):
    import tenure.adapters

    return tenure.adapters.statistics()[f"cuda:{device}"][name]
