"""`tenure run --limit` and `--offload` where there is a GPU, which is the stand-in."""

import textwrap

import programs
import pytest

START = """
import numpy
before = numpy.ones(MiB, "u1")
import cupy, rmm
resource = rmm.mr.get_per_device_resource(0)
"""


def run(code, *options, start=START, **others):
    return programs.run(start + textwrap.dedent(code), *options, **others)


def test_a_limit_is_for_the_gpu_although_numpy_came_first():
    code = """
        numpy.empty(64 * MiB, "u1")
        assert cuda.stand_in_calls() == 0
        resource.allocate(8 * MiB)
        resource.allocate(9 * MiB)
    """
    said = run(code, "--limit", "16MiB", status=1)
    assert "MemoryError: std::bad_alloc: out_of_memory: Tenure: " in said
    assert "use 'tenure run --offload pinned'" in said
    assert "pool(host) served NumPy" in said


def test_a_limit_is_for_the_host_if_the_program_hides_the_gpus():
    code = """
        import os, numpy
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import cupy
        numpy.empty(64 << 20, "u1")
    """
    assert "NumPy's MemoryError" in run(code, "--limit", "16MiB", status=1, start="")


@pytest.mark.parametrize(
    "allocate",
    [
        "resource.allocate(4 * MiB, rmm.pylibrmm.stream.Stream(stream))",
        "kept(cupy.cuda.alloc(4 * MiB))",
    ],
)
def test_blocks_past_the_limit_overflow_to_pinned_memory(allocate):
    code = f"""
        blocks = []
        def kept(block):
            blocks.append(block)
            return block.ptr
        with cupy.cuda.Stream() as stream:
            pointers = [{allocate} for _ in range(6)]
            for value, pointer in enumerate(pointers):
                gpu.fill(pointer, 4 * MiB, value, stream.ptr)
            assert [gpu.first_byte(pointer, stream.ptr) for pointer in pointers] == [*range(6)]
        assert gpu.physical_bytes() == 8 * MiB
        assert cupy.get_default_memory_pool().free_bytes() >= 0
    """
    said = run(code, "--limit", "8MiB", "--offload", "pinned")
    assert "with a limit of 8.00 MiB, moved 0 B out and 0 B in, overflowed 16.00 MiB" in said
    assert "to disk" not in said


def test_cupys_error_says_that_far_memory_is_full():
    code = """
        try:
            cupy.cuda.alloc(32 * MiB)
        except cupy.cuda.memory.OutOfMemoryError as error:
            assert str(error).startswith("Out of memory")
            assert "'pinned(capacity=SIZE)'" in str(error)
        else:
            assert False
    """
    run(code, "--limit", "8MiB", "--offload", "pinned(capacity=16MiB)")


def test_the_default_limit_follows_what_others_take_of_the_device():
    code = """
        import time
        resource.allocate(MiB)
        assert pool_stat("limit_bytes") == 224 * MiB
        gpu.call("cuMemAlloc_v2", gpu.byref(gpu.c_void_p()), gpu.c_size_t(128 * MiB))
        deadline = time.monotonic() + 60
        while pool_stat("limit_bytes") > 96 * MiB and time.monotonic() < deadline:
            resource.deallocate(resource.allocate(MiB), MiB)
        for _ in range(8):
            resource.allocate(16 * MiB)
        assert 64 * MiB <= gpu.physical_bytes() - 128 * MiB <= 96 * MiB
        assert pool_stat("overflow_bytes") >= 32 * MiB
    """
    run(code, "--offload", "pinned", STAND_IN_MEMORY=str(256 << 20))


def test_the_default_limit_stays_below_the_programs_own():
    code = """
        import time
        cupy.get_default_memory_pool().set_limit(16 * MiB)
        for _ in range(12):
            time.sleep(0.01)
            cupy.cuda.alloc(MiB)
        assert pool_stat("limit_bytes") == 16 * MiB
    """
    run(code, "--offload", "pinned", STAND_IN_MEMORY=str(256 << 20))


def test_a_disk_does_not_serve_a_gpu():
    said = run("resource.allocate(MiB)", "--offload", "disk", status=1)
    assert "the program uses cuda:0; for a GPU, use --offload pinned" in said


def test_the_summary_says_when_no_gpu_was_used():
    assert "no GPU was used, so nothing was limited or moved" in run("", "--offload", "pinned")


def test_pinned_memory_is_refused_by_a_framework_that_sees_no_gpu():
    code = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        import cupy
    """
    said = run(code, "--offload", "pinned", status=1, start="")
    assert "and cupy sees none; for the host, use --offload disk" in said
