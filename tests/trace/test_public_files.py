"""The public files, against figures that a few lines of Python get from them."""

import csv
import gzip
import itertools
import json
import pickle

import pytest


def facts(tenure, path, *arguments):
    return tenure.replay(path, "--allocator", "torch", *arguments)["trace"]


@pytest.mark.parametrize("name", ["with-addresses", "no-addresses-2021"])
def test_profiler_traces(tenure, shared, name):
    path = shared / f"profiler/{name}.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    events = sorted((e for e in events if e.get("name") == "[memory]"), key=lambda e: e["ts"])
    for device in {event["args"]["Device Id"] for event in events}:
        rows = [event["args"] for event in events if event["args"]["Device Id"] == device]
        sums = itertools.accumulate(row["Bytes"] for row in rows)
        found = facts(tenure, path, "--device", "cpu" if device < 0 else device)
        assert found["peak_live_bytes"] == max(
            row.get("Total Allocated", total) for row, total in zip(rows, sums, strict=True)
        )
        assert found["recorded_peak_reserved_bytes"] == (
            max(row.get("Total Reserved", 0) for row in rows) or None
        )
        assert found["allocations"] - found["live_at_start"] == sum(
            row["Bytes"] > 0 for row in rows
        )
        assert len(found["other_devices"]) == 1
        if (name, device) == ("with-addresses", 1):
            assert found["peak_live_bytes"] == 6_629_508_096


def test_the_rmm_log(tenure, shared):
    path = shared / "rmm/two-events.csv"
    rows = csv.DictReader(path.read_text().splitlines())
    sizes = [int(row["Size"]) * (1 if row["Action"] == "allocate" else -1) for row in rows]
    assert facts(tenure, path)["peak_live_bytes"] == max(itertools.accumulate(sizes))


def live_peak(snapshot, device):
    """The final live bytes, less what the events added, plus the most that they had added."""
    blocks = [block for s in snapshot["segments"] if s["device"] == device for block in s["blocks"]]
    final = sum(block["requested_size"] for block in blocks if block["state"] != "inactive")
    signs = {"alloc": 1, "free_completed": -1}
    changes = [signs.get(e["action"], 0) * e["size"] for e in snapshot["device_traces"][device]]
    return max(0, final - sum(changes)) + max(itertools.accumulate(changes, initial=0))


def test_odd_snapshots_as_pickles_as_json_and_exported(tenure, shared, write, tmp_path):
    paths = sorted((shared / "torch-odd").glob("*.pickle"))
    assert paths
    for path in paths:
        snapshot = pickle.loads(path.read_bytes())
        as_json = write(json.dumps(snapshot))
        for device in {segment["device"] for segment in snapshot["segments"]}:
            found = facts(tenure, path, "--device", device)
            assert found["peak_live_bytes"] == live_peak(snapshot, device)
            assert facts(tenure, as_json, "--device", device) | {"file": ""} == found | {"file": ""}
            assert tenure.run("export", path, "--device", device, "-o", tmp_path / "out")[0] == 0
            again = facts(tenure, tmp_path / "out")
            for key in [
                "device",
                "allocations",
                "live_at_start",
                "peak_live_bytes",
                "recorded_peak_reserved_bytes",
            ]:
                assert again[key] == found[key]
