"""CUDA tensors through `torch.multiprocessing`. PyTorch's own allocator checks the stand-in.

Most partners are forked before CUDA starts, which saves them the import of PyTorch.
"""

import ctypes
import os
import pickle  # noqa: F401  # for the partner
import subprocess
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from multiprocessing.reduction import ForkingPickler

import gpu_driver as gpu
import pytest
import torch
import torch.multiprocessing as mp
from cuda_offloading import SIZE, push_out
from cuda_offloading import install as install_offloader
from cuda_tensors import empty, full
from gpu_driver import MiB, cuda
from tenure.adapters import torch_cuda

PLAIN = "pool(cuda(virtual_memory=off))"
ALLOCATORS = {
    "pytorch": lambda: None,
    "expandable": lambda: torch._C._accelerator_setAllocatorSettings("expandable_segments:True"),
    "tenure": torch_cuda.install,
    "plain": lambda: torch_cuda.install(PLAIN),
}

_kept = []  # what PyTorch may call until the process ends


class Partner:
    """Another process, which evaluates what it is sent. Its variables last between requests."""

    def __init__(self, allocator):
        context = mp.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(allocator, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def _serve(self, allocator, pipe):
        self._pipe.close()
        ALLOCATORS[allocator]()
        variables = dict(globals())
        while True:
            try:
                expression, new_variables = pipe.recv()
                variables.update(new_variables)
                del new_variables
                result = eval(expression, variables)
                assert cuda.stand_in_take_violations() == b""
            except EOFError:
                sys.exit()
            except Exception as error:
                result = RuntimeError(str(error))
            pipe.send(result)
            del result

    def __call__(self, expression, **variables):
        self._pipe.send((expression, variables))
        result = self._pipe.recv()
        if isinstance(result, Exception):
            raise result
        return result


def start(allocator="tenure", partners_allocator=None):
    partner = Partner(partners_allocator or allocator)
    ALLOCATORS[allocator]()
    return partner


def ends(tensor):
    return tensor[0].item(), tensor[-1].item()


def written(tensor, value):
    tensor.fill_(value)
    torch.cuda.synchronize()


def resources():
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    return (
        gpu.physical_bytes(),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
    )


def can_take_descriptors():
    """Expandable segments need `pidfd_getfd`, which Yama and Docker may refuse."""
    call = "ctypes.CDLL(None).syscall(438, os.pidfd_open(os.getppid()), 2, 0)"
    command = [sys.executable, "-c", f"import ctypes, os; exit({call} < 0)"]
    return subprocess.run(command, capture_output=True).returncode == 0


needs_pidfd = pytest.mark.skipif(not can_take_descriptors(), reason="pidfd_getfd is refused here")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("pytorch", "pytorch"),
        pytest.param("expandable", "expandable", marks=needs_pidfd),
        ("tenure", "tenure"),
        ("plain", "pytorch"),
        ("plain", "tenure"),
    ],
)
def test_both_sides_see_each_others_writes(ours, theirs):
    partner = start(ours, theirs)
    for size in (100, 3 * MiB, 45 * MiB):
        sent = full(size, 1)
        assert partner("ends(tensor)", tensor=sent) == (1, 1)
        written(sent[-1:], 2)
        assert partner("ends(tensor)") == (1, 2)
        partner("written(tensor, 3)")
        assert ends(sent) == (3, 3)

        received = partner("(own := full(size, 4))", size=size)
        assert ends(received) == (4, 4)
        written(received[:1], 5)
        assert partner("ends(own)") == (5, 4)


def test_a_tensor_lasts_while_its_receiver_holds_it():
    partner = start()
    partner("None", tensor=full(5 * MiB, 1))
    assert resources()[0] >= 5 * MiB
    written(empty(5 * MiB), 2)
    assert partner("ends(tensor)") == (1, 1)
    partner("None", tensor=None)
    assert resources()[0] == 0


def test_many_steps_of_weights_leak_nothing_on_either_side():
    partner = start()

    def step(value):
        weights = [full(size, value) for size in [1000] * 20 + [MiB, 3 * MiB]]
        assert partner("set(map(ends, weights))", weights=weights) == {(value, value)}
        partner("None", weights=None)

    def totals():
        return *resources(), *partner("(*resources(), mappings())")

    def have_not_grown():
        return all(now <= then for now, then in zip(totals(), before, strict=True))

    step(1)
    before = totals()
    for value in range(2, 12):
        step(value)
    # The sender closes its descriptors just after it has replied.
    assert any(have_not_grown() for _ in range(1000))


def mappings():
    return cuda.stand_in_live(6)  # STAND_IN_MAPPINGS


def test_a_pickled_tensor_opens_later_and_twice():
    partner = start()
    pickled = bytes(ForkingPickler.dumps(full(3 * MiB, 1)))
    written(empty(100 * MiB), 2)
    torch.cuda.empty_cache()
    for _ in range(2):
        assert partner("ends(pickle.loads(pickled))", pickled=pickled) == (1, 1)


def test_a_pickled_tensor_does_not_open_once_its_memory_has_been_released():
    partner = start()
    tensor = full(3 * MiB, 1)
    address, pickled = tensor.data_ptr(), bytes(ForkingPickler.dumps(tensor))
    assert partner("ends(pickle.loads(pickled))", pickled=pickled) == (1, 1)
    del tensor
    assert resources()[0] == 0
    successor = full(3 * MiB, 3)
    assert successor.data_ptr() == address
    with pytest.raises(RuntimeError, match="has since released the memory"):
        partner("pickle.loads(pickled)")


def test_a_received_tensor_is_copied_to_other_devices():
    partner = start()
    assert partner("ends(tensor.to('cuda:1'))", tensor=full(3 * MiB, 1)) == (1, 1)


def test_tensors_of_private_pools_are_shared():
    partner = start()
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        pooled = full(3 * MiB, 1)
    with torch.cuda.graph(graph):
        captured = pooled.clone()
    graph.replay()
    assert partner("list(map(ends, tensors))", tensors=[pooled, captured]) == [(1, 1), (1, 1)]


def pool_with_own_allocator(handle_types):
    """It maps a handle for each segment, as NCCL and vLLM do. None is for plain allocations."""

    @ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)
    def allocate(size, device, _stream):
        address, handle, size, zero = c_uint64(), c_uint64(), c_size_t(size), c_uint64()
        if handle_types is None:
            gpu.call("cuMemAlloc_v2", byref(address), size)
            return address.value
        gpu.call("cuMemCreate", byref(handle), size, (c_int * 8)(1, handle_types, 1, device), zero)
        gpu.call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
        gpu.call("cuMemMap", address, size, zero, handle, zero)
        gpu.call("cuMemSetAccess", address, size, (c_int * 3)(1, device, 3), c_size_t(1))
        gpu.call("cuMemRelease", handle)
        return address.value

    free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(lambda *_: None)
    native = torch._C._cuda_customAllocator(
        *(ctypes.cast(f, c_void_p).value for f in (allocate, free))
    )
    _kept.extend([allocate, free, native, torch.cuda.MemPool(native)])
    return _kept[-1]


def test_tensors_of_a_pools_own_allocator_are_shared_if_they_can_be_exported():
    partner = start()
    tensors = []
    for handle_types in (None, 1, 0):
        with torch.cuda.use_mem_pool(pool_with_own_allocator(handle_types)):
            _neighbour = full(1000, 9)
            tensors.append(full(1000, 1))
    assert partner("list(map(ends, tensors))", tensors=tensors[:2]) == [(1, 1), (1, 1)]
    with pytest.raises(RuntimeError, match="not created as exportable"):
        partner("None", tensor=tensors[2])


@pytest.mark.parametrize("theirs", ["pytorch", pytest.param("expandable", marks=needs_pidfd)])
def test_tensors_come_from_a_sender_without_tenure(theirs):
    partner = start("tenure", theirs)
    received = partner("(own := full(3 * MiB, 4))")
    written(received[:1], 5)
    assert partner("ends(own)") == (5, 4)


def test_a_shared_tensor_is_not_offloaded():
    partner = Partner("tenure")
    install_offloader()
    tensor = full(SIZE, 1)
    push_out()
    assert partner("ends(tensor)", tensor=tensor) == (1, 1)
    push_out()
    partner("written(tensor, 2)")
    assert ends(tensor) == (2, 2)


def test_unified_memory_is_refused_by_the_sender():
    torch_cuda.install("pool(unified)")
    with pytest.raises(RuntimeError, match="cannot export unified memory"):
        ForkingPickler.dumps(full(100, 1))


def test_a_receiver_without_tenure_refuses_the_handle():
    partner = start("tenure", "pytorch")
    with pytest.raises(RuntimeError, match="received sharable handle from a future version"):
        partner("None", tensor=full(100, 1))


SPAWNING_PROGRAM = """
import torch, torch.multiprocessing as mp

def work(argument, requests, replies):
    argument.fill_(requests.get()[0].item())
    replies.put(torch.full((3 << 20,), 3, dtype=torch.uint8, device="cuda"))
    requests.get()

if __name__ == "__main__":
    {install}
    context = mp.get_context("spawn")
    requests, replies = context.Queue(), context.Queue()
    argument = torch.zeros(100, dtype=torch.uint8, device="cuda")
    child = context.Process(target=work, args=(argument, requests, replies))
    child.start()
    requests.put(torch.full((5 << 20,), 2, dtype=torch.uint8, device="cuda"))
    print(replies.get(timeout=200)[-1].item(), argument[-1].item())
    requests.put(None)
    child.join()
    print(child.exitcode, torch.cuda.get_allocator_backend())
"""


@pytest.mark.parametrize("under_run", [False, True])
def test_a_spawned_child_has_tenure_too(under_run, tmp_path):
    install = "" if under_run else "from tenure.adapters import torch_cuda; torch_cuda.install()"
    (tmp_path / "program.py").write_text(SPAWNING_PROGRAM.format(install=install))
    run = [gpu.BUILD / "bin/tenure", "run", "--limit", "64MiB", "--offload", "pinned"]
    result = subprocess.run(
        [*(run if under_run else []), sys.executable, "-B", tmp_path / "program.py"],
        env={**os.environ, "PYTHONPATH": str(gpu.BUILD / "python")},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout.split()) == (0, ["3", "2", "0", "tenure"]), (
        result.stderr
    )
