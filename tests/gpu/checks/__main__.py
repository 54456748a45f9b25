"""Runs the checks in the given modules of this folder, under the allocator that it is started with.

A check is a function whose name starts with `check_`. A kernel's fault spoils its whole process, so
each check has its own. This needs no pytest, which a GPU machine may lack.
"""

import argparse
import ctypes
import importlib
import multiprocessing
import os
import sys

import common
import torch
from driver import stand_in


def run(check, allocator, label):
    try:
        check()
        torch.cuda.synchronize()
    except common.Skip as reason:
        print(f"{label}: skipped, since {reason}")
        return
    assert torch.cuda.get_allocator_backend() == allocator
    if driver := stand_in():
        driver.stand_in_take_violations.restype = ctypes.c_char_p
        assert not (violations := driver.stand_in_take_violations()), violations.decode()
    print(f"{label}: ok")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("allocator", choices=["native", "tenure"], help="the one to expect")
    parser.add_argument("names", nargs="+", metavar="MODULE[.CHECK]")
    parser.add_argument("--install", default="", metavar="SPEC", help="in place of `tenure run`")
    options = parser.parse_args()
    os.environ["TENURE_CHECKS_SPEC"] = options.install
    common.install()
    status = 0
    for module, _, wanted in (name.partition(".") for name in options.names):
        for name, check in vars(importlib.import_module(module)).items():
            if name.startswith(f"check_{wanted}"):
                label = name.removeprefix("check_").replace("_", " ")
                arguments = (check, options.allocator, label)
                child = multiprocessing.get_context("fork").Process(target=run, args=arguments)
                child.start()
                child.join()
                if child.exitcode != 0:
                    print(f"{label}: FAILED with status {child.exitcode}", flush=True)
                    status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
