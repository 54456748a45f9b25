"""The NumPy adapter. Each case of programs/arrays.py asserts for itself."""

import pytest


def cases(run, programs, *options, names):
    result = run.command(*options, "--", run.python, programs / "arrays.py", *names)
    assert result.stdout.split() == names
    return result


EVERYWHERE = ["zeros_are_zero", "resizing_keeps_contents", "threads", "fork", "late_frees"]


def test_the_default_allocator(run, programs):
    own = ["growing_sizes_leave_no_holes_behind", "fork_trims", "zeros_stay_untouched"]
    own += ["tiny_and_growing_arrays_stay_with_numpy", "reading_text_keeps_out_of_numpy_s_cache"]
    result = cases(run, programs, names=own + EVERYWHERE)
    summary, others = run.said(result)
    assert others == "also served 2 other processes"
    assert summary.startswith("pool(host) served NumPy: ")


@pytest.mark.parametrize("spec", ["pool(shm)", "cache", "arena(size=2g)"])
def test_other_allocators(run, programs, spec):
    result = cases(run, programs, "--allocator", spec, names=EVERYWHERE)
    assert run.said(result)[0].startswith(spec.partition("(")[0])


def test_a_limit_counts_every_array_and_gives_memory_error(run, programs):
    cases(run, programs, "--allocator", "pool(limit=64MiB)", names=["limit"])


def test_a_limit_on_addresses_leaves_the_program_its_share(run, programs):
    limited = ["prlimit", f"--as={3 * 2**30}", run.python, programs / "arrays.py"]
    result = run.command("--", *limited, "addresses", *EVERYWHERE)
    assert run.allocations(result)[0] > 300


def test_a_program_can_limit_its_own_addresses(run):
    code = """
        import mmap, resource, numpy
        kept = numpy.ones(10**6)
        resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
        numpy.empty(2 * 2**30, numpy.uint8)
        mmap.mmap(-1, 2 * 2**30).close()
        print(len(bytearray(10**8)), numpy.ones(10**7).size)
    """
    assert run(code).stdout == "100000000 10000000\n"


def test_it_can_be_installed_from_code_after_arrays_were_made(run, build):
    code = """
        import numpy as np, tenure.adapters as adapters
        earlier = [np.arange(size) for size in (0, 5, 5000, 10**6)]
        for spec, reason in [("pool(cuda)", "needs host"), ("pool(sim)", "'sim'"), ("x", "'x'")]:
            try:
                adapters.numpy.install(spec)
            except adapters.AdapterError as error:
                assert reason in str(error), error
        assert adapters.statistics() == {}
        adapters.numpy.install("pool(limit=1g)")
        adapters.numpy.install()
        later = np.empty(12345, np.uint8)
        earlier[2].resize(10**6, refcheck=False)
        assert earlier[2][4999] == 4999
        del earlier
        figures = adapters.statistics()["host"]
        assert (figures["live_bytes"], figures["invalid_frees"]) == (12345, 0), figures
        del later
        assert adapters.trim() > 0
        try:
            adapters.numpy.install("cache")
        except adapters.AdapterError as error:
            print(error)
    """
    result = run.plain(run.python, run.script(code), PYTHONPATH=build / "python")
    assert result.stdout == "cannot use 'cache': host memory comes from pool(host, limit=1g)\n"
    assert result.stderr == ""
