"""The CUDA driver through ctypes, on the primary context of device 0."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

NOT_READY = 600


class Properties(ctypes.Structure):  # CUmemAllocationProp
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_metadata", c_void_p),
        ("flags", ctypes.c_ubyte * 8),
    )


def stand_in() -> ctypes.CDLL | None:
    """The stand-in, if that is the driver."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return library if hasattr(library, "stand_in_run_all") else None


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.device, context = c_int(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self.device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object, unless: int = 0) -> bool:
        """False for the error `unless`. Plain integers are passed as 64 bits."""
        wide = [c_uint64(value) if type(value) is int else value for value in arguments]
        status = getattr(self.library, name)(*wide)
        if status not in (0, unless):
            text = ctypes.c_char_p()
            self.library.cuGetErrorName(status, byref(text))
            raise RuntimeError(f"{name} gave {status}, {(text.value or b'').decode()}")
        return status == 0

    def attribute(self, number: int) -> int:
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), number, self.device)
        return value.value

    def map_new_memory(self, address: int, size: int) -> None:
        """Unmapping it gives it back."""
        handle, device = c_uint64(), self.device.value
        self.call("cuMemCreate", byref(handle), size, byref(Properties(1, 0, 1, device)), 0)
        self.call("cuMemMap", address, size, 0, handle, 0)
        self.call("cuMemRelease", handle)
        self.call("cuMemSetAccess", address, size, (c_int * 3)(1, device, 3), 1)

    def leave_free(self, room: int) -> int:
        """Takes the rest of the card until the process ends, behind any allocator's back."""
        free, total, address = c_size_t(), c_size_t(), c_uint64()
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        if free.value <= room:
            raise RuntimeError(f"{room} bytes are needed, and only {free.value} are free")
        self.call("cuMemAlloc_v2", byref(address), free.value - room)
        return address.value
