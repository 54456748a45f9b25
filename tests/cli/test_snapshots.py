import csv
import gzip
import pickle

import pytest

MIB = 1 << 20
BASE = 0x7F00_0000_0000


def event(action, offset, size):
    return {"action": action, "addr": BASE + offset, "size": size, "stream": 0, "time_us": 1.5}


def freed(offset, size):
    return [event("free_requested", offset, size), event("free_completed", offset, size)]


def segment(*blocks, device=0):
    total = sum(block["size"] for block in blocks)
    return {"device": device, "address": BASE, "total_size": total, "blocks": list(blocks)}


def block(size, state="inactive", **more):
    return {"size": size, "state": state, **more}


def snapshot():
    """100 bytes stay live, 3,000 were live at the start, and 5,000 come and stay."""
    return {
        "segments": [
            segment(
                block(512, "active_allocated", address=BASE, requested_size=100),
                block(5120, "active_allocated", address=BASE + 512, requested_size=5000),
                block(2 * MIB - 5632),
            )
        ],
        "device_traces": [
            [
                event("segment_free", 8 * MIB, 20 * MIB),
                *freed(512, 3000),
                {"action": "oom", "size": 1 << 40, "device_free": 0},
                event("alloc", 512, 5000),
            ]
        ],
        "a_key_from_a_fork": {"x": (1, -1, None, True, 1 << 80)},
    }


@pytest.fixture
def facts(tenure, write):
    def read(value, *arguments, encode=pickle.dumps):
        trace = tenure.replay(write(encode(value)), *arguments)["trace"]
        keys = ["allocations", "live_at_start", "peak_live_bytes", "recorded_peak_reserved_bytes"]
        return [trace[key] for key in keys]

    return read


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_rebuilds_the_blocks_live_at_the_start(facts, protocol):
    packed = facts(snapshot(), encode=lambda value: gzip.compress(pickle.dumps(value, protocol)))
    assert packed == [3, 2, 5100, 22 * MIB]


def test_memory_is_held_until_its_free_completes(facts):
    late = [event("alloc", 0, 100), event("free_requested", 0, 100), event("alloc", 512, 200)]
    late += [event("free_completed", 0, 100), event("free_requested", 512, 200)]
    pending = block(512, "active_pending_free", address=BASE + 512, requested_size=200)
    value = {"segments": [segment(block(512), pending)], "device_traces": [late]}
    assert facts(value) == [2, 0, 300, 1024]


@pytest.mark.parametrize("skipped", ["free_requested", "free_completed"])
def test_either_kind_of_free_may_be_left_out(facts, skipped):
    value = snapshot()
    value["device_traces"][0] = [e for e in value["device_traces"][0] if e["action"] != skipped]
    assert facts(value) == [3, 2, 5100, 22 * MIB]


def test_reads_old_blocks_and_a_bare_list_of_segments(facts):
    old = block(1024, "active_allocated", history=[{"addr": BASE, "real_size": 600}])
    assert facts([segment(old, block(512), old)]) == [2, 2, 1200, 2560]


def test_takes_the_device_with_most_events_unless_told(tenure, write, facts):
    value = snapshot()
    value["device_traces"] += [[], [event("alloc", i * 512, 7) for i in range(9)]]
    trace = tenure.replay(write(pickle.dumps(value)))["trace"]
    assert (trace["device"], trace["other_devices"], trace["peak_live_bytes"]) == (2, [0], 63)
    assert trace["recorded_peak_reserved_bytes"] is None
    assert facts(value, "--device", 0)[2] == 5100
    refusal = tenure.refusal("replay", write(pickle.dumps(value)), "--device", 1)
    assert "nothing on device 1, only on device 0, 2" in refusal


def test_public_snapshots_give_the_expected_figures(tenure, shared):
    rows = list(csv.DictReader((shared / "torch/expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        report = tenure.replay(shared / "torch" / row["file"], "--allocator", "torch")
        found = {
            **report["trace"],
            "file": row["file"],
            "torch_model_peak_reserved_bytes": report["results"][0]["peak_reserved_bytes"],
        }
        assert {key: str(found[key]) for key in row} == row


def test_odd_public_snapshots_replay(tenure, shared):
    paths = sorted((shared / "torch-odd").glob("*.pickle"))
    assert paths
    for path in paths:
        assert tenure.replay(path, "--allocator", "pool")["trace"]["allocations"] > 0
