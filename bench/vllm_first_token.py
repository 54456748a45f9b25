"""vLLM's time to the first token with no cache, with its own prefix cache, and with Tenure's.

Run it in the Python of `need_engines`, with the built package on PYTHONPATH. Each figure is the
median over a few prompts of random tokens, on SmolLM2-135M with the tests' CPU kernels.
"""

import argparse
import contextlib
import inspect
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/connectors"))

import cpu_engine

cpu_engine.set_environment()
cpu_engine.import_vllm()  # before Tenure, so that a conda environment gets its own C++ library

import tenure  # noqa: E402
from tenure._paths import get_command  # noqa: E402
from tenure.connectors.vllm import TenureConnector  # noqa: E402


class Run(NamedTuple):
    seconds: float
    in_connector: float
    cached: int
    tokens: list[int]


in_connector: list[float] = []  # the seconds of each call that vLLM makes


def timed(method: Callable[..., object]) -> Callable[..., object]:
    def call(*arguments: object, **options: object) -> object:
        start = time.perf_counter()
        try:
            return method(*arguments, **options)
        finally:
            in_connector.append(time.perf_counter() - start)

    return call


def first_token(llm: Any, prompt: list[int]) -> Run:
    in_connector.clear()
    start = time.perf_counter()
    tokens, cached = cpu_engine.generate(llm, prompt, 1)
    return Run(time.perf_counter() - start, sum(in_connector), cached, tokens)


@contextlib.contextmanager
def server(folder: Path) -> Iterator[str]:
    """A new one, whose disk tier is not in the page cache."""
    for file in folder.glob("disk/*"):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    tiers = f"tiers(host(size=512MiB), disk(dir={folder}/disk, size=1GiB))"
    spec = f"server(socket={folder}/socket, required=true)"
    command = [get_command(), "serve", "--store", tiers, "--socket", f"{folder}/socket"]
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(tenure.TransferError), tenure.BlockStore(spec):
                    break
                time.sleep(0.01)
            yield spec
        finally:
            process.terminate()


@contextlib.contextmanager
def engine(store: str | None = None) -> Iterator[Any]:
    with cpu_engine.Engine(kv_transfer_config=store and cpu_engine.connector(store)) as started:
        started.generate(list(range(100)))
        yield started


def measure(prompts: list[list[int]], folder: Path) -> dict[str, list[Run]]:
    results: dict[str, list[Run]] = {}

    def run(case: str, on: Any, prompt: list[int]) -> None:
        results.setdefault(case, []).append(on.call(first_token, prompt))

    with engine() as plain, server(folder) as spec, engine(spec) as connected:
        for prompt in prompts:
            run("no cache", plain, prompt)
            run("a miss, with the connector", connected, prompt)
            run("a hit in vLLM's own prefix cache", plain, prompt)
            connected.forget()
            connected.generate([1])  # the first request after a reset also checks the weights
            run("a hit in Tenure, in host memory", connected, prompt)
    with server(folder) as spec, engine(spec) as restarted:
        for prompt in prompts:
            run("a hit in Tenure, on disk after a restart", restarted, prompt)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1500)
    parser.add_argument("--prompts", type=int, default=3)
    parser.add_argument("--folder", default="build", help="where the disk tier goes")
    options = parser.parse_args()

    for name, method in vars(TenureConnector).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(TenureConnector, name, timed(method))
    chance = random.Random(0)
    prompts = [chance.choices(range(100, 49000), k=options.tokens) for _ in range(options.prompts)]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        results = measure(prompts, Path(folder))

    title = f"{options.tokens} tokens"
    print(f"{title:42}{'ms':>8}{'in the connector':>18}{'cached':>8}{'same token':>12}")
    for case, runs in results.items():
        total = 1000 * statistics.median(run.seconds for run in runs)
        ours = 1000 * statistics.median(run.in_connector for run in runs)
        cached = min(run.cached for run in runs)
        same = sum(a.tokens == b.tokens for a, b in zip(runs, results["no cache"], strict=True))
        print(f"{case:42}{total:8.0f}{ours:18.2f}{cached:8}{f'{same}/{len(runs)}':>12}")


if __name__ == "__main__":
    main()
