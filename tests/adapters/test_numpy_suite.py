"""NumPy's own tests of its arrays, with every array in Tenure's memory."""

import re


def test_the_multiarray_tests_pass(run):
    # With any key, the adapter takes the tiny arrays too.
    options = ["--allocator", "pool(limit=1TiB)"]
    # Many of them draw from the global generator without seeding it.
    seeded = "import numpy, pytest, sys; numpy.random.seed(0); sys.exit(pytest.main())"
    pytest = ["-c", seeded, "-q", "-p", "no:cacheprovider", "-m", "not slow", "--pyargs"]
    result = run.command(*options, "--", run.python, *pytest, "numpy._core.tests.test_multiarray")
    assert int(re.findall(r"(\d+) passed", result.stdout)[-1]) > 10_000
    assert max(run.allocations(result)) > 1_000_000
