"""Each format gives the same figures however it is saved and however it arrives."""

import gzip
import json
import os
import pickle
import pty
import select
import subprocess

import pytest

RMM = """Thread,Time,Action,Pointer,Size,Stream
7,23:59:59.999990,free,0x7f0000200000,300,0
7,23:59:59.999995,allocate,0x7f0000000000,1048576,0
8,00:00:00.000005,allocate,0x7f0000100000,5000,55aa
7,00:00:00.000010,allocate failure,(nil),99999999999,0
7,00:00:00.000020,free,0x7f0000000000,1048576,0x0
"""
OWN = "tenure-trace 1\nalloc 1 1048576\nalloc 2 5000\nfree 1\nalloc 3 300\nend\n"


def memory(time, address, size, device=0):
    place = {"Device Type": int(device >= 0), "Device Id": device}
    return {
        "ph": "i",
        "name": "[memory]",
        "ts": time,
        "args": {**place, "Addr": address, "Bytes": size},
    }


EVENTS = [memory(3, 2, 5000), memory(1, 9, -300), memory(2, 1, 1048576), memory(4, 1, -1048576)]
BLOCKS = [
    {"size": size, "requested_size": size, "state": "active_allocated"}
    for size in (1048000, 5000, 576)
]
SEGMENTS = [{"address": 1 << 40, "total_size": 1053576, "blocks": BLOCKS}]
TEXTS = {
    "RMM log": RMM,
    "own": OWN,
    "profile": json.dumps({"traceEvents": EVENTS}, indent=1),
    "bare events": json.dumps(EVENTS, indent=1),
    "snapshot": json.dumps({"segments": SEGMENTS, "device_traces": [[]]}, indent=1),
    "bare segments": json.dumps(SEGMENTS, indent=1),
}
FIGURES = [3, 1053576]


@pytest.fixture
def figures(tenure, write):
    def read(content, *arguments, piped=False):
        source = ["-"] if piped else [write(content)]
        report = tenure.replay(
            *source, "--allocator", "torch", *arguments, stdin=content if piped else b""
        )
        return [report["trace"]["allocations"], report["trace"]["peak_live_bytes"]]

    return read


@pytest.mark.parametrize("name", TEXTS)
def test_text_reads_the_same_however_it_is_saved(figures, name):
    text = TEXTS[name]
    plain = text.encode()
    for content in [
        plain,
        ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        ("\ufeff" + text).encode("utf-16-le"),
        ("\ufeff" + text).encode("utf-16-be"),
        "\n" + text.replace("\n", "\n\n").upper(),
        gzip.compress(plain[:50]) + gzip.compress(plain[50:]) + bytes(20),
    ]:
        assert figures(content) == FIGURES
    assert figures(gzip.compress(plain), piped=True) == FIGURES


@pytest.mark.parametrize("name", ["RMM log", "own"])
@pytest.mark.parametrize("title", ["Run of 3 May", "[INFO] free memory, by time", "<run 3>"])
def test_a_title_may_stand_above_the_header(figures, name, title):
    assert figures(f"{title}\n\n{TEXTS[name]}") == FIGURES


@pytest.mark.parametrize("separator", ",;\t")
def test_an_rmm_log_may_come_from_a_spreadsheet(figures, separator):
    rows = [
        separator.join(f'"{cell}"' for cell in reversed(row.split(","))) for row in RMM.splitlines()
    ]
    assert figures(f"\r\n{separator * 5}\r\n".join(rows)) == FIGURES


def test_a_pickle_arrives_on_standard_input(figures):
    assert figures(pickle.dumps(SEGMENTS), piped=True) == FIGURES


def test_a_character_may_straddle_two_reads(figures):
    for padding in range(3):
        text = "\ufeff" + json.dumps(
            {"x": "a" * padding + "\U0001f600" * 70_000, "traceEvents": EVENTS}, ensure_ascii=False
        )
        assert figures(text.encode("utf-16-le")) == FIGURES


def test_the_cpu_is_a_device_of_a_profile(tenure, write, figures):
    text = json.dumps([*EVENTS, memory(1, 1, 64, device=-1)])
    assert figures(text) == FIGURES
    assert figures(text, "--device", "CPU") == [1, 64]
    assert "nothing on device 3, only on device cpu, 0" in tenure.refusal(
        "replay", write(text), "--device", 3
    )


def test_a_slow_read_shows_progress_on_a_terminal_and_erases_it(tenure):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [tenure.program, "replay", "-", "--allocator", "torch"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        process.stdin.write(b"tenure-trace 1\n")
        for _ in range(600):
            process.stdin.write((b"#" * 1023 + b"\n") * 256)
            if select.select([screen], [], [], 0.1)[0]:
                break
        process.stdin.write(b"end\n")
    assert process.returncode == 0
    os.write(terminal, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(b"\r\x1b[Kreading: ")
    assert shown.endswith(b"\r\x1b[K$")


HEADER = RMM.splitlines()[0] + "\n"
MISTAKES = {
    "line 1: the header has no column 'Size'": RMM.replace("Size", "Bytes"),
    "line 2: unknown Action 'fre?[2J??'; did you mean": HEADER
    + "1,1,fre\x1b[2J\x9b\u202e,0x1,1,0\n",
    "line 2: Pointer 'here' is not a hexadecimal": HEADER + "1,1,free,here,1,0\n",
    "line 2: Size '-1' is not between": HEADER + "1,1,free,0x1,-1,0\n",
    "line 2: Size is empty": HEADER + "1,1,free,0x1\n",
    "byte 40: the JSON is cut short": TEXTS["profile"][:40],
    "byte 19: the JSON is damaged": '{"traceEvents": [{}x]}',
    "neither a profiler trace nor": '[{"loss": 1}]',
    "traceEvents[1]: 'Bytes' is missing": json.dumps(EVENTS[:2]).replace('"Bytes": -', '"B": -'),
    "traceEvents[0]: 'ts' is missing": json.dumps([memory(None, 1, 1)]),
    "traceEvents[0]: 'Bytes' is not a whole number": json.dumps([memory(1, 1, 0.5)]),
    "profile_memory=True": json.dumps([{"ph": "X", "name": "aten::mm"}]),
    "JSON under a line of other text": "rank 0:\n" + TEXTS["profile"],
    "an RMM log without its header": RMM.removeprefix(HEADER),
    "RMM's first interface": "Event Type,Device ID,Address,Stream,Size (bytes)\n",
    "gzipped twice": gzip.compress(gzip.compress(OWN.encode())),
    "an export of version 2": pickle.dumps({"segments": [], "tenure": {"version": 2}}),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_with_its_place(tenure, write, words):
    path = write(MISTAKES[words])
    refusal = tenure.refusal("replay", path)
    assert refusal.startswith(f"tenure: {path}: ")
    assert words in refusal


@pytest.mark.parametrize("word", ["N/A", "inf", "-nan", "NaN", "-Infinity"])
def test_a_value_that_json_lacks_counts_as_no_number(tenure, write, figures, word):
    text = json.dumps([{"ph": "X", "args": {"a": "?", "b": "?"}}, *EVENTS]).replace('"?"', word)
    assert figures(text) == FIGURES
    refusal = tenure.refusal("replay", write(text.replace("5000", word)))
    assert "'Bytes' is not a whole number" in refusal


def test_pinned_memory_is_another_device_of_a_snapshot(tenure, write, figures):
    block = {"size": 64, "requested_size": 64, "state": "active_allocated"}
    content = pickle.dumps(
        {
            "segments": SEGMENTS,
            "host_segments": [{"device": -1, "address": 8, "total_size": 64, "blocks": [block]}],
            "host_traces": [{"action": "alloc", "addr": 8, "size": 64, "pool_id": (0, 0)}],
        }
    )
    assert figures(content) == FIGURES
    assert figures(content, "--device", "cpu") == [1, 64]
    assert len(tenure.replay(write(content))["trace"]["other_devices"]) == 1


@pytest.mark.parametrize(
    "name",
    ['text = ", ".join(names)', '{"a": "b", "c": 1}', '"', 'k": ["', 'a", "pid": 3, "x', "dir/"],
)
@pytest.mark.parametrize("padding", [0, 20_000, 65_400])
def test_a_name_may_have_any_quotes(figures, name, padding):
    """Laid out as the profiler does, which also spoils the escapes in metadata."""
    name = "y" * (padding // 2) + name
    content = f"""{{
      "note": "a/", /"b",
      "padding": "{"x" * padding}",
      "traceEvents": [
      {{
        "ph": "X", "cat": "user_annotation", "name": "{name}", "pid": 1, "tid": 1,
        "ts": 0, "dur": 9
      }},
      {json.dumps(EVENTS)[1:]}}}"""
    assert figures(content) == FIGURES
