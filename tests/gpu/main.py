"""What `./dev gpu` runs: the tests and timings that need a GPU, the most valuable first.

It downloads nothing. Each part ends within four minutes, and one that fails does not stop the rest.
The log and the snapshots go to the folder in OUT, or else to the build folder.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from driver import stand_in
from parts import OFFLINE, PACK, ROOT, TARGETS, Parts, Skip
from runner import Runner


def output_of(*command: object) -> str | None:
    """None if it fails."""
    try:
        words = [str(word) for word in command]
        return subprocess.check_output(words, stderr=subprocess.DEVNULL, text=True, timeout=120)
    except (OSError, subprocess.SubprocessError):
        return None


def python_with_torch(cpu: bool) -> str | None:
    program = f"import sys, torch; assert {cpu} or torch.cuda.is_available(); print(sys.executable)"
    for name in filter(None, [os.environ.get("TENURE_TORCH_PYTHON"), "python3", "python"]):
        if found := output_of(name, "-c", program):
            return found.splitlines()[-1]
    return None


def configure(runner: Runner, build: Path, python: str | None) -> list[str]:
    """Leaves out what lacks a dependency, and returns the targets that remain."""
    libraries = OFFLINE / f"usr/lib/{os.uname().machine}-linux-gnu"  # Debian's, on any system
    settings = {
        "CMAKE_PREFIX_PATH": f"{OFFLINE}/usr;{libraries}/cmake",
        "CMAKE_LIBRARY_PATH": libraries,
        "CMAKE_DISABLE_FIND_PACKAGE_CURL": "ON",  # no part needs S3
        "Python3_EXECUTABLE": python or sys.executable,
    }
    command = ["cmake", "--preset=gpu", f"-S{ROOT}", "--log-level=ERROR"]
    command += [f"-D{name}={value}" for name, value in settings.items()]
    for whole in ("ON", "OFF"):
        choice = [f"-DTENURE_TOOLS={whole}", f"-DTENURE_TESTS={whole}"]
        if runner.run("configure", command + choice, hide=r'^(--|Preset|  \w+=")|^$') is not None:
            break
        if whole == "ON":
            runner.failures.pop()
            runner.say(f"So it builds only the library and the adapters: {PACK}")
    listed = output_of("cmake", "--build", build, "--target", "help") or ""
    return re.findall(r"^(\w+): phony", listed, re.MULTILINE)


def parse_options() -> argparse.Namespace:
    listing = "".join(f"\n  {name:<17}{getattr(Parts, name).__doc__}" for name in TARGETS)
    parser = argparse.ArgumentParser(
        prog="./dev gpu",
        description=__doc__,
        epilog=f"parts:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all")
    parser.add_argument("--seconds", type=float, default=230, help="the limit of each part")
    parser.add_argument("--built", type=Path, metavar="FOLDER", help="use this build as it is")
    parser.add_argument("--cpu", action="store_true", help="tiny models, to try the parts out")
    options = parser.parse_intermixed_args()
    for name in set(options.parts) - set(TARGETS):
        parser.exit(2, f"dev: there is no part '{name}'; there are {', '.join(TARGETS)}\n")
    if not (options.cpu or stand_in() or shutil.which("nvidia-smi")):
        parser.exit(2, "dev: this needs an NVIDIA GPU and its driver\n")
    return options


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # which ends the running part too
    build = (options.built or ROOT / "build/gpu").resolve()
    out = Path(os.environ.get("OUT") or build)
    out.mkdir(parents=True, exist_ok=True)
    runner = Runner(out / "gpu.log")
    runner.deadline = time.monotonic() + options.seconds
    if not (options.cpu or stand_in()) and runner.run("nvidia-smi", ["nvidia-smi", "-L"]) is None:
        return 2
    paths = [build / "python", ROOT / "tests/gpu", OFFLINE / "python", os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    os.environ["PATH"] = f"{build / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ.setdefault("TENURE_CACHE_DIR", str(build / "shims"))

    names = options.parts or list(TARGETS)
    python = python_with_torch(options.cpu) if set(names) != {"driver"} else None
    needs_build = not options.built and any(TARGETS[name] for name in names)
    unbuilt = set(configure(runner, build, python) if needs_build else [])
    parts = Parts(runner, build, out, python, options.cpu)
    for name in names:
        if targets := sorted(unbuilt & set(TARGETS[name])):
            runner.say(f"\n== building {', '.join(targets)}")
            runner.deadline = time.monotonic() + options.seconds
            command = ["cmake", "--build", build, "--target", *targets, "--", "--quiet", "-k0"]
            if runner.run("the build", command) is not None:
                unbuilt -= set(targets)
        runner.say(f"\n== {name}")
        start = time.monotonic()
        runner.deadline = start + options.seconds
        try:
            getattr(parts, name)()
        except Skip as reason:
            runner.say(f"skipped, since {reason}")
        runner.say(f"-- {name} took {time.monotonic() - start:.0f} s")
    runner.say("".join(f"\nFAILED: {what}" for what in runner.failures) or "\nNothing failed")
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
