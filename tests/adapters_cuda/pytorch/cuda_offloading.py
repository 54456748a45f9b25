"""What the tests of offloading share. Each tensor has one value in all of its bytes."""

import contextlib
from ctypes import c_uint64

import torch
from cuda_tensors import copy_end, empty, full, item
from gpu_driver import MiB, cuda, pool_stat
from tenure.adapters import torch_cuda

SIZE = 2 * MiB
LAYERS = 8
MAX_STEPS = 10
LIMIT = 16 * MiB  # of about 52 MiB


def _call(function):
    function()


class Training:
    """A loop that uses its tensors in the order of training."""

    def __init__(self):
        self.weights = [full(SIZE, layer) for layer in range(LAYERS)]
        self.states = [full(SIZE, 100) for _ in range(LAYERS)]
        self.steps = 0
        self._probes = [empty(16) for _ in range(4 * LAYERS * MAX_STEPS)]  # no check has to wait
        self._expected = []
        self._last_check = None

    def step(self, run_backward=_call):
        activations = []
        for layer, weight in enumerate(self.weights):
            self._expect(weight, layer + self.steps)
            activations.append(weight.clone().fill_(50 + layer + self.steps))

        def backward():
            for layer in reversed(range(LAYERS)):
                self._expect(activations.pop().clone(), 50 + layer + self.steps)
                self._expect(self.weights[layer], layer + self.steps)

        run_backward(backward)
        self.steps += 1
        for layer, (weight, state) in enumerate(zip(self.weights, self.states, strict=True)):
            self._expect(state, 99 + self.steps)
            state.fill_(100 + self.steps)
            weight.copy_(full(SIZE, layer + self.steps))

    def step_partly(self, checks):
        self._last_check = len(self._expected) + checks
        with contextlib.suppress(InterruptedError):
            self.step()

    def _expect(self, tensor, value):
        if len(self._expected) == self._last_check:
            raise InterruptedError
        copy_end(self._probes[len(self._expected)], tensor)
        self._expected.append(value)

    def check(self):
        assert [item(probe) for probe in self._probes[: len(self._expected)]] == self._expected


def install(far="pinned", limit=LIMIT):
    torch_cuda.install(f"offload(pool(limit={limit}), {far})")


def address_of(tensor, mutable=False):
    """As native code gets it, past Python's wrappers. Only a mutable access can be noticed."""
    return torch._C.TensorBase.data_ptr(tensor) if mutable else torch._C._data_address(tensor)


def is_near(tensor):
    return cuda.stand_in_handle_types(c_uint64(address_of(tensor))) != -1


def push_out(*tensors):
    """Asks for all of the GPU's memory at once, so that whatever can leave does."""
    held = [empty(SIZE) for _ in range(LIMIT // SIZE)]
    for each in held:
        each.data_ptr()
    assert not any(map(is_near, tensors))
    return held


def assert_all_is_freed(device=0):
    figures = torch.cuda.memory_stats(device)
    assert figures["requested_bytes.all.current"] == figures["allocation.all.current"] == 0
    assert torch.cuda.memory_allocated(device) == 0
    assert pool_stat("far_bytes", device) == pool_stat("live_bytes", device) == 0


def train(steps=3, **options):
    training, device = Training(), torch.cuda.current_device()
    for _ in range(steps):
        training.step(**options)
    training.check()
    assert pool_stat("moved_in_bytes", device) > steps * LIMIT
    assert pool_stat("overflow_bytes", device) == 0
    assert cuda.stand_in_peak_physical_bytes(device) <= LIMIT
