"""1 MiB transfers between two processes, beside ucx_perftest's ucp_get and ucp_put_bw.

ucx_perftest listens on every interface, so all of this runs in a network namespace that has only
the loopback. The two take turns, and each figure is the best of its rounds.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

PORT = 13337  # nothing else is in the namespace
TARGET = 0.9
OUTSTANDING = 16
ISOLATE = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]

# ucx_perftest gets the segment sizes that Tenure sets, without which its put is far slower.
TRANSPORTS = {
    "shm": {"UCX_TLS": "sm"},
    "tcp": {
        "UCX_TLS": "tcp",
        "UCX_NET_DEVICES": "lo",
        "UCX_TCP_TX_SEG_SIZE": "256k",
        "UCX_TCP_RX_SEG_SIZE": "256k",
    },
}

# Tenure's source, and how ucx_perftest comes by memory of that kind. Its default is a segment that
# UCX allocates itself and maps into both processes.
MEMORIES = {"host": {"UCX_ALLOC_PRIO": "thp,mmap"}, "shm": {}}
CASES = [("shm", "host"), ("tcp", "host"), ("shm", "shm")]


def perftest(transport: str, memory: str, direction: str, count: int) -> float:
    environment = os.environ | TRANSPORTS[transport] | MEMORIES[memory]
    command = ["ucx_perftest", "-p", str(PORT)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            listener = f":{PORT:04X} 00000000:0000 0A"
            while server.poll() is None and listener not in Path("/proc/net/tcp").read_text():
                time.sleep(0.01)
            test = "ucp_get" if direction == "read" else "ucp_put_bw"
            flags = f"127.0.0.1 -t {test} -s 1048576 -n {count} -w 20 -O {OUTSTANDING} -f".split()
            output = subprocess.check_output(
                command + flags, env=environment, text=True, timeout=60
            )
        finally:
            server.kill()
    return float(output.split()[-3])


def tenure(program: str, transport: str, memory: str, direction: str, count: int) -> float:
    command = [program, transport, memory, direction, str(OUTSTANDING), str(count)]
    return float(subprocess.check_output(command, timeout=60))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="tenure_remote_bench")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--count", type=int, default=1000, help="transfers in a round")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:
        if subprocess.run([*ISOLATE, "true"], check=False).returncode != 0:
            print("transfers are not measured: no network namespace can be made here")
            return
        os.execvp(ISOLATE[0], [*ISOLATE, sys.executable, *sys.argv, "--isolated"])

    print(f"\n1 MiB transfers, {OUTSTANDING} outstanding, in MiB/s; the target is {TARGET}")
    print(f"{'transport':<10}{'memory':<8}{'':<6}{'Tenure':>8}{'ucx_perftest':>14}{'ratio':>8}")
    for transport, memory in CASES:
        for direction in ("read", "write"):
            case = (transport, memory, direction, arguments.count)
            rounds = [
                (tenure(arguments.program, *case), perftest(*case)) for _ in range(arguments.rounds)
            ]
            ours, theirs = (max(figures) for figures in zip(*rounds, strict=True))
            verdict = "" if ours >= TARGET * theirs else "  missed"
            row = f"{transport:<10}{memory:<8}{direction:<6}{ours:>8,.0f}{theirs:>14,.0f}"
            print(f"{row}{ours / theirs:>8.2f}{verdict}", flush=True)


if __name__ == "__main__":
    main()
