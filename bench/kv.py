"""Time an engine's saves and loads from Python, beside LMCache, memcpy and fio.

Each subject saves every block of a paged cache, one request at a time, and loads them into a second
cache, which must then equal the first. Rounds are interleaved, because a shared machine's speed
drifts, and the figures are their medians.
"""

import argparse
import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import kv_calls
import tenure
import torch
from kv_lmcache import Bare, LmcacheSubject, fastest_paged, open_backends
from kv_tenure import TenureSubject, serving
from kv_workload import BLOCK_SIZES, KIB, MIB, Memory, Subject, Workload

from storage import run_fio

PEER_TARGET = 2.0
LIMIT_TARGET = 0.9
SERVER_TARGET = 0.9
THREADS = min(len(os.sched_getaffinity(0)), 4)  # as many as a store copies with
WORKING_SET = 240 * MIB  # in each of the source, the store and the target
DIRECTIONS = ("save", "load")
PARTS = ("host", "disk", "full", "calls")
LIMITS = ("memcpy", "threads", "fio", "fio 2M")

# Runs one round, and gives the bytes per second of saving, and of loading if it does that.
Round = Callable[[], tuple[float, ...]]


def speed_of(step: Callable[[], object], size: int) -> float:
    start = time.perf_counter()
    step()
    return size / (time.perf_counter() - start)


def subject_round(subject: Subject, work: Workload) -> tuple[float, float]:
    saving = speed_of(subject.save, work.size)
    subject.cool()
    work.target.memory.zero_()
    loading = speed_of(subject.load, work.size)
    if not torch.equal(work.source.memory, work.target.memory):
        sys.exit(f"{type(subject).__name__} loaded other bytes than it saved")
    subject.clear()
    return saving, loading


def memcpy_round(pool: ThreadPoolExecutor, threads: int, work: Workload) -> tuple[float, float]:
    """One call for each thread, with nothing scattered."""
    share = work.size // threads
    target, source = work.target.memory.data_ptr(), work.source.memory.data_ptr()

    def copy(offset: int) -> None:
        ctypes.memmove(target + offset, source + offset, share)

    speed = speed_of(lambda: list(pool.map(copy, range(0, share * threads, share))), work.size)
    return speed, speed


def fio_speed(file: Path, direction: str, block_size: int, size: int) -> float:
    options = ["--ioengine=io_uring", "--iodepth=32", f"--bs={block_size}", f"--size={size}"]
    return run_fio(file, direction, [*options, "--end_fsync=1"])


def fio_round(file: Path, work: Workload) -> tuple[float, ...]:
    file.unlink(missing_ok=True)  # the others write to new space too
    return tuple(fio_speed(file, each, work.block_size, work.size) for each in ("write", "read"))


def median_speeds(subjects: dict[str, Round], rounds: int) -> list[dict[str, float]]:
    """For each direction, by subject."""
    speeds: dict[str, list[tuple[float, ...]]] = {name: [] for name in subjects}
    for number in range(rounds):
        for name in reversed(subjects) if number % 2 else subjects:
            speeds[name].append(subjects[name]())
    medians = [map(statistics.median, zip(*each, strict=True)) for each in speeds.values()]
    return [dict(zip(subjects, row, strict=True)) for row in zip(*medians, strict=True)]


def print_row(name: str, speeds: dict[str, float]) -> None:
    ours, limit = speeds["tenure"], max(speeds.get(name, 0) for name in LIMITS)
    peer = speeds.get("LMCache")
    met = ours >= LIMIT_TARGET * limit or (peer is not None and ours >= PEER_TARGET * peer)
    against_peer = f"{ours / peer:9.2f}" if peer else ""
    served = speeds["server"] / ours
    print(
        f"{name:<16}{''.join(f'{speed / MIB:9.0f}' for speed in speeds.values())}"
        f"{against_peer}{ours / limit:8.2f} {'met' if met else 'MISSED':<6}"
        f"{served:8.2f} {'met' if served >= SERVER_TARGET else 'MISSED'}",
        flush=True,
    )


def tiers_of(room: int, folder: Path | None) -> str:
    disk = f", disk(dir='{folder}', size={room})" if folder else ""
    return f"tiers(host(size={room}){disk})"


@contextmanager
def open_stores(command: Path, room: int, folder: Path | None) -> Iterator[list[tenure.BlockStore]]:
    """One in this process, and one like it through a server."""
    with (
        tenure.BlockStore(tiers_of(room, folder and folder / "tenure")) as local,
        serving(command, tiers_of(room, folder and folder / "server")) as spec,
        tenure.BlockStore(spec) as served,
    ):
        yield [local, served]


def compare_overwriting(arguments: argparse.Namespace, folder: Path) -> None:
    """Saves to a full disk tier. The tier merges neighbouring blocks, and so may fio."""
    size = arguments.scale * WORKING_SET
    memory = Memory(size)

    def saving(subject: TenureSubject) -> Round:
        return lambda: (speed_of(subject.save_over, size),)

    def writing(block_size: int) -> Round:
        return lambda: (fio_speed(folder / "fio", "write", block_size, size),)

    print(f"\nA full disk tier, and fio overwriting: MiB per second over {size // MIB} MiB")
    columns = "".join(f"{name:>9}" for name in ["tenure", "server", "fio", "fio 2M"])
    print(f"{'':<16}{columns}{'x limit':>8}{'server':>15}")
    with open_stores(arguments.command, size + size // 8, folder) as stores:
        for block_size in arguments.block_size or BLOCK_SIZES:
            work = Workload(memory, block_size, arguments.request_blocks)
            local, served = (TenureSubject(store, work) for store in stores)
            subjects = {"tenure": saving(local), "server": saving(served)}
            subjects |= {"fio": writing(block_size), "fio 2M": writing(2 * MIB)}
            median_speeds(subjects, 2)  # fills the tiers, and makes fio's file
            [speeds] = median_speeds(subjects, arguments.rounds)
            print_row(f"save {block_size // KIB:,} KiB", speeds)
            local.clear()
            served.clear()


def compare(arguments: argparse.Namespace, folder: Path | None) -> None:
    """In host memory, or on a disk if there is a folder."""
    size = arguments.scale * WORKING_SET
    memory, room = Memory(size), size + size // 8
    limits = ["fio"] if folder else ["memcpy", "threads"]
    print(f"\n{'A disk' if folder else 'Host memory'}: MiB per second over {size // MIB} MiB")
    columns = "".join(f"{name:>9}" for name in ["tenure", "server", "LMCache", "bare", *limits])
    print(f"{'':<16}{columns}{'x LMCache':>11}{'x limit':>8}{'server':>13}")
    with ExitStack() as stack:
        local, served = stack.enter_context(open_stores(arguments.command, room, folder))
        backends = stack.enter_context(open_backends(room, folder and folder / "lmcache"))
        pool = stack.enter_context(ThreadPoolExecutor(THREADS))

        def rounds_for(block_size: int) -> dict[str, Round]:
            work = Workload(memory, block_size, arguments.request_blocks)
            stores: dict[str, Subject] = {
                "tenure": TenureSubject(local, work),
                "server": TenureSubject(served, work),
                "LMCache": LmcacheSubject(backends, work, fastest_paged(work)),
                "bare": LmcacheSubject(backends, work, Bare(work)),
            }
            subjects: dict[str, Round] = {
                name: partial(subject_round, subject, work) for name, subject in stores.items()
            }
            if folder:
                subjects["fio"] = partial(fio_round, folder / "fio", work)
            else:
                subjects["memcpy"] = partial(memcpy_round, pool, 1, work)
                subjects["threads"] = partial(memcpy_round, pool, THREADS, work)
            return subjects

        median_speeds(rounds_for(max(BLOCK_SIZES)), 1)  # touches every page, and makes the files
        for block_size in arguments.block_size or BLOCK_SIZES:
            medians = median_speeds(rounds_for(block_size), arguments.rounds)
            for direction, speeds in zip(DIRECTIONS, medians, strict=True):
                print_row(f"{direction} {block_size // KIB:,} KiB", speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark saves and loads beside LMCache.")
    parser.add_argument("command", type=Path, help="the built tenure")
    parser.add_argument("program", type=Path, help="the built tenure_kv_calls_bench")
    parser.add_argument("folder", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--part", action="append", choices=PARTS)
    parser.add_argument(
        "--block-size",
        action="append",
        type=lambda kib: int(kib) * KIB,
        choices=BLOCK_SIZES,
        metavar="KIB",
        help=f"only this one of {[size // KIB for size in BLOCK_SIZES]}",
    )
    parser.add_argument("--request-blocks", type=int, default=128)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the working set")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    parts = arguments.part or PARTS
    print(
        f"\nSaves and loads of requests of {arguments.request_blocks} blocks, each in 60 pieces. "
        f'"bare" is LMCache\'s put and get\nof blocks in one piece, and "threads" is memcpy on '
        f"{THREADS}. The targets are {PEER_TARGET} x LMCache or {LIMIT_TARGET} x the limit,\n"
        f"which is memcpy or fio, and through the server {SERVER_TARGET} x in-process."
    )
    if "host" in parts:
        compare(arguments, None)
    for part, measure in (("disk", compare), ("full", compare_overwriting)):
        if part in parts:
            with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
                measure(arguments, Path(folder).resolve())
    if "calls" in parts:
        kv_calls.report(arguments.command, arguments.program)


if __name__ == "__main__":
    main()
