"""Triton's kernels do not pass the dispatcher. Their launchers ask each tensor for `data_ptr`.

The callers here have the names that Triton 3.6, and Inductor up to PyTorch 2.13, give theirs.
"""

import gpu_driver as gpu
import pytest
import torch
from cuda_offloading import LIMIT, SIZE, address_of, install, is_near, push_out
from cuda_tensors import empty, full, item

DRIVER = "triton.backends.nvidia.driver"
INDUCTOR = "torch._inductor.runtime"


def function(full_name, body, **names):
    """Generated code has no module."""
    module, _, name = full_name.rpartition(".")
    scope = {"__name__": module, **names} if module else names
    exec(f"def {name}(*tensors): return {body}", scope)
    return scope[name]


def copy_kernel(target, source):
    held = [full(SIZE, 9) for _ in range(LIMIT // SIZE)]  # as another thread might
    gpu.copy(target, source, SIZE)
    return held


@pytest.mark.parametrize(
    ("launcher", "asker"),
    [
        (f"{DRIVER}.__call__", None),
        (f"{DRIVER}.__call__", "triton.runtime.jit.data_ptr"),
        (f"{DRIVER}.inner", f"{DRIVER}.make_tensordesc_arg"),
        ("triton.runtime.jit.run", "dynamic_func"),
        (f"{INDUCTOR}.static_cuda_launcher.run", None),
        (f"{INDUCTOR}.static_triton_launcher.run", None),
        (f"{INDUCTOR}.triton_heuristics.run", "launcher"),
    ],
)
def test_operands_are_near_for_a_launch_and_may_move_after_it(launcher, asker):
    install()
    source, target = full(SIZE, 7), empty(SIZE)
    push_out(source, target)
    ask = function(asker, "tensors[0].data_ptr()") if asker else torch.Tensor.data_ptr
    function(launcher, "launch(*map(ask, tensors))", launch=copy_kernel, ask=ask)(target, source)
    assert (is_near(source), is_near(target)) == (True, True)
    push_out(source, target)
    assert item(target) == 7


def test_an_address_that_triton_hands_to_the_program_stays_valid():
    install()
    tensor = full(SIZE, 7)
    address = function("triton.runtime.jit.data_ptr", "tensors[0].data_ptr()")(tensor)
    _others = [full(SIZE, 9) for _ in range(2 * LIMIT // SIZE)]
    assert address_of(tensor) == address
