"""The CUDA shim builds for the oldest PyTorch and the newest, with only the wheels they bring.

`./dev test --full` puts the parts of those releases that this needs in build/torch-releases.
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from gpu_driver import BUILD
from tenure.adapters import _shim, _torch

RELEASES = Path(os.environ.get("TENURE_TORCH_RELEASES", BUILD.parent / "torch-releases"))

# Both of the places where PyTorch looks for its allocator must have the new one.
INSTALL = """
import ctypes, sys
_, c10_cuda, _, shim = (ctypes.CDLL(path) for path in sys.argv[1:])
current = ctypes.c_void_p.in_dll(c10_cuda, "_ZN3c104cuda20CUDACachingAllocator9allocatorE")
get_allocator = c10_cuda["_ZN3c1012GetAllocatorERKNS_10DeviceTypeE"]
get_allocator.restype, shim.tenure_torch_cuda_install.restype = ctypes.c_void_p, ctypes.c_bool
native = current.value
assert shim.tenure_torch_cuda_install()
assert get_allocator(ctypes.byref(ctypes.c_int8(1))) == current.value != native
"""


def command_for(release, tmp_path):
    """The one that the adapter would run. The test has its own process, so it may change these."""
    version = SimpleNamespace(**runpy.run_path(str(release / "torch/version.py")))
    sys.modules["torch"] = SimpleNamespace(
        __file__=str(release / "torch/__init__.py"),
        __version__=version.__version__,
        version=version,
        compiled_with_cxx11_abi=lambda: True,
    )
    sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
    os.environ.update(CUDA_HOME=str(tmp_path), TENURE_CACHE_DIR=str(tmp_path))
    _shim._build = lambda command, path: command
    return _torch.load_torch_shim("torch_cuda", with_cuda=True)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not RELEASES.is_dir(), reason=f"there is no {RELEASES}")
@pytest.mark.parametrize("name", ["oldest", "newest"])
def test_the_shim_builds_with_no_warning_and_installs(name, tmp_path):
    release, shim, read = RELEASES / name, tmp_path / "shim.so", tmp_path / "headers"
    command = [
        f"-isystem{word[2:]}" if word.startswith(f"-I{release}") else word
        for word in command_for(release, tmp_path)
        if word != "-w"
    ]
    run(*command, "-Wall", "-Wextra", "-Werror", "-MD", f"-MF{read}", "-o", shim)

    headers = [Path(word) for word in read.read_text().split()]
    of_cuda = [h for h in headers if h.name in ("cuda.h", "cuda_runtime_api.h", "host_defines.h")]
    assert len(of_cuda) >= 3
    assert all(header.is_relative_to(release) for header in of_cuda), of_cuda

    libraries = [BUILD / "stand_in/libcuda.so.1", release / "torch/lib/libc10_cuda.so"]
    run(sys.executable, "-c", INSTALL, *libraries, _shim.library_path(), shim)
