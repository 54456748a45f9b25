"""The parts of `./dev gpu`, and what each needs built."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import compare
import offload_compare
import pytorch_tests
from driver import stand_in
from runner import Runner

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
OFFLINE = ROOT / "build/offline"  # what `./dev gpu --pack` gathered
PACK = "./dev gpu --pack gathers its dependencies, on a machine with a network"

WITH_OFFLOADING = ["tenure", "offloading", "expandable", "default"]
CHECKED = ("tenure", "offloading", "default")
CHECKS_LIMIT = 384 << 20


class Skip(Exception):
    pass


class Parts:
    """Each part is a method. Before it starts, the targets in `TARGETS` are built."""

    def __init__(self, runner: Runner, build: Path, out: Path, python: str | None, cpu: bool):
        self.runner, self.build, self.out, self.python = runner, build, out, python
        self.cpu = ["--cpu"] if cpu else []
        self.tenure = build / "bin/tenure"

    def offload(self) -> None:
        """trains at 100%, 75% and 50% of the live peak, beside save_on_cpu and checkpointing"""
        self._need_kernels()
        script, plain = [*self._script("offload_workload.py"), *self.cpu], {}
        self.runner.say(offload_compare.heading())
        for index, subject in enumerate(offload_compare.SUBJECTS):
            command = self._within(subject.limit(plain), [*script, *subject.arguments])
            share = 2 / (len(offload_compare.SUBJECTS) - index + 1)
            if figures := self._figures(subject.name, command, share):
                plain = plain or figures
                self.runner.say(offload_compare.row(subject, figures, plain))
                for fault in offload_compare.faults(subject, figures, plain):
                    self.runner.fail(f"{subject.name}: {fault}")
            elif not plain:
                return

    def gpt2(self) -> None:
        """trains GPT-2 under Tenure, expandable segments and PyTorch's default"""
        self._compare(["gpt2"])

    def kv_cache(self) -> None:
        """checks and times a block store's saves and loads, in the process and through a server"""
        self._check("kv_cache", ["default"], share=0.5)
        self.runner.run("timings", self._script("kv_timings.py"))

    def speed(self) -> None:
        """times an allocation and its free through PyTorch's C++ interface, beside its own"""
        self.runner.run("the benchmark", self._script(ROOT / "bench/torch_cuda.py"))

    def graphs(self) -> None:
        """checks CUDA graphs that share a pool, and a graph tree that branches"""
        self._check("graphs")

    def trees(self) -> None:
        """trains under torch.compile's reduce-overhead, which makes graph trees"""
        self._compare(["reduce_overhead"], WITH_OFFLOADING, first_share=0.6)

    def cudnn(self) -> None:
        """trains ResNet-18 with cudnn.benchmark"""
        self._compare(["cudnn_benchmark"], WITH_OFFLOADING)

    def mem_pools(self) -> None:
        """checks MemPool: plain, sleeping and waking as in vLLM, and registered with NCCL"""
        self._check("mem_pools")

    def sharing(self) -> None:
        """checks tensors that go through torch.multiprocessing"""
        self._check("sharing")

    def history(self) -> None:
        """checks statistics, memory history, snapshots and out-of-memory observers"""
        self._check("history")

    def devices(self) -> None:
        """checks copies between GPUs, peers or not"""
        self._check("devices")

    def pytorch(self) -> None:
        """runs PyTorch's own tests of its allocator and of graphs"""
        self._run_pytorchs(pytorch_tests.WITHOUT_KERNELS if stand_in() else pytorch_tests.ALLOCATOR)

    def pytorch_sharing(self) -> None:
        """runs PyTorch's own tests of several GPUs and processes"""
        self._need_kernels()
        self._run_pytorchs(pytorch_tests.SHARING)

    def pytorch_trees(self) -> None:
        """runs PyTorch's own tests of graph trees"""
        self._need_kernels()
        self._run_pytorchs(pytorch_tests.GRAPH_TREES)

    def autotune(self) -> None:
        """trains under max-autotune"""
        self._compare(["max_autotune"], WITH_OFFLOADING, first_share=0.7)

    def driver(self) -> None:
        """times create, map, grant and unmap by handle size, idle and behind a long kernel"""
        self.runner.run("handles", [sys.executable, "-B", HERE / "handles.py"])

    def full(self) -> None:
        """trains with varying batches on a card that is nearly full"""
        self._compare(["full"])

    def streams(self) -> None:
        """hands tensors between four streams, and trains under FSDP2"""
        self._check("streams", share=0.4)
        self._compare(["streams", "fsdp2"])

    def snapshots(self) -> None:
        """records snapshots of FSDP2, CUDA graphs and an out-of-memory error, and replays them"""
        self._need_kernels()
        runs = [(job, name) for job in ("fsdp2", "graphs", "oom") for name in ("default", "tenure")]
        for index, (job, name) in enumerate(runs):
            path = self.out / f"{job}-{name}.pickle.gz"
            command = [*self._script("snapshots.py"), job, path, *self.cpu]
            command = self._within(0, command) if name == "tenure" else command
            saved = self.runner.run(path.name, command, 2 / (len(runs) - index + 1)) is not None
            if saved and self.tenure.exists() and not self.cpu:
                self.runner.run(f"replay {path.name}", [self.tenure, "replay", path], 0.2)

    def adapters(self) -> None:
        """checks the package, CuPy, RMM and Numba beside PyTorch"""
        self._check("libraries", ["tenure"])

    def kernels(self) -> None:
        """checks the pool's memory with kernels, and times it beside cudaMalloc"""
        program = self._program("tenure_gpu", "it needs nvcc")
        self.runner.run("checks", [program, "checks"], 0.5)
        self.runner.run("timings", [program, "timings"])

    def models(self) -> None:
        """trains ResNet-18 and decodes tokens, under cudaMallocAsync too"""
        self._compare(["resnet18", "decode"], [*compare.USUAL, "cudaMallocAsync"])

    def library(self) -> None:
        """runs tenure doctor, a replay and the library's tests on the real driver"""
        tests = self._program("tenure_tests", PACK)
        self.runner.run("doctor", [self.tenure, "doctor"], 0.2)
        replay = [self.tenure, "replay", ROOT / "examples/gpt2-train.trace.gz", "--passes=3"]
        self.runner.run("replay", [*replay, "--allocator=pool", "--allocator=pool(cuda:0)"], 0.2)
        skips = ": Skipped$|^it needs|^$"
        self.runner.run("tests", [tests, "--gtest_brief=1"], 1, {"TENURE_REAL_CUDA": "1"}, skips)

    def _script(self, name: str | Path) -> list[object]:
        if not self.python:
            raise Skip("no Python here has a PyTorch that can use a GPU; set TENURE_TORCH_PYTHON")
        return [self.python, HERE / name]

    def _need_kernels(self) -> None:
        if stand_in() and not self.cpu:
            raise Skip("the stand-in runs no kernels")

    def _program(self, name: str, advice: str) -> Path:
        if not (self.build / "bin" / name).exists():
            raise Skip(f"{name} was not built; {advice}")
        return self.build / "bin" / name

    def _within(self, limit: int, command: list[object], capacity: str = "") -> list[object]:
        """The command under Tenure, offloading if there is a limit."""
        far = f"disk(dir={self.build})" if self.cpu else "pinned"
        far += f"(capacity={capacity})" if capacity else ""
        if self.tenure.exists():
            options = [f"--limit={limit}", f"--offload={far}"] if limit else []
            return [self.tenure, "run", "--quiet", *options, "--", *command]
        return [*command, "--install", f"offload(pool(limit={limit}), {far})" if limit else "pool"]

    def _check(self, module: str, names: Sequence[str] = CHECKED, share: float = 1) -> None:
        """A check that fails under PyTorch's default allocator too is wrong in itself."""
        if self.cpu:
            raise Skip("its checks need CUDA")
        for index, name in enumerate(names):
            command = [*self._script("checks"), "native" if name == "default" else "tenure", module]
            if name != "default":
                command = self._within(CHECKS_LIMIT * (name == "offloading"), command, "2GiB")
            self.runner.say(f"{module} under {name}")
            self.runner.run(f"{module} under {name}", command, share * 2 / (len(names) - index + 1))

    def _run_pytorchs(self, suites: list[pytorch_tests.Suite]) -> None:
        folder = Path(os.environ.get("TENURE_PYTORCH_TESTS") or OFFLINE / "pytorch/test")
        if not (folder / "test_cuda.py").exists():
            raise Skip(f"PyTorch's tests are not in {folder}; set TENURE_PYTORCH_TESTS, or {PACK}")
        worker = self._script("pytorch_worker.py")
        self._program("tenure", PACK)
        pytorch_tests.compare(self.runner, folder, suites, self._within(0, worker), worker)

    def _compare(
        self, workloads: list[str], names: list[str] = compare.USUAL, first_share: float = 0
    ) -> None:
        """The first run may need more of the time, to fill the compiler's caches."""
        self._need_kernels()
        left = len(workloads) * len(names)
        for workload in workloads:
            results: dict[str, compare.Figures] = {}
            self.runner.say(compare.heading(workload))
            for name in names:
                share = first_share or 2 / (left + 1)  # a hang leaves time for the rest
                first_share, left = 0, left - 1
                if figures := self._measure(workload, name, results.get("tenure", {}), share):
                    results[name] = figures
                    self.runner.say(compare.row(name, figures))
            for fault in compare.faults(results):
                self.runner.fail(f"{workload}: {fault}")

    def _measure(
        self, workload: str, name: str, unlimited: compare.Figures, share: float
    ) -> compare.Figures:
        command = [*self._script("workloads.py"), workload, *self.cpu]
        if name == "tenure":
            command = self._within(0, command)
        elif name == "offloading":
            if not unlimited.get("reserved"):
                return {}
            command = self._within(int(compare.OFFLOADING_SHARE * unlimited["reserved"]), command)
        settings = compare.SETTINGS[name]
        variables = {"PYTORCH_CUDA_ALLOC_CONF": settings} if settings else {}
        return self._figures(f"{workload} under {name}", command, share, **variables)

    def _figures(
        self, label: str, command: list[object], share: float, **variables: str
    ) -> compare.Figures:
        lines = self.runner.run(label, command, share, variables, hide='^{"first"')
        found = [line for line in lines or [] if line.startswith('{"first"')]
        if lines is not None and not found:
            self.runner.fail(f"{label}: it printed no figures")
        return json.loads(found[-1]) if found else {}


COMMAND = ["tenure", "tenure_cli"]
TARGETS = {
    "offload": COMMAND,
    "gpt2": COMMAND,
    "kv_cache": [*COMMAND, "tenure_python"],
    "speed": COMMAND,
    "graphs": COMMAND,
    "trees": COMMAND,
    "cudnn": COMMAND,
    "mem_pools": COMMAND,
    "sharing": COMMAND,
    "history": COMMAND,
    "devices": COMMAND,
    "pytorch": COMMAND,
    "pytorch_sharing": COMMAND,
    "pytorch_trees": COMMAND,
    "autotune": COMMAND,
    "driver": [],
    "full": COMMAND,
    "streams": COMMAND,
    "snapshots": COMMAND,
    "adapters": [*COMMAND, "tenure_python"],
    "kernels": ["tenure_gpu"],
    "models": COMMAND,
    "library": [*COMMAND, "tenure_tests"],
}
