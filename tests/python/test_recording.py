import os
import threading

import pytest
import tenure


def test_a_tag_is_this_thread_s_and_nests():
    seen = []
    with tenure.tag("weights"):
        with pytest.raises(KeyError), tenure.tag("kv_cache"):
            raise KeyError(seen.append(tenure.current_tag()))
        thread = threading.Thread(target=lambda: seen.append(tenure.current_tag()))
        thread.start()
        thread.join()
        seen.append(tenure.current_tag())
    assert [*seen, tenure.current_tag()] == ["kv_cache", "", "weights", ""]


def test_a_recording_ends_at_close_and_replays(tmp_path):
    with tenure.Pool(record=tmp_path / "odd, (name) %p.trace") as pool:
        with tenure.tag("weights"):
            kept = pool.allocate("3MiB")
        pool.allocate(1000).close()
    assert pool.record_path == str(tmp_path / f"odd, (name) {os.getpid()}.trace")
    trace = tenure.replay(pool.record_path, "pool")["trace"]
    assert (trace["allocations"], trace["peak_live_bytes"]) == (2, kept.size + 1000)
    assert trace["peak_by_tag"][0] == {"tag": "weights", "blocks": 1, "bytes": kept.size}
    assert tenure.Pool().record_path is None


def test_any_spec_records_with_the_lines_of_python(tmp_path):
    path = tmp_path / "cache.trace"
    cache = tenure.open_allocator(f"cache(host, record={path})")
    tenure.record_sites()
    try:
        exec(compile("\n\ncache.allocate(1)", "model.py", "exec"))
    finally:
        tenure.record_sites(False)
    cache.allocate(2)
    cache.record_finish()
    cache.allocate(3)
    assert "model.py:3" in path.read_text()
    assert "test_recording" not in path.read_text()
    report = tenure.replay(path, html=tmp_path / "page.html")
    assert report["trace"]["allocations"] == 2
    assert report["verdict"]["summary"] in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_file_that_cannot_be_written_is_an_os_error(tmp_path):
    with pytest.raises(OSError, match="missing"):
        tenure.Pool(record=tmp_path / "missing/out.trace")


def test_replay_gives_what_the_command_prints(example):
    comparison = tenure.replay(example, ["torch", "pool"], capacity=4 * 2**30, passes=2, device=0)
    assert [(r["allocator"], r["fits"]) for r in comparison["results"]] == [
        ("torch", False),
        ("pool", True),
    ]
    types = tenure._replay
    for value, declared in [
        (comparison, types.Comparison),
        (comparison["trace"], types.TraceFacts),
        (comparison["results"][0], types.Result),
        (comparison["results"][0]["failure"], types.Refusal),
        (comparison["verdict"], types.Verdict),
        (comparison["verdict"]["memory"], types.Breakdown),
        (comparison["verdict"]["holders"][0], types.Holder),
        (comparison["verdict"]["modelled_failure"], types.Failure),
    ]:
        assert value.keys() >= declared.__annotations__.keys()


def test_replay_tells_a_refusal_from_bad_input(write, tmp_path, monkeypatch):
    write("tenure-trace 1\nalloc 1 5000000\nend\n", "--help")
    monkeypatch.chdir(tmp_path)
    assert not tenure.replay("--help", "pool", capacity="2MiB")["results"][0]["fits"]
    with pytest.raises(ValueError, match="pol"):
        tenure.replay("--help", "pol")
    with pytest.raises(ValueError, match="input"):
        tenure.replay(write("nonsense"))
    with pytest.raises(tenure.NotFoundError, match="missing"):
        tenure.replay("missing")
