"""Builds a shim against the installed PyTorch."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from pathlib import Path

from ._errors import AdapterError
from ._shim import identity, load_shim


def _folder_with(name: str, *folders: Path) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder
    raise AdapterError(f"this PyTorch has no {name}, in {' or '.join(map(str, folders))}")


def torch_version() -> tuple[int, int]:
    import torch

    major, minor = map(int, re.findall(r"\d+", str(torch.__version__))[:2])
    return major, minor


def _cuda_includes(prefixes: list[Path]) -> list[Path]:
    """PyTorch's wheels bring all but `crt`, which NVIDIA's compiler and Triton's wheel have."""
    import torch

    major = str(torch.version.cuda).partition(".")[0]
    wheels = [f"nvidia/cu{major}", "nvidia/cuda_runtime", "nvidia/cuda_nvcc"]
    sites = [prefixes[0].parent, *map(Path, filter(None, sys.path))]
    roots = [site / wheel for site in sites for wheel in wheels]
    roots += [prefix / f"targets/{os.uname().machine}-linux" for prefix in prefixes]
    roots += [site / "triton/backends/nvidia" for site in sites]
    roots += [*prefixes, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]

    def find(header: str, wheel: str) -> Path:
        for root in roots:
            if (root / "include" / header).is_file():
                return root / "include"
        raise AdapterError(f"CUDA's header {header} is missing; install the wheel {wheel}")

    is_12 = major == "12"
    return [
        find("cuda_runtime_api.h", "nvidia-cuda-runtime" + ("-cu12" if is_12 else "")),
        find("crt/host_defines.h", "nvidia-cuda-nvcc-cu12" if is_12 else "nvidia-cuda-crt"),
    ]


def shim_flags(with_aten: bool = False, with_cuda: bool = False) -> list[str]:
    """The libraries to link with come last. TENURE_TORCH_VERSION is 100 * major + minor."""
    import torch

    major, minor = torch_version()
    if major < 2:
        raise AdapterError(f"it needs PyTorch 2, and this is {torch.__version__}")

    # A wheel keeps these in the package; conda and Debian keep them in the prefix.
    package = Path(torch.__file__).parent
    prefixes = [package, *package.parents[3:4], Path(sys.prefix), Path(sys.base_prefix)]
    includes = [_folder_with("c10/core/Allocator.h", *(prefix / "include" for prefix in prefixes))]
    folder = _folder_with("libc10.so", *(prefix / "lib" for prefix in prefixes))
    libraries = []
    if with_aten:
        libraries.append("libtorch_cpu.so")
    if with_cuda:
        if not torch.compiled_with_cxx11_abi():
            raise AdapterError("this PyTorch was built with the C++ library's old ABI")
        includes += _cuda_includes(prefixes)
        libraries.append("libc10_cuda.so")
    return [
        f"-DTENURE_TORCH_VERSION={100 * major + minor}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        "-DNDEBUG",
        *(f"-I{include}" for include in includes),
        *(str(folder / name) for name in (*libraries, "libc10.so")),
    ]


def load_torch_shim(name: str, with_aten: bool = False, with_cuda: bool = False) -> ctypes.CDLL:
    import torch

    flags = shim_flags(with_aten, with_cuda)
    return load_shim(name, flags, [str(torch.__version__), identity(flags[-1])])
