"""Tensors on the stand-in, as each kind of framework offers them. Their kernels are fills."""

import contextlib
import ctypes
import sys
import types

import capsules
import pytest
import tenure

SIZE = 4096


class Lent:
    """`tensor` is what Tenure is given. `stream` is where the framework works now."""

    def __init__(self, cuda):
        self.cuda, self.stream = cuda, cuda.stream()
        self.storage = tenure.Source("cuda:0").allocate(SIZE)
        self.address = self.storage.address
        self.tensor = self
        self._producers = []

    def write(self, value):
        self.cuda.write(self.address, value, SIZE, self.stream)

    def read(self):
        (value,) = set(self.cuda.read(self.address, SIZE, self.stream))
        return value

    def switch(self):
        """Goes on with its work on a new stream."""
        earlier, self.stream = self.stream, self.cuda.stream()
        self._order(earlier, self.stream)

    def _order(self, leading, waiting):
        event = ctypes.c_void_p()
        self.cuda.call("cuEventCreate", ctypes.byref(event), 2)
        self.cuda.call("cuEventRecord", event, leading)
        self.cuda.call("cuStreamWaitEvent", waiting, event, 0)
        self.cuda.call("cuEventDestroy_v2", event)


class CudaArray(Lent):
    @property
    def __cuda_array_interface__(self):
        interface = {"version": 3, "shape": (SIZE,), "typestr": "|u1", "stream": self.stream}
        return interface | {"data": (self.address, False)}


class Dlpack(Lent):
    """It orders a consumer's stream after its own, and never says which that is."""

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, *, stream=None, **_):
        self._order(self.stream, stream)
        self._producers.append(capsules.Producer(self.address, [SIZE], device=(2, 0)))
        return self._producers[-1].__dlpack__()


class Both(Dlpack, CudaArray):
    pass


class Torch(Dlpack):
    def modules(self):
        cuda = types.SimpleNamespace(current_stream=self._current)
        return {"torch": _module(Tensor=Torch, cuda=cuda)}

    def _current(self, _device):
        return types.SimpleNamespace(cuda_stream=self.stream)


class Cupy(Dlpack):
    def modules(self):
        cuda = types.SimpleNamespace(
            Device=contextlib.nullcontext,
            get_current_stream=lambda: types.SimpleNamespace(ptr=self.stream),
        )
        return {"cupy": _module(ndarray=Cupy, cuda=cuda)}


class OwnView(Lent):
    def __init__(self, cuda):
        super().__init__(cuda)
        self.tensor = self.storage
        self.storage.stream = self.stream

    def switch(self):
        self.stream = self.storage.stream = self.cuda.stream()


def _module(**names):
    module = types.ModuleType("framework")
    vars(module).update(names)
    return module


NAMING = [CudaArray, Both, Torch, Cupy, OwnView]


def make(kind, cuda, monkeypatch: pytest.MonkeyPatch):
    """It is filled with ones, by work that is still queued."""
    lent = kind(cuda)
    for name, module in getattr(lent, "modules", dict)().items():
        monkeypatch.setitem(sys.modules, name, module)
    lent.write(1)
    return lent
