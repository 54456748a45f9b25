import pickle
import pickletools
import subprocess

import pytest

KEPT = [
    "allocations",
    "live_at_start",
    "peak_live_bytes",
    "recorded_peak_reserved_bytes",
    "finished",
]
RMM = "Action,Pointer,Size\nfree,0x20,3000000\nfree,0x10,5\nallocate,0x10,700\n"

# Those of the public snapshots, which the unpickler of PyTorch's viewer therefore knows.
OPCODES = """PROTO STOP MARK MEMOIZE BINGET LONG_BINGET EMPTY_DICT EMPTY_LIST SETITEMS APPENDS
TUPLE2 SHORT_BINUNICODE BINUNICODE BININT BININT1 LONG1 BINFLOAT NEWTRUE NEWFALSE"""


@pytest.fixture
def export(tenure, tmp_path):
    def run(path, *arguments):
        output = tmp_path / "out.pickle"
        code, summary, errors = tenure.run("export", path, "--output", output, *arguments)
        assert (code, errors) == (0, "")
        return output, summary

    return run


@pytest.fixture
def recorded(root):
    return root / "tests/trace/samples/version-1-recorded.trace"


def figures(tenure, path):
    report = tenure.replay(path)
    results = [(row["peak_reserved_bytes"], row["min_capacity_bytes"]) for row in report["results"]]
    return [report["trace"][key] for key in KEPT], results


def test_an_export_replays_to_the_same_figures(tenure, root, write, export, recorded):
    samples = root / "tests/trace/samples"
    for path in [
        recorded,
        samples / "snapshot.pickle",
        write(RMM),
        write("tenure-trace 1\nend\n", "empty"),
    ]:
        assert figures(tenure, export(path)[0]) == figures(tenure, path)


def test_blocks_tile_their_segments_and_events_lie_in_them(export, example):
    content = export(example)[0].read_bytes()
    snapshot = pickle.loads(content)
    live = {}
    segments = {}
    for entry in snapshot["device_traces"][0]:
        if entry["action"] == "segment_alloc":
            segments[entry["addr"]] = entry["size"]
        elif entry["action"] == "alloc":
            assert entry["addr"] not in live
            start = max(address for address in segments if address <= entry["addr"])
            assert entry["addr"] + entry["size"] <= start + segments[start]
            live[entry["addr"]] = entry["size"]
        elif entry["action"] == "free_completed":
            assert live.pop(entry["addr"]) == entry["size"]
    assert segments == {
        segment["address"]: segment["total_size"] for segment in snapshot["segments"]
    }
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            address += block["size"]
            if block["state"] == "active_allocated":
                assert live.pop(block["address"]) == block["requested_size"]
        assert address == segment["address"] + segment["total_size"]
    assert not live


def test_sites_tags_and_refusals_are_where_pytorch_has_them(export, recorded):
    output, summary = export(recorded)
    assert "simulated" in summary
    assert "for --device: 1" in summary
    assert {opcode.name for opcode, _, _ in pickletools.genops(output.read_bytes())} <= set(
        OPCODES.split()
    )
    entries = pickle.loads(output.read_bytes())["device_traces"][0]
    first = next(entry for entry in entries if entry["action"] == "alloc")
    assert first["frames"] == [{"filename": "my models/train.py", "line": 12, "name": ""}]
    assert first["user_metadata"] == "weights"
    assert [entry["size"] for entry in entries if entry["action"] == "oom"] == [1 << 30]


def test_any_text_and_any_number_unpickle(export, write):
    record = f"alloc 1 {1 << 31} tag=%ff{'é' * 200} stream={(1 << 64) - 1} device=2"
    text = f"tenure-trace 1\n{record}\nend\n"
    entry = pickle.loads(export(write(text))[0].read_bytes())["device_traces"][2][1]
    assert (entry["size"], entry["stream"]) == (1 << 31, (1 << 64) - 1)
    assert entry["user_metadata"] == "?" + "é" * 200


def test_it_works_in_a_pipe(tenure, export, recorded):
    command = [tenure.program, "export", "-", "-o", "-"]
    piped = subprocess.run(command, input=recorded.read_bytes(), capture_output=True, check=True)
    assert piped.stdout == export(recorded)[0].read_bytes()


def test_a_failed_export_loses_nothing(tenure, write, tmp_path):
    path = write(RMM)
    assert "it is the input" in tenure.refusal("export", path, "-o", path)
    earlier = tmp_path / "earlier.pickle"
    assert tenure.run("export", path, "-o", earlier)[0] == 0
    content = earlier.read_bytes()
    assert "unknown format" in tenure.refusal("export", write("x", "bad"), "-o", earlier)
    huge = write(f"tenure-trace 1\nalloc 1 {1 << 50}\nend\n", "huge")
    assert "too large to simulate" in tenure.refusal("export", huge, "-o", earlier)
    assert "No such file" in tenure.refusal("export", path, "-o", tmp_path / "no/out")
    assert (path.read_text(), earlier.read_bytes()) == (RMM, content)


def test_long_lists_come_in_batches_that_the_viewer_can_take(export, write):
    records = "".join(f"alloc {block} 512\n" for block in range(2500))
    content = export(write(f"tenure-trace 1\n{records}end\n"))[0].read_bytes()
    dicts = [0]  # since each open mark
    for opcode, _, _ in pickletools.genops(content):
        if opcode.name == "MARK":
            dicts.append(0)
        elif opcode.name in ("APPENDS", "SETITEMS"):
            assert dicts.pop() <= 1000
        elif opcode.name == "EMPTY_DICT":
            dicts[-1] += 1
    snapshot = pickle.loads(content)
    assert sum(entry["action"] == "alloc" for entry in snapshot["device_traces"][0]) == 2500
    assert len(snapshot["segments"][0]["blocks"]) == 2501
