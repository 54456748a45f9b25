"""Whole programs under TENURE_RECORD, and what `tenure replay` makes of their files."""

import os
import signal
import subprocess

import pytest


@pytest.fixture
def record(build, tmp_path):
    def run(ending, name="out.trace", status=0):
        environment = {**os.environ, "TENURE_RECORD": name}
        program = [build / "bin/recorded_program", ending]
        assert subprocess.run(program, env=environment, cwd=tmp_path).returncode == status
        return tmp_path / name

    return run


def test_the_file_is_ended_at_exit(tenure, record):
    path = record("return")
    trace = tenure.replay(path)["trace"]
    assert (trace["allocations"], trace["events"], trace["finished"]) == (100, 200, True)
    assert trace["peak_by_tag"] == [
        {"tag": "weights", "blocks": 1, "bytes": 4096},
        {"tag": "", "blocks": 1, "bytes": 100},
    ]
    assert trace["peak_by_site"][0] == {"site": "my model.c:7", "blocks": 1, "bytes": 4096}
    text = tenure.run("replay", path)[1]
    assert "weights" in text
    assert "my model.c:7" in text
    assert "unfinished" not in text


def test_a_program_that_skips_its_exit_handlers_leaves_a_trace(tenure, record):
    trace = tenure.replay(record("_exit"))["trace"]
    assert (trace["events"], trace["finished"], trace["refused_requests"]) == (199, False, 0)

    path = record("kill", status=-signal.SIGKILL)
    trace = tenure.replay(path)["trace"]
    assert (trace["events"], trace["finished"]) == (199, False)
    assert (trace["refused_requests"], trace["largest_refused_bytes"]) == (1, 1 << 60)
    text = tenure.run("replay", path)[1]
    assert "unfinished" in text
    assert "refused" in text


@pytest.mark.parametrize(("name", "counts"), [("out", [100, 10_000]), ("%p", [3, 100, 10_000])])
def test_children_leave_their_parents_file_alone(tenure, record, tmp_path, name, counts):
    record("children", name)
    traces = [tenure.replay(path, "--allocator", "pool")["trace"] for path in tmp_path.iterdir()]
    assert sorted(trace["allocations"] for trace in traces) == counts
    assert all(trace["finished"] for trace in traces)


def test_the_command_never_records_over_its_input(tenure, record, tmp_path, monkeypatch):
    path = record("return")
    before = path.read_bytes()
    monkeypatch.setenv("TENURE_RECORD", str(path))
    tenure.replay(path, "--allocator", "pool", "--allocator", "cache(pool(host))")
    assert tenure.run("doctor", "--dir", tmp_path)[0] == 0
    for spec in (f"pool(record='{path}')", f"cache(pool(record='{path}'))"):
        assert "a replay is not recorded" in tenure.refusal("replay", path, "--allocator", spec)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
