"""A job is said to fit only if it does, and advice suits the device and the allocator it had."""

import json
import pickle

import pytest
from programs import BASE, GIB, MIB, Program, fragmented


@pytest.fixture
def replay(tenure, write):
    return lambda content, *more, status=0: tenure.replay(write(content), *more, status=status)


def by_name(report, key="min_capacity_bytes"):
    return {result["allocator"]: result[key] for result in report["results"]}


def scattered():
    """The pages between the blocks that stay are partly free, which only stitching can use."""
    program = Program()
    blocks = [program.alloc(size * MIB) for _ in range(20) for size in (1, 7)]
    program.free(*blocks[1::2])
    for _ in range(14):
        program.alloc(9 * MIB)
    return program


@pytest.mark.parametrize(
    ("recorded", "row", "simulated"),
    [
        ("pool(host)", "pool", "pool(sim(views=off))"),
        ("pool(shm)", "pool", "pool(sim)"),
        ("pool(pinned:0)", "pool", "pool(sim(virtual_memory=off))"),
        ("pool(cuda:1(virtual_memory=off, peers=on))", "pool", "pool(sim(virtual_memory=off))"),
        ("pool(cuda:0, stitching=off)", "pool(stitching=off)", "pool(sim, stitching=off)"),
        ("cache(host, limit=0)", "cache(limit=0)", "cache(sim, limit=0)"),
        ("pool(cache(host, limit=0))", "pool(cache(limit=0))", "pool(cache(sim, limit=0))"),
    ],
)
def test_a_recording_is_replayed_on_what_made_it(replay, recorded, row, simulated):
    trace = scattered().trace(recorded)
    report, wanted = replay(trace), replay(trace, "--allocator", simulated)
    assert report["trace"]["allocator"] == recorded
    for key in ("min_capacity_bytes", "peak_reserved_bytes"):
        assert by_name(report, key)[row] == by_name(wanted, key)[simulated]
    assert ("torch" in by_name(report)) == ("cuda" in recorded)


def test_host_memory_cannot_stitch_and_gets_no_word_on_cuda(tenure, replay, write, tmp_path):
    trace = scattered().trace("pool(host)")
    least = by_name(replay(trace))["pool"]
    assert least > by_name(replay(scattered().trace()))["pool"]
    replay(trace, "--capacity", least - 2 * MIB, status=1)
    replay(trace, "--allocator", f"pool(host, limit={least})")
    text = tenure.run("replay", write(trace), "--html", tmp_path / "page.html")[1]
    for word in ("CUDA", "PyTorch", "expandable", "tenure run -- "):
        assert word not in text + (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_export_of_a_recording_keeps_its_allocator(tenure, replay, write, tmp_path):
    trace = scattered().trace("pool(host)")
    assert tenure.run("export", write(trace), "-o", tmp_path / "out")[0] == 0
    assert by_name(replay((tmp_path / "out").read_bytes())) == by_name(replay(trace))


def test_the_recorded_limit_bounds_the_replay_until_a_capacity_is_given(replay):
    least = by_name(replay(scattered().trace("pool(host)")))["pool"]
    trace = scattered().trace(f"pool(host, limit={least})")
    assert by_name(replay(trace), "peak_reserved_bytes")["pool"] <= least
    assert by_name(replay(trace, "--capacity", "1g"), "peak_reserved_bytes")["pool"] > least


@pytest.mark.parametrize(
    "spec", ["pool(disk(dir={}))", "pool(host, record={})", "planned(plan={})"]
)
def test_the_spec_in_a_file_opens_nothing(replay, tmp_path, spec):
    assert "pool" in by_name(replay(scattered().trace(spec.format(tmp_path / "made"))))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("source", ["host", "cuda:0"])
def test_the_allocator_that_failed_is_not_recommended(replay, source):
    """Its replay has room for the request, as when the real one was held up by other threads."""
    trace = f"""tenure-trace 1
        # pool({source}, limit=100MiB) in process 7
        alloc 1 {60 * MIB}
        refused {30 * MIB} reserved={100 * MIB} limit={100 * MIB}
        end"""
    report = replay(trace)
    assert by_name(report)["pool"] == 102 * MIB
    assert report["verdict"]["recorded_failures"][0]["trials"][-1]["fits"] is False
    assert "To use" not in report["verdict"]["text"]
    replay(trace, "--allocator", "pool", "--capacity", "100MiB", status=1)
    replay(trace, "--allocator", "pool", "--capacity", "102MiB")


def test_a_better_allocator_than_the_recorded_one_is_named(replay):
    text = replay(scattered().trace("pool(pool(shm), stitching=off)"))["verdict"]["text"]
    assert "The program ran on pool(pool, stitching=off)" in text


def test_a_request_that_ended_the_program_counts_and_one_that_it_got_over_does_not(replay):
    program = Program()
    program.alloc(100 * MIB)
    program.out_of_memory(400 * MIB, 0)
    assert by_name(replay(program.trace()))["pool"] == 500 * MIB
    assert not any(
        by_name(replay(program.trace(), "--capacity", "300m", status=1), "fits").values()
    )
    program.free(program.alloc(50 * MIB))
    assert by_name(replay(program.trace(), "--capacity", "300m"))["pool"] == 150 * MIB


@pytest.mark.parametrize(
    ("note", "megabytes", "freed", "fatal"),
    [
        ("", 20, 0, True),
        ("", 20, 1, False),
        ("", 50, 0, False),
        ("failed=0", 20, 0, False),
        ("failed=0", 1, 0, True),
        ("failed=1", 50, 1, True),
        ("failed=1", 20, 10, False),
    ],
)
def test_a_handler_that_allocates_is_told_from_a_smaller_batch(
    replay, note, megabytes, freed, fatal
):
    batch = f"alloc 2 {megabytes * MIB}\n"
    trace = f"""tenure-trace 1
        # pool(host, limit=100MiB) in process 7
        alloc 1 {40 * MIB}
        refused {200 * MIB} reserved={42 * MIB} limit={100 * MIB}
        {(batch + "free 2" + chr(10)) * freed or batch}
        # note {note}
        end"""
    (result,) = replay(trace, "--capacity", "100MiB", status=int(fatal))["results"]
    assert result["fits"] != fatal
    assert result["min_capacity_bytes"] == (240 if fatal else 40 + megabytes) * MIB


@pytest.mark.parametrize("key", ["resident", "children"])
def test_a_job_is_not_said_to_fit_if_its_recording_misses_much(
    tenure, replay, write, tmp_path, key
):
    def trace(missed):
        total = missed + 2 * (key == "resident")
        return f"""tenure-trace 1
            # pool(host) in process 7
            alloc 1 {2 * MIB}
            # note {key}={total * MIB}
            # note {key}=somebody's own words
            end"""

    assert "fits it" in replay(trace(30), "--capacity", "100MiB")["verdict"]["summary"]
    assert "misses 30.00 MiB" in replay(trace(30), "--capacity", "20MiB")["verdict"]["summary"]
    report = replay(trace(200), "--capacity", "100MiB")
    assert "misses 200.00 MiB" in report["verdict"]["summary"]
    assert "fits" not in report["verdict"]["text"]
    assert by_name(report)["pool"] == 2 * MIB
    assert tenure.run("export", write(trace(200)), "-o", tmp_path / "out")[0] == 0
    assert "misses 200.00 MiB" in replay((tmp_path / "out").read_bytes())["verdict"]["summary"]


def with_settings(program, **settings):
    return pickle.dumps({**pickle.loads(program.snapshot()), "allocator_settings": settings})


def test_expandable_segments_that_failed_are_not_said_to_do_well(replay):
    verdict = replay(with_settings(fragmented(), expandable_segments=True))["verdict"]
    assert [trial["fits"] for trial in verdict["recorded_failures"][0]["trials"]] == [0, 0, 1]
    assert "as well" not in verdict["text"]
    assert "To use the pool" in verdict["text"]


def test_no_allocator_is_advised_where_none_fits(replay):
    program = Program()
    program.alloc(9 * MIB + 1)
    text = replay(program.trace(), "--capacity", 9 * MIB + 512, status=1)["verdict"]["text"]
    assert "None of them fits" in text
    assert "To use" not in text


def holes(*places):
    """Each segment keeps one small block, so none can go back."""
    program = Program()
    for size in range(100, 110):
        program.free(program.alloc(size * MIB, *places))
        program.alloc(size * MIB // 2 + MIB, *places)
    return program


def profile(device_type, name="", **top):
    events = []
    for event in holes().events:
        if event["action"] != "free_requested":
            size = event["size"] * (1 if event["action"] == "alloc" else -1)
            place = {"Device Type": device_type, "Device Id": 0, "Addr": event["addr"]}
            events.append({"name": "[memory]", "ts": len(events), "args": {**place, "Bytes": size}})
    return json.dumps({"deviceProperties": [{"id": 0, "name": name}], "traceEvents": events, **top})


@pytest.mark.parametrize(
    ("content", "kind", "setting"),
    [
        (holes("HIPCachingAllocator.cpp:0:malloc").snapshot(), "rocm", "PYTORCH_HIP_ALLOC_CONF"),
        (with_settings(holes(), PYTORCH_HIP_ALLOC_CONF=""), "rocm", "PYTORCH_HIP_ALLOC_CONF"),
        (holes("site-packages/torch_npu/a.py:1:f").snapshot(), "npu", "PYTORCH_NPU_ALLOC_CONF"),
        (holes("??:0:c10::xpu::malloc()").snapshot(), "xpu", "PYTORCH_ALLOC_CONF"),
        (profile(1, "AMD Instinct MI300X"), "rocm", "PYTORCH_HIP_ALLOC_CONF"),
        (profile(1, hip_runtime_version=6), "rocm", "PYTORCH_HIP_ALLOC_CONF"),
        (profile(12), "xpu", "PYTORCH_ALLOC_CONF"),
        (profile(13), "other", None),
        (profile(0), "host", None),
    ],
    ids=range(9),
)
def test_another_device_gets_no_advice_on_cuda_or_an_adapter(tenure, write, content, kind, setting):
    path = write(content)
    assert tenure.replay(path)["trace"]["device_kind"] == kind
    text = tenure.run("replay", path)[1]
    assert "CUDA" not in text
    assert "tenure run" not in text
    assert setting in text if setting else "ALLOC_CONF" not in text


def test_a_pool_that_the_device_cannot_have_does_not_make_the_job_fit(replay):
    program = Program()
    program.alloc(3 * MIB, "site-packages/torch_npu/a.py:1:f")
    assert by_name(replay(program.snapshot(), "--capacity", "8m", status=1), "fits")["pool"]


def test_windows_is_not_sent_to_tenure_run(replay):
    text = replay(holes(r"C:\Lib\site-packages\torch\a.py:1:f").snapshot())["verdict"]["text"]
    assert "as those for Linux do" in text
    assert "tenure run" not in text


def test_the_model_follows_the_programs_settings(replay):
    def reserved(program, **settings):
        return by_name(replay(with_settings(program, **settings)), "peak_reserved_bytes")["torch"]

    program = Program()
    program.alloc(130 * MIB)
    divisions = {"1": 0, "64": 0, "128": 4, "256": 0}
    assert reserved(program, roundup_power2_divisions=divisions) == 160 * MIB
    program.free(*program.live)
    program.alloc(30 * MIB)
    assert [reserved(program, max_split_size=size) for size in (-1, 64 * MIB)] == [
        130 * MIB,
        160 * MIB,
    ]


def test_what_is_free_in_a_private_pool_stays_taken(replay):
    program = Program()
    start = program.reserve(400 * MIB)
    program.segments[0]["segment_pool_id"] = (0, 1)
    program.free(program.alloc(400 * MIB, at=start))
    program.alloc(40 * MIB, at=start)
    program.alloc(300 * MIB, at=program.reserve(300 * MIB))
    assert set(by_name(replay(program.snapshot())).values()) == {700 * MIB}
    verdict = replay(program.snapshot(), "--capacity", "600m", status=1)["verdict"]
    assert verdict["cause"] == "private_pools"


def test_a_file_that_lacks_part_of_the_job_does_not_say_that_the_job_fits(replay):
    for content in (f"tenure-trace 1\nalloc 1 {MIB}\nunfinished\n", profile(1)):
        summary = replay(content, "--capacity", "2g")["verdict"]["summary"]
        assert summary.startswith("What the file has fits in 2.00 GiB")
        assert "may need more" in summary


def test_the_hosts_totals_from_earlier_profiles_are_left_aside(replay):
    def event(time, size, total):
        place = {"Device Type": 0, "Device Id": -1, "Addr": BASE}
        args = {**place, "Bytes": size, "Total Allocated": total}
        return {"name": "[memory]", "ts": time, "args": args}

    events = [event(1, MIB, GIB + MIB), event(2, 2 * MIB, GIB + 3 * MIB), event(3, -2 * MIB, GIB)]
    trace = replay(json.dumps(events))["trace"]
    assert trace["peak_live_bytes"] == 2 * MIB
    assert "Its totals begin at 1.00 GiB" in " ".join(trace["caveats"])
