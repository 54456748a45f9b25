"""The installed package, used from outside the build tree."""

import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CONSUMERS = Path(__file__).parent / "consumers"


def run(*command, stdin=""):
    result = subprocess.run(
        list(map(str, command)), cwd="/", input=stdin, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved")


@pytest.fixture
def consumer(tmp_path):
    def build_project(languages, *options):
        run("cmake", "-GNinja", CONSUMERS, "-B", tmp_path, f"-DLANGUAGES={languages}", *options)
        run("cmake", "--build", tmp_path)
        return tmp_path

    return build_project


@pytest.fixture(scope="module")
def serves(tenure, example):
    """Checks that a program serves the example trace in the memory that `tenure replay` says."""
    replayed = tenure.replay(example, "--allocator", "pool")
    peaks = [replayed["trace"]["peak_live_bytes"], replayed["results"][0]["peak_reserved_bytes"]]

    def check(program):
        output = run(program, stdin=gzip.decompress(example.read_bytes()).decode())
        assert list(map(int, output.split())) == peaks

    return check


def test_the_command_runs(prefix, example):
    assert "less than torch" in run(prefix / "bin/tenure", "replay", example)


def test_it_has_the_ucx_module_and_works_without_it(build, prefix, tmp_path):
    def ucx_in(folder):
        backends = json.loads(run(folder / "bin/tenure", "doctor", "--json"))["backends"]
        return next(row for row in backends if row["name"] == "ucx")

    assert ucx_in(prefix)["usable"] == (build / "lib/libtenure_ucx.so").exists()
    bare = shutil.copytree(prefix, tmp_path / "bare", ignore=shutil.ignore_patterns("*_ucx.so"))
    assert "install libucx-dev" in ucx_in(bare)["detail"]


def test_the_examples_build_against_it_and_pass(prefix, root, tmp_path):
    run("cmake", "-GNinja", "-S", root / "examples", "-B", tmp_path, f"-Dtenure_ROOT={prefix}")
    run("cmake", "--build", tmp_path)
    assert "100% tests passed" in run("ctest", "--test-dir", tmp_path, "--no-tests=error")


def test_a_project_in_c_alone_finds_it(prefix, consumer, serves):
    serves(consumer("C", f"-Dtenure_ROOT={prefix}") / "serve_c")


def test_a_project_in_cpp_alone_finds_it(prefix, consumer, serves):
    serves(consumer("CXX", f"-Dtenure_ROOT={prefix}") / "serve_cpp")


@pytest.mark.parametrize(
    ("compiler", "source"), [(["cc", "-std=c99"], "serve.c"), (["c++", "-std=c++20"], "serve.cpp")]
)
def test_pkg_config_finds_it(prefix, serves, tmp_path, compiler, source):
    ask = ["pkg-config", f"--with-path={next(prefix.rglob('pkgconfig'))}", "tenure"]
    assert run(prefix / "bin/tenure", "--version") == "tenure " + run(*ask, "--modversion")
    flags = run(*ask, "--cflags", "--libs").split()
    rpath = "-Wl,-rpath," + run(*ask, "--variable=libdir").strip()
    run(*compiler, CONSUMERS / source, *flags, rpath, "-o", tmp_path / "serve")
    serves(tmp_path / "serve")


def test_it_is_a_subproject_that_leaves_the_parent_alone(root, consumer, serves):
    no_ucx = "-DTENURE_UCX_INCLUDE_DIR=OFF"
    built = consumer("C;CXX", f"-DTENURE_SOURCE={root}", "-DCMAKE_UNITY_BUILD=ON", no_ucx)
    assert not list(built.rglob("libtenure_ucx.so"))
    serves(built / "serve_c")
    serves(built / "serve_cpp")
    cache = (built / "CMakeCache.txt").read_text()
    assert "CMAKE_BUILD_TYPE:STRING=\n" in cache
    assert "TENURE_TOOLS:BOOL=OFF" in cache


@pytest.mark.parametrize(
    ("offered", "found"), [("9.1.0+ds1-2", True), ("8.1.1+ds1-2", False), (None, False)]
)
def test_missing_headers_come_from_apt_whose_lists_are_stale(root, tmp_path, offered, found):
    programs = {
        "apt-get": f"""
            case "$*" in
              *Lists={tmp_path}/*update) touch {tmp_path}/updated ;;
              *Lists={tmp_path}/*"download libfmt-dev")
                test -e {tmp_path}/updated -a {offered} != None &&
                  touch libfmt-dev_{offered}_amd64.deb ;;
              *) exit 100 ;;
            esac
        """,
        "dpkg-deb": 'test -f "$2" && mkdir -p "$3/usr/include/fmt"',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "ask.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        set(ENV{{PATH}} "{tmp_path}:{os.environ["PATH"]}")
        set(PROJECT_BINARY_DIR "{tmp_path}")
        include("{root}/cmake/apt.cmake")
        tenure_apt_headers(libfmt-dev 9 headers)
        if(headers AND EXISTS ${{headers}}/fmt)
          message(STATUS "It has them")
        endif()
    """)
    assert ("It has them" in run("cmake", "-P", tmp_path / "ask.cmake")) == found
