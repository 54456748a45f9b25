"""Run it after changing the bindings: it rewrites python/tenure/_core.pyi from the extension.

PYTHONPATH=build/release/python build/venv/bin/python tests/python/stubs.py
"""

import re
import subprocess
import sys
from pathlib import Path

from nanobind.stubgen import StubGen
from tenure import _core

PATH = Path(__file__).parents[2] / "python/tenure/_core.pyi"


def generate():
    generator = StubGen(module=_core)
    generator.put(_core)
    text = generator.get()
    # Python has these methods only from 3.12, and type checkers want the first in every version.
    text = re.sub(r'    def __(release_)?buffer__.*\n\s*"""[^"]*"""\n', "", text)
    buffer = "    def __buffer__(self, flags: int, /) -> memoryview: ...\n"
    text = text.replace("    def __array__", buffer + "    def __array__")
    text = re.sub(r"(?m)^(__version__: str = .*|    def __repr__.*)$", "", text)
    text = text.replace("__hash__: None = None", "__hash__: None  # type: ignore[assignment]")
    text = re.sub(r"tenure\._types\.(?=\w)", "_types.", text)
    text = text.replace("import tenure._types", "from tenure import _types")
    text = re.sub(r'(:\n +""")\n +(.{1,86})\n +"""', r'\1\2"""', text)
    text = "# Written by tests/python/stubs.py.\n" + text
    for step in (["check", "--fix-only", "--select=I"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "--no-cache", "--stdin-filename", PATH]
        text = subprocess.check_output(command, input=text, text=True)
    return text


if __name__ == "__main__":
    PATH.write_text(generate())
