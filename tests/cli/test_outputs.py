"""An output replaces an earlier one of its own kind, and nothing else."""

import gzip
import os
import pickle
import subprocess

import pytest

TRACE = "tenure-trace 1\nalloc 1 4096\nend\n"
FILES = {
    "program": b"print('tenure-trace 1')\n",
    "own page": b"<!doctype html><title>Notes - Tenure</title><p>Tenure replay</p>",
    "snapshot": pickle.dumps({"segments": [], "device_traces": [[]]}),
    "problem": b"id,lower,upper,size\na,0,1,8\n",
    "packed trace": gzip.compress(TRACE.encode()),
    "log": b"Thread,Time,Action,Pointer,Size,Stream\n1,1,allocate,0x100,8,0\n",
}
COMMANDS = {
    "page": lambda source, output: ["replay", source, "--html", output],
    "plan": lambda source, output: ["plan", source, "--output", output],
    "export": lambda source, output: ["export", source, "--output", output],
    "trace": lambda source, output: ["run", "--record", output, "--", "true"],
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_only_its_own_kind_is_replaced(tenure, write, tmp_path, kind):
    source = write(TRACE)
    outputs = {name: write(b"", name) for name in COMMANDS}
    for name, command in COMMANDS.items():
        assert tenure.run(*command(source, outputs[name]))[0] == 0
    outputs["trace"].write_text(TRACE)
    assert tenure.run(*COMMANDS[kind](source, outputs.pop(kind)))[0] == 0

    for path in [*outputs.values(), *(write(content, name) for name, content in FILES.items())]:
        before = path.read_bytes()
        link = path.with_suffix(".link")
        link.symlink_to(path)
        for output in (path, link):
            assert "it exists and is not" in tenure.refusal(*COMMANDS[kind](source, output))
        assert path.read_bytes() == before != b""


def test_a_trace_that_the_command_names_is_not_recorded_over(tenure, write):
    path = write(TRACE)
    for word in (path, f"--trace={path}"):
        assert "an input of the command" in tenure.refusal(
            "run", "--record", path, "--", "cat", word
        )


def test_a_path_after_an_equals_sign_may_start_at_home(tenure, write, tmp_path):
    command = [tenure.program, "replay", write(TRACE), "--html=~/page.html"]
    subprocess.run(command, env={**os.environ, "HOME": str(tmp_path)}, check=True)
    assert (tmp_path / "page.html").exists()
