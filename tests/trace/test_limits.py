"""A file that passes a limit is refused there, and not at its end."""

import gzip
import pickle
import random
import re

import pytest

MIB = 1 << 20


def endless(start, filler, count):
    """Gzip members may be joined, so a large file takes no time to make."""
    return gzip.compress(start) + gzip.compress(filler) * count


def test_gzip_that_expands_too_far(tenure):
    packed = endless(b"tenure-trace 1\n", b"#" * 60_000 + b"\n", 100_000)
    code, _, errors = tenure.run("replay", "-", stdin=packed)
    found = re.search(r"byte (\d+): the gzip data expands more than 500 times", errors)
    assert code == 2
    assert int(found[1]) < len(packed) // 20


def test_gzip_that_holds_too_many_values(tenure, write):
    noise = b"C\xff" + random.Random(1).randbytes(255)
    path = write(endless(b"\x80\x04", noise + b"N0" * 100_000, 1000))
    assert "more than 64 values for each of its bytes" in tenure.refusal("replay", path)


def test_a_file_that_is_too_large(tenure, write):
    path = write(b"tenure-trace 1\n")
    with path.open("r+b") as file:
        file.truncate((64 << 30) + 1)
    refusal = tenure.refusal("replay", path)
    path.unlink()
    assert "larger than 64.00 GiB" in refusal


@pytest.mark.parametrize(
    "content",
    [b"[" * MIB, b'{"a":' * MIB, b"\x80\x04" + b"(" * MIB, b"\x80\x04" + b"]" * 300 + b"a" * 299],
    ids=["lists", "dicts", "marks", "appends"],
)
def test_nesting(tenure, write, content):
    found = re.search(
        r"byte (\d+): it is nested more than 200 deep", tenure.refusal("replay", write(content))
    )
    assert int(found[1]) < 1100


def test_nesting_at_the_limit_is_read(tenure, write):
    path = write('{"segments": [], "more": ' + "[" * 199 + "]" * 199 + "}")
    assert tenure.replay(path)["trace"]["allocations"] == 0


def history_of(frames):
    entries = [
        {"action": "alloc", "addr": 512 * i, "size": 1, "frames": frames} for i in range(1000)
    ]
    return pickle.dumps({"device_traces": [entries]})


def test_a_shared_stack_costs_nothing(tenure, write):
    frames = [{"filename": "a.py", "name": "f", "line": line} for line in range(2000)]
    assert (
        tenure.replay(write(history_of(frames)), "--allocator", "torch")["trace"]["allocations"]
        == 1000
    )


def test_a_cycle_and_an_exponential_tree_are_harmless(tenure, write):
    tree = []
    for _ in range(100):
        tree = [tree, tree]
    tree.append(tree)
    assert (
        tenure.replay(write(history_of(tree)), "--allocator", "torch")["trace"]["allocations"]
        == 1000
    )


def test_frames_that_share_a_long_name(tenure, write):
    name = "f" * 5000
    frames = [{"filename": name, "name": name, "line": line} for line in range(1000)]
    assert "shared references expand" in tenure.refusal("replay", write(history_of(frames)))
