"""The installed package, used from outside the build tree."""

import os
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
