"""The installed package, used from outside the build tree."""

import re
import subprocess

import pytest


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build, "--prefix", folder)
    return folder


def test_the_command_runs(prefix, example):
    assert "less than torch" in run(prefix / "bin/tenure", "replay", example)


def test_the_examples_build_against_it_and_pass(prefix, root, tmp_path):
    run("cmake", "-GNinja", "-S", root / "examples", "-B", tmp_path, f"-Dtenure_ROOT={prefix}")
    run("cmake", "--build", tmp_path)
    assert "100% tests passed" in run("ctest", "--test-dir", tmp_path, "--no-tests=error")


def test_the_library_needs_only_the_language_runtimes(prefix):
    dynamic = run("readelf", "--dynamic", next(prefix.rglob("libtenure.so")))
    needed = set(re.findall(r"NEEDED.*\[(.+?)\.so", dynamic))
    assert {name for name in needed if name.startswith("lib")} <= {
        "libc",
        "libm",
        "libgcc_s",
        "libstdc++",
    }
    assert "libc" in needed
