"""The command with the stand-in driver, and with none."""

import ctypes
import json

import pytest


@pytest.fixture
def stand_in(build, monkeypatch, tmp_path):
    report = tmp_path / "report.json"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build / "stand_in"))
    monkeypatch.setenv("STAND_IN_REPORT", str(report))
    return lambda: json.loads(report.read_text())


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def doctor(tenure, *arguments):
    status, output, errors = tenure.run("doctor", "--json", *arguments)
    assert (status, errors) == (0, "")
    return {row["name"]: row for row in json.loads(output)["backends"]}


def replay_on_cuda(tenure, stand_in, path):
    specs = ["--allocator", "pool(cuda:0)", "--allocator", "pool(sim(capacity=80GiB))"]
    real, simulated = tenure.replay(path, *specs, "--passes", 2)["results"]
    assert real["contents_checked"]
    assert real["peak_reserved_bytes"] == stand_in()["peak_physical_bytes"][0]
    for key in ["peak_reserved_bytes", "driver_calls", "min_capacity_bytes"]:
        assert real[key] == simulated[key]


def test_a_recorded_trace_replays_on_cuda(tenure, stand_in, example):
    replay_on_cuda(tenure, stand_in, example)


def test_a_public_snapshot_replays_on_cuda(tenure, stand_in, shared):
    replay_on_cuda(tenure, stand_in, shared / "torch/lm-bf16.pickle")


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("source", ["gpu:1", "pinned", "unified:0", "disk(dir={})"])
def test_other_kinds_replay_with_contents_checked(tenure, write, tmp_path, source):
    path = write(
        "tenure-trace 1\nalloc 1 5000000 stream=0x55\nalloc 2 7\nfree 1\nalloc 3 99\nend\n"
    )
    (result,) = tenure.replay(path, "--allocator", f"pool({source.format(tmp_path)})")["results"]
    assert result["fits"]
    assert result["contents_checked"]


@pytest.mark.usefixtures("stand_in")
def test_doctor_lists_each_device(tenure, tmp_path):
    found = doctor(tenure, "--dir", tmp_path)
    assert {"cuda:0", "cuda:1", "unified:1", "pinned", "host", "shm", "file", "disk"} <= {
        name for name, row in found.items() if row["usable"]
    }
    assert "80.00 GiB, can stitch" in found["cuda:1"]["detail"]


@pytest.mark.usefixtures("stand_in")
def test_doctor_says_why_not(tenure, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_DEVICES", "0")
    found = doctor(tenure, "--dir", tmp_path / "missing")
    assert not found["cuda"]["usable"]
    assert "CUDA_ERROR_NO_DEVICE" in found["cuda"]["detail"]
    assert not found["disk"]["usable"]
    assert "missing" in found["disk"]["detail"]


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_with_no_driver_only_cuda_is_affected(tenure, example):
    refusal = tenure.refusal("replay", example, "--allocator", "pool(cuda:0)")
    assert "there is no CUDA driver" in refusal
    status, output, _ = tenure.run("doctor")
    assert status == 0
    assert "cuda not usable there is no CUDA driver" in " ".join(output.split())
    assert "host usable" in " ".join(output.split())
