"""Building and caching a shim, with a source that needs no framework."""

import pytest

LOAD = """
    import pathlib, sys
    from tenure.adapters import AdapterError, _shim
    _shim.SHIMS = pathlib.Path.cwd()
    try:
        print(_shim.load_shim("tiny", abi=sys.argv[1:]).answer())
    except AdapterError as error:
        print(error)
"""

SOURCE = """
    #include <tenure/tenure.h>
    extern "C" __attribute__((visibility("default"))) int answer() {
      return 41 + tenure_last_status();
    }
"""


@pytest.fixture
def load(run, build):
    run.script(SOURCE, "tiny.cpp")
    compiler = run.script('#!/bin/sh\necho >>builds; exec c++ "$@"\n', "counting-c++")
    compiler.chmod(0o755)
    run.environment.update(PYTHONPATH=str(build / "python"), CXX=str(compiler))
    program = run.script(LOAD)
    return lambda *abi, **options: run.plain(run.python, program, *abi, **options)


def builds(run):
    return len((run.folder / "builds").read_text())


def test_processes_that_start_at_once_build_it_once(run, load):
    together = 'for _ in 1 2 3 4; do "$0" program.py & done; wait'
    result = run.plain("sh", "-c", together, run.python)
    assert (result.stdout, result.stderr, builds(run)) == ("41\n" * 4, "", 1)
    assert (load(CXX="no-such-compiler").stdout, builds(run)) == ("41\n", 1)


def test_it_is_built_again_when_anything_that_went_into_it_changes(run, load):
    load()
    assert (load("2.11").stdout, builds(run)) == ("41\n", 2)
    assert (load(CXX=run.environment["CXX"] + " -g").stdout, builds(run)) == ("41\n", 3)
    run.script(SOURCE.replace("41", "42"), "tiny.cpp")
    assert (load().stdout, builds(run)) == ("42\n", 4)
    for path in run.folder.glob("cache/*.so"):
        path.write_text("damaged")
    assert (load().stdout, builds(run)) == ("42\n", 5)


def test_a_cache_that_cannot_be_written_gives_one_warning(run, load):
    result = load(TENURE_CACHE_DIR=run.folder / "tiny.cpp/cache")
    assert result.stdout == "41\n"
    (warning,) = run.said(result)
    assert "set TENURE_CACHE_DIR" in warning


def test_a_missing_or_failing_compiler_is_named(run, load):
    assert "found no C++ compiler (no-such-compiler)" in load(CXX="no-such-compiler").stdout
    run.script("#error out of tune", "tiny.cpp")
    assert "out of tune" in load().stdout
    assert [path.suffix for path in run.folder.glob("cache/*")] == [".lock"]
