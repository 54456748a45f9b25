"""The latencies in kv.py: a lookup, a request of one block, and the cost of a call itself."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import tenure
from kv_tenure import SPACE, require_all, serving
from kv_workload import BLOCK_SIZES, MIB, Memory, Workload

from storage import run_tenure

KEYS = 128
REPEATS = 300
TIERS = f"tiers(host(size={64 * MIB}))"


def microseconds(call: Callable[[], object]) -> float:
    """The median. A transfer that the call returns is waited for, outside that time."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if isinstance(result, tenure.BlockTransfer):
            require_all(result)
    return statistics.median(times) * 1e6


def time_python(spec: str, work: Workload) -> dict[str, float]:
    source = tenure.Layout.strided(work.source.layers, block_dim=1)
    target = tenure.Layout.strided(work.target.layers, block_dim=1)
    keys, blocks = work.requests[0].keys, work.requests[0].blocks
    digits = [key.hex() for key in keys]
    new_keys = iter(range(REPEATS))
    with tenure.BlockStore(spec, work.block_size) as store:
        require_all(store.save(SPACE, keys, source, blocks))
        calls: dict[str, Callable[[], object]] = {
            f"look up {KEYS} keys": lambda: store.lookup(SPACE, keys),
            f"look up {KEYS} hexadecimal keys": lambda: store.lookup(SPACE, digits),
            f"start a load of {KEYS} blocks": lambda: store.load(SPACE, keys, target, blocks),
            "load one block": lambda: require_all(store.load(SPACE, keys[:1], target, [0])),
            "save one block": lambda: require_all(store.save(SPACE, [next(new_keys)], source, [0])),
        }
        times = {name: microseconds(call) for name, call in calls.items()}
        store.clear(SPACE)
    return times


def report(command: Path, program: Path) -> None:
    work = Workload(Memory(KEYS * BLOCK_SIZES[0]), BLOCK_SIZES[0], KEYS)
    with serving(command, TIERS) as server:
        columns = [time_python(spec, work) for spec in (TIERS, server)]
        columns += [run_tenure(program, spec) for spec in (TIERS, server)]
    heads = "".join(f"{head:>10}" for head in ["Python", "server", "C", "server"])
    print(f"\n{'Microseconds, for blocks of 60 KiB':<36}{heads}")
    for name in columns[0]:
        cells = (f"{column[name]:.1f}" if name in column else "-" for column in columns)
        print(f"{name:<36}" + "".join(f"{cell:>10}" for cell in cells))
