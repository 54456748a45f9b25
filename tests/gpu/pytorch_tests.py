"""Runs PyTorch's own tests under Tenure.

The tests may be those of another release than the installed one, and some fail for that reason. So
a failure counts only if the test passes under PyTorch's own allocator.
"""

import collections
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytorch_worker import read_log
from runner import Runner


@dataclass
class Suite:
    file: str
    wanted: str  # a regular expression for the start of Class.test_name
    shards: int = 1  # how many run at once


ALLOCATOR = [
    Suite(
        "test_cuda.py",
        r"Test(CudaAllocator|CudaMallocAsync|BlockStateAbsorption|MemPool)\."
        r"|TestCuda\.test_.*(graph|(?<!pinned_)(?<!host_)memory|record_stream|allocator)",
    ),
]
SHARING = [
    Suite("test_cuda_multigpu.py", r"TestCudaMultiGPU\.test_.*(mem|copy|external_streams)"),
    Suite("test_multiprocessing.py", r"TestMultiprocessing\.test_.*(cuda|event)"),
]
SHARDS = max(1, min(8, (os.cpu_count() or 1) // 2))
GRAPH_TREES = [Suite("inductor/test_cudagraph_trees.py", r"CudaGraphTreeTests\.", SHARDS)]

# For the stand-in: the quick ones whose outcome depends on no kernel's result.
WITHOUT_KERNELS = [
    Suite(
        "test_cuda.py",
        r"TestCuda\.test_(memory_|get_per_process|graph_(capture_oom|record_stream)"
        r"|caching_allocator|cuda_graph_allocator)"
        r"|Test(CudaAllocator|CudaMallocAsync)\.test_(memory_snapshot(_script)?$|.*oom|.*raw_alloc)"
        r"|TestBlockStateAbsorption\.test_(?!assigning|resnet)"
        r"|TestMemPool\.test_mempool_(id|empty_cache$|.*multithread)",
    ),
    Suite("test_cuda_multigpu.py", r"TestCudaMultiGPU\.test_(mem|external|cuda_.*memory)"),
]

# Why a test is left out, by a regular expression for its name after `test_`.
EXCLUDED = {
    "graph_memory_stats_and_use_result_after_destroy_graph": "it counts segments of 2 and 20 MiB",
    "allocate_in_thread_to_pool": "it counts segments",
    "memory_stats": "it expects small and large blocks in segments of their own",
    "record_stream": "it expects the very address that PyTorch would reuse",
    "allocator_settings": "it tests the rounding that PYTORCH_CUDA_ALLOC_CONF can ask for",
    "(max_split|garbage_collect|mempool)_expandable": "it tests PYTORCH_CUDA_ALLOC_CONF's segments",
    "nvml_get_handler|temperature|power_draw|clock_speed|direct_traceback|no_triton_on_import": (
        "it does not concern the allocator"
    ),
}

Outcomes = dict[str, list[str]]


def run(
    runner: Runner, worker: Sequence[object], folder: Path, suite: Suite, share: float
) -> Outcomes:
    wanted = rf"(?!\w+\.test_({'|'.join(EXCLUDED)})$)({suite.wanted})"
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        log.touch()
        command = [*worker, folder.resolve() / suite.file, wanted, log, suite.shards]
        runner.run(suite.file, command, share, hide="^")
        return read_log(log)


def regressions(ours: Outcomes, theirs: Outcomes) -> list[str]:
    """The failures under Tenure that PyTorch's own allocator is not known to share."""
    return [
        name
        for name, (outcome, _) in ours.items()
        if outcome == "failed" and (name not in theirs or theirs[name][0] != "failed")
    ]


def compare(
    runner: Runner, folder: Path, suites: list[Suite], tenure: list[object], plain: list[object]
) -> None:
    """`tenure` and `plain` are the commands that start the worker."""
    for index, suite in enumerate(suites):
        ours = run(runner, tenure, folder, suite, 0.65 / (len(suites) - index))
        failed = [name for name, (outcome, _) in ours.items() if outcome == "failed"]
        theirs = run(runner, plain, folder, suite, 0.9) if failed else {}
        counts = collections.Counter(outcome for outcome, _ in ours.values())
        runner.say(f"{suite.file}: {', '.join(f'{n} {outcome}' for outcome, n in counts.items())}")
        ours_alone = regressions(ours, theirs)
        for name in failed:
            if name in ours_alone:
                runner.say(ours[name][1])
                runner.fail(name)
            else:
                runner.say(f"{name} fails under PyTorch's own allocator too")
        if not counts["passed"]:
            runner.fail(f"{suite.file}: no test passed. {ours[failed[0]][1] if failed else ''}")
