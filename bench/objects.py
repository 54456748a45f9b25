"""Time puts and gets of 8 MiB objects beside the curl command, and print the ratios.

Both move the same objects, one at a time on one kept connection, to and from SeaweedFS on loopback.
Neither hashes the body. curl reads a cached file and writes to /dev/null, and is charged only the
time that it reports for each transfer. Rounds are interleaved, and the fastest of each is kept.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import seaweed
import tenure

MIB = 1 << 20
SIZE = 8 * MIB
COUNT = 8
TARGET = 0.9


def curl_seconds(url: str, *options: str) -> float:
    command = ["curl", "-q", "--silent", "--show-error", "--fail", "--noproxy", "*"]
    command += [
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
        f"{seaweed.KEY_ID}:{seaweed.SECRET}",
    ]
    command += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    command += ["--write-out", "%{time_total}\n", *options]
    for number in range(COUNT):
        command += ["--output", os.devnull, f"{url}/{number}"]
        command += options if number else []
    return sum(map(float, subprocess.check_output(command).split()))


def tenure_seconds(transfer: Callable[[str, tenure.View], None], memory: tenure.View) -> float:
    start = time.perf_counter()
    for number in range(COUNT):
        transfer(str(number), memory)
    return time.perf_counter() - start


def measure(url: str, file: Path, rounds: int) -> dict[tuple[str, str], float]:
    bucket = tenure.Bucket(url)
    bucket.create()
    file.write_bytes(os.urandom(SIZE))
    sent, received = (tenure.Source("host").allocate(SIZE) for _ in range(2))
    tenure.copy(sent, file.read_bytes())
    cases: dict[tuple[str, str], Callable[[], float]] = {
        ("put", "tenure"): lambda: tenure_seconds(bucket.put, sent),
        ("put", "curl"): lambda: curl_seconds(url, "--upload-file", str(file)),
        ("get", "tenure"): lambda: tenure_seconds(bucket.get_into, received),
        ("get", "curl"): lambda: curl_seconds(url),
    }
    best = {case: run() for case, run in cases.items()}
    for number in range(rounds):
        for case in reversed(cases) if number % 2 == 0 else cases:
            best[case] = min(best[case], cases[case]())
    if received.tobytes() != sent.tobytes():
        sys.exit("an object came back changed")
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark S3 objects beside the curl command.")
    parser.add_argument("--rounds", type=int, default=7, help="after one that warms up")
    rounds = parser.parse_args().rounds
    weed = seaweed.find_weed()
    if weed is None:
        print(f"\nS3 was not measured. {seaweed.MISSING}")
        return
    variables = seaweed.variables()
    os.environ.clear()
    os.environ.update(variables)
    with seaweed.running(weed) as server:
        best = measure(f"{server.endpoint}/bench", server.folder / "object", rounds)
    print(f"\n{'MiB per second':<34}{'tenure':>8}{'peer':>8}")
    for verb in ("put", "get"):
        ours, theirs = (COUNT * SIZE / MIB / best[verb, subject] for subject in ("tenure", "curl"))
        print(
            f"{f's3 {verb} 8 MiB':<34}{ours:8.0f}{theirs:8.0f}{ours / theirs:7.2f} x curl    "
            f"at least {TARGET:.2f}  {'met' if ours / theirs >= TARGET else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
