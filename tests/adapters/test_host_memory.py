"""Unedited programs need no more memory under `tenure run` than without it.

Each program ends by printing a number of MiB.
"""

import textwrap

import pytest

HEAD = """
import resource, time
def status(name="VmRSS"):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024
def falls_to(most, meanwhile=lambda: None):
    for _ in range(3000):
        if status() > most:
            meanwhile()
            time.sleep(0.02)
    return status()
def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
"""

NUMPY = {
    "a spike goes back beside lighter work": """
        start = status()
        spike, kept = [np.ones(2**21) for _ in range(8)], np.ones(10**5)
        del spike
        print(falls_to(start + 16, lambda: np.ones(10**5) * 2) - start)
    """,
    "holes between small arrays go back": """
        start = status()
        arrays = [np.ones(40_000) for _ in range(400)][::5]
        print(falls_to(start + 32) - start)
    """,
    "small sparse arrays": """
        arrays = [np.zeros(3 * 2**19, np.uint8) for _ in range(200)]
        for array in arrays:
            array[10**6] = 1
        print(status())
    """,
    "sparse arrays where dense ones were": """
        arrays = [np.ones(2**21) for _ in range(8)]
        del arrays
        arrays = [np.empty(2**18) for _ in range(64)]
        for array in arrays:
            array[0] = 1
        print(status())
    """,
    "huge pages that the program turns off": """
        np._core.multiarray._set_madvise_hugepage(False)
        array = np.empty(2**28, np.uint8)
        array[:: 2**21] = 1
        print(status())
    """,
    "an array that grows": """
        array = np.arange(2**24)
        array.resize(2**24 + 1000, refcheck=False)
        assert array[: 2**24].sum() == 2**23 * (2**24 - 1)
        print(status("VmHWM"))
    """,
    "an array that shrinks": """
        array = np.ones(2**25)
        array.resize(2**24 + 1000, refcheck=False)
        print(status())
    """,
    "sizes that grow": """
        array = np.empty(0)
        for _ in range(20):
            array = np.concatenate([array, np.ones(2**20)])
        print(status("VmHWM"))
    """,
    "larger arrays after many tiny ones": """
        arrays = [np.ones(900, np.uint8) for _ in range(100_000)]
        pin = bytearray(50_000)
        del arrays
        arrays = [np.ones(16_384, np.uint8) for _ in range(6000)]
        print(status())
    """,
    "arrays that would mostly be padding": """
        arrays = [np.ones(1030, np.uint8) for _ in range(200_000)]
        print(status())
    """,
}

TORCH = {
    "tiny tensors": """
        tensors = [torch.ones(2) for _ in range(400_000)]
        print(status())
    """,
    "a cache that is made after warm steps, and barely written": """
        for _ in range(4):
            torch.ones(2**25).relu()
        cache = [torch.empty(2**25) for _ in range(2)]
        cache[0][:100] = 1
        print(status())
    """,
    "a large sparse tensor": """
        tensor = torch.empty(2**29, dtype=torch.uint8)
        tensor[:: 2**20] = 1
        print(status())
    """,
}


def compare(run, framework, program, **variables):
    code = HEAD + framework + textwrap.dedent(program)
    plain = run.plain(run.python, run.script(code), **variables)
    ours = run(code, **variables)
    assert len(run.said(ours)) == 1
    assert float(ours.stdout) <= float(plain.stdout) * 1.02 + 24


@pytest.mark.parametrize("name", NUMPY)
def test_numpy(run, name):
    compare(run, "import numpy as np", NUMPY[name])


@pytest.mark.parametrize("name", TORCH)
def test_torch(torch_run, name):
    compare(torch_run, "import torch", TORCH[name])


def test_numpy_s_variable_turns_huge_pages_off(run):
    program = """
        array = np.zeros(2**28, np.uint8)
        array[:: 2**21] = 1
        print(status())
    """
    compare(run, "import numpy as np", program, NUMPY_MADVISE_HUGEPAGE=0)


def test_torch_steps_stop_taking_page_faults(torch_run):
    program = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(3)])
        counts = []
        for _ in range(8):
            before = faults()
            model(torch.ones(150_000, 64)).sum().backward()
            counts.append(faults() - before)
        print(counts[0], min(counts[2:]))
    """
    first, warm = map(int, torch_run(HEAD + textwrap.dedent(program)).stdout.split())
    assert warm < first / 100


def test_sparse_arrays_may_add_up_to_more_than_any_capacity(run):
    code = """
        import numpy as np, tenure.adapters
        np.ones(1000)
        size = tenure.adapters.statistics()["host"]["limit_bytes"] // 16
        arrays = [np.zeros(size, np.uint8) for _ in range(20)]
        print(sum(int(array[-1]) for array in arrays))
    """
    assert run(code).stdout == "0\n"
