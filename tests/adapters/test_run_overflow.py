"""NumPy's arrays past the limit of `tenure run --offload disk`, and what the summary says."""

import re

import pytest

OPTIONS = ("--limit", "16MiB", "--offload", "disk(dir=.)")


def test_arrays_past_the_limit_keep_their_values(run):
    code = """
        import numpy, tenure.adapters
        arrays = [numpy.full(1 << 20, number) for number in range(8)]
        assert [(array.min(), array.max()) for array in arrays] == [(n, n) for n in range(8)]
        stats = tenure.adapters.statistics()["host"]
        assert stats["peak_reserved_bytes"] <= 16 << 20 and stats["far_bytes"] >= 48 << 20, stats
    """
    served, moved = run.said(run(code, *OPTIONS))[-2:]
    assert served.startswith("offload(pool(host, limit=16MiB), disk(")
    assert re.fullmatch(
        r"with a limit of 16.00 MiB, moved 0 B out and 0 B in, overflowed [\d.]+ MiB, "
        r"waited .*s, wrote [\d.]+ (Mi)?B to disk",
        moved,
    )


def test_the_bytes_written_in_place_are_those_that_reach_the_disk(run):
    code = """
        import numpy, tenure.adapters, time
        def written():
            return tenure.adapters.statistics()["host"]["disk_written_bytes"]
        array = numpy.empty(128 << 20, "uint8")
        for fills in range(1, 30):  # a busy kernel may write the pages back first, uncounted
            array.fill(fills)
            for _ in range(300):  # the write-back runs in the background
                if written() >= 32 << 20:
                    print(written(), fills)
                    raise SystemExit
                time.sleep(0.01)
    """
    written, fills = map(int, run(code, *OPTIONS).stdout.split())
    assert 32 << 20 <= written <= fills * (256 << 20)


def test_a_job_that_fits_moves_nothing(run):
    result = run("import numpy; numpy.ones(1 << 20)", *OPTIONS)
    assert run.said(result)[-1] == "with a limit of 16.00 MiB, nothing had to move"


def test_random_arrays_match_a_model_while_they_overflow(run):
    code = """
        import random, numpy, tenure.adapters
        random.seed(1)
        live = []  # each array with its value, and the length that has it; the rest is zero
        for step in range(300):
            size = random.choice([1 << 10, 5000, 1 << 17, 1 << 20, 3 << 20]) + random.randrange(9)
            value = 1 + step % 255
            if len(live) > 10:
                array, old, length = live.pop(random.randrange(len(live)))
                if step % 2:
                    array.resize(size, refcheck=False)
                assert (array[:length] == old).all() and not array[length:].any(), step
            array = numpy.zeros(size, "u1")
            assert not array.any(), step
            array[:] = value
            live.append((array, value, size))
        assert tenure.adapters.statistics()["host"]["overflow_bytes"] > 32 << 20
    """
    run(code, "--limit", "4MiB", "--offload", "disk(dir=.)")


def test_a_forked_child_and_its_parent_keep_their_own_values(run):
    code = """
        import os, numpy
        far = numpy.full(20 << 20, 1, "u1")
        wait, go = os.pipe()
        if os.fork() == 0:
            os.read(wait, 1)
            same = (far == 1).all()
            far[:] = 3
            os._exit(0 if same and numpy.full(20 << 20, 4, "u1").min() == 4 else 1)
        far[:] = 2
        os.write(go, b".")
        assert os.wait()[1] == 0 and far.min() == far.max() == 2
    """
    run(code, *OPTIONS)


def test_far_memory_that_is_full_says_how_to_raise_it(run):
    code = "import numpy; kept = [numpy.ones(1 << 20) for _ in range(20)]"
    result = run(code, "--limit", "16MiB", "--offload", "disk(dir=., capacity=64MiB)", status=1)
    assert "MemoryError" in result.stderr
    assert "--offload 'disk(dir=DIR, capacity=SIZE)'" in run.said(result)[-1]


def test_the_files_have_no_name_so_nothing_is_left_after_a_kill(run):
    (far := run.folder / "far").mkdir()
    code = """
        import glob, os, numpy
        kept = numpy.ones(4 << 20)
        links = [link for link in glob.glob("/proc/self/fd/*") if os.path.isfile(link)]
        files = [os.stat(link) for link in links if "/far/" in os.readlink(link)]
        assert files and all((file.st_nlink, file.st_mode & 0o77) == (0, 0) for file in files)
        os.kill(os.getpid(), 9)
    """
    run(code, "--limit", "16MiB", "--offload", "disk(dir=far)", status=-9)
    assert list(far.iterdir()) == []


def test_a_recording_has_the_arrays_that_overflowed(run, tenure):
    run("import numpy; numpy.ones(4 << 20)", *OPTIONS, "--record", "out.trace")
    assert tenure.replay(run.folder / "out.trace")["trace"]["peak_live_bytes"] >= 32 << 20


@pytest.mark.parametrize("near", ["pool(limit=8MiB)", "arena(host, size=8MiB)"])
def test_install_takes_an_offloader(run, build, near):
    code = f"""
        import numpy, tenure.adapters
        tenure.adapters.numpy.install("offload({near}, disk(dir=.))")
        assert numpy.ones(2 << 20).sum() == 2 << 20
        assert tenure.adapters.statistics()["host"]["overflow_bytes"] >= 16 << 20
    """
    run.plain(run.python, run.script(code), PYTHONPATH=build / "python")
