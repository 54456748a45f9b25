"""Times the driver's calls for one handle of each size, on an idle device and behind a long kernel.

A call marked * returned only once the kernel had ended. The kernel runs on a stream of its own, and
does not touch the handle.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p

from driver import NOT_READY, Driver, Properties, stand_in

MIB = 1 << 20
SIZES = [mib * MIB for mib in (2, 4, 8, 20, 32, 64, 128, 256, 512, 1024)]
CALLS = ["create", "map", "grant", "unmap", "release"]
KERNEL_NS = 100_000_000
POSIX_HANDLES_SUPPORTED = 103

SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
  .reg .u64 %end, %now;
  .reg .pred %early;
  ld.param.u64 %end, [nanoseconds];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %end;
  @%early bra again;
  ret;
}
"""


class Kernel:
    """On the stand-in driver, which has no kernels, it is a fill that runs once it is awaited."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.stream, self.function = driver, c_void_p(), c_void_p()
        self.scratch, module = c_uint64(), c_void_p()
        driver.call("cuStreamCreate", byref(self.stream), 1)
        driver.call("cuMemAlloc_v2", byref(self.scratch), 1)
        if not stand_in():
            driver.call("cuModuleLoadData", byref(module), SPIN)
            driver.call("cuModuleGetFunction", byref(self.function), module, b"spin")
        self.launch()  # the first is slow
        self.finish()

    def launch(self) -> None:
        if self.function:
            length = c_uint64(KERNEL_NS)
            arguments = (c_void_p * 1)(ctypes.addressof(length))
            shape = (1, 1, 1, 1, 1, 1, 0)
            self.driver.call("cuLaunchKernel", self.function, *shape, self.stream, arguments, None)
            time.sleep(0.002)  # so that it has started
        else:
            self.driver.call("cuMemsetD8Async", self.scratch, 0, 1, self.stream)

    def finish(self) -> bool:
        """Whether it had ended already."""
        ended = self.driver.call("cuStreamQuery", self.stream, unless=NOT_READY)
        self.driver.call("cuStreamSynchronize", self.stream)
        return ended

    def close(self) -> None:
        self.driver.call("cuMemFree_v2", self.scratch)
        self.driver.call("cuStreamDestroy_v2", self.stream)


def life_of(driver: Driver, size: int, exportable: bool, address: int) -> list[Callable[[], bool]]:
    handle, device = c_uint64(), driver.device.value
    properties = Properties(1, int(exportable), 1, device)
    access = (c_int * 3)(1, device, 3)  # CUmemAccessDesc: this device reads and writes
    return [
        lambda: driver.call("cuMemCreate", byref(handle), size, byref(properties), 0),
        lambda: driver.call("cuMemMap", address, size, 0, handle, 0),
        lambda: driver.call("cuMemSetAccess", address, size, access, 1),
        lambda: driver.call("cuMemUnmap", address, size),
        lambda: driver.call("cuMemRelease", handle),
    ]


def row(calls: list[Callable[[], bool]], kernel: Kernel | None, rounds: int) -> list[str]:
    times: list[list[float]] = [[] for _ in calls]
    waits = [0] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            if kernel:
                kernel.launch()
            start = time.perf_counter()
            call()
            times[index].append(1e6 * (time.perf_counter() - start))
            waits[index] += bool(kernel and kernel.finish())
    marks = ["*" if 2 * count > rounds else " " for count in waits]
    return [f"{statistics.median(t):.0f}{mark}" for t, mark in zip(times, marks, strict=True)]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(__doc__)
    driver = Driver()
    kernel, address = Kernel(driver), c_uint64()
    driver.call("cuMemAddressReserve", byref(address), SIZES[-1], 0, 0, 0)
    for exportable in (False, True):
        if exportable and not driver.attribute(POSIX_HANDLES_SUPPORTED):
            print("skipped: handles that can be exported, which this device lacks")
            continue
        kind = "exportable" if exportable else "plain"
        for busy in (None, kernel):
            where = f"behind a kernel of {KERNEL_NS // 10**6} ms" if busy else "on an idle device"
            rounds = 3 if busy else 21
            print(f"Microseconds for one {kind} handle {where}, the median of {rounds}")
            print(" " * 9 + "".join(f"{name:>10} " for name in CALLS))
            for size in SIZES:
                cells = row(life_of(driver, size, exportable, address.value), busy, rounds)
                print(f"{size // MIB:>5} MiB" + "".join(f"{cell:>11}" for cell in cells))
            print()
    driver.call("cuMemAddressFree", address, SIZES[-1])
    kernel.close()


if __name__ == "__main__":
    main()
