"""PyTorch's own profiler writes a trace for us, and its own tools read our exports."""

import json
import os
import pickle
import subprocess

import pytest

# One process does both, since importing PyTorch is most of the time.
PROGRAM = """
import json, pickle, sys
import torch
from torch.cuda import _memory_viz as viz

def make_activations():
    return torch.ones(1000, 1000)

with torch.profiler.profile(profile_memory=True, with_stack=True) as profile:
    kept = make_activations()
    torch.ones(500, 1000)
profile.export_chrome_trace(sys.argv[1])

views = []
for path in sys.argv[2:]:
    with open(path, "rb") as file:
        snapshot = pickle.load(file)
    views.append({
        "stats": viz.segsum(snapshot),
        "trace": viz.trace(snapshot),
        "memory": viz.memory(snapshot, format_flamegraph=str),
        "segments": viz.segments(snapshot, format_flamegraph=str),
        "plots": viz.trace_plot(snapshot)[-100:] + viz.segment_plot(snapshot)[-100:],
    })
print(json.dumps(views))
"""


@pytest.fixture(scope="module")
def outcome(tenure, root, example, tmp_path_factory):
    python = os.environ.get("TENURE_TORCH_PYTHON")
    if not python:
        pytest.skip("TENURE_TORCH_PYTHON names no Python with PyTorch; ./dev test --full sets it")
    folder = tmp_path_factory.mktemp("torch")
    exports = [folder / "recorded.pickle", folder / "example.pickle"]
    for source, export in zip(
        [root / "tests/trace/samples/version-1-recorded.trace", example], exports, strict=True
    ):
        assert tenure.run("export", source, "-o", export)[0] == 0
    (folder / "program.py").write_text(PROGRAM)
    command = [python, folder / "program.py", folder / "profile.json", *exports]
    result = subprocess.run(command, capture_output=True, text=True, timeout=250)
    assert result.returncode == 0, result.stderr
    return folder, json.loads(result.stdout.splitlines()[-1])


def test_pytorchs_tools_read_an_export(tenure, example, outcome):
    recorded, training = outcome[1]
    assert "raise OutOfMemoryError # 1.0GiB requested" in recorded["trace"]
    assert "active_allocated;train.py:12: 4096\n" in recorded["memory"]
    assert "Allocator State History" in recorded["plots"]
    report = tenure.replay(example, "--allocator", "torch")
    assert training["trace"].count("]\n") == report["trace"]["allocations"]
    reserved = sum(int(line.split()[-1]) for line in training["segments"].splitlines())
    assert reserved == report["results"][0]["peak_reserved_bytes"]


def test_a_real_profile_is_read_with_its_stacks(tenure, outcome):
    path = outcome[0] / "profile.json"
    assert tenure.replay(path)["trace"]["peak_live_bytes"] == 6_000_000
    assert tenure.run("export", path, "-o", path.with_suffix(".pickle"))[0] == 0
    entries = pickle.loads(path.with_suffix(".pickle").read_bytes())["device_traces"][0]
    first = next(entry for entry in entries if entry["action"] == "alloc")
    names = [frame["name"] for frame in first["frames"]]
    assert names == ["aten::empty", "aten::ones", "make_activations", "<module>"]
