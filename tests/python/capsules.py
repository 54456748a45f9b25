"""DLPack's structures in ctypes, declared apart from the extension's, to stand for a framework."""

import ctypes as c


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"

pointer_of = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
rename = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))
wrap = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))


def consume(producer, **options):
    """The caller must `delete` it."""
    capsule = producer.__dlpack__(max_version=(1, 0), **options)
    managed = Versioned.from_address(pointer_of(capsule, NAME))
    rename(capsule, USED)
    return managed


def delete(managed):
    """Without the GIL, as ctypes calls do."""
    managed.deleter(c.addressof(managed))


class Producer:
    def __init__(self, address, shape, device=(1, 0), major=1, **fields):
        self.deleted = 0
        self.streams = []
        self.shape = (c.c_int64 * len(shape))(*shape)
        tensor = Tensor(address, device, len(shape), code=1, bits=8, lanes=1, shape=self.shape)
        for name, value in fields.items():
            setattr(tensor, name, value)
        self.managed = Versioned((major, 0), None, Deleter(self._count), 0, tensor)

    def _count(self, _):
        self.deleted += 1

    def __dlpack_device__(self):
        return tuple(self.managed.tensor.device)

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        self.streams.append(stream)
        return wrap(c.addressof(self.managed), NAME, None)
