import collections
import gzip
import os
import pickle
import struct

import pytest

TRACE = b"tenure-trace 1\nalloc 1 5\nend\n"


def history(*entries):
    return pickle.dumps({"segments": [], "device_traces": [list(entries)]})


def damaged_gzip():
    packed = bytearray(gzip.compress(history()))
    packed[-6] ^= 1
    return bytes(packed)


def expanding():
    blocks = [{"size": 512, "state": "inactive"}] * 20_000
    return pickle.dumps({"segments": [{"address": 0, "total_size": 1, "blocks": blocks}] * 20_000})


FILES = {
    "the file is empty": b"",
    "byte 0: unknown format": b"\x7fELF\x02\x01",
    "profile_memory=True": b'{"traceEvents": []}',
    "which is for 'tenure plan'": b"id,lower,upper,size\na,0,1,5\n",
    "which is for 'tenure kv'": b'{"timestamp": 0, "hash_ids": [1]}\n{"hash_ids": [2]}\n',
    "it is a zip archive": b"PK\x03\x04",
    "the pickle is cut short": history()[:-5],
    "the gzip data is cut short": gzip.compress(TRACE)[:-9],
    "the gzip data is damaged": damaged_gzip(),
    "line 2: the trace is cut short": TRACE[:-4],
    "line 1: a trace starts with": b"alloc 2 5\n" + TRACE,
    "not a PyTorch memory snapshot": pickle.dumps({"weights": [1, 2]}),
    "names the class or function 'collections.OrderedDict'": pickle.dumps(
        collections.OrderedDict()
    ),
    "device_traces[0][0]: 'size' is missing": history({"action": "alloc", "addr": 1}),
    "'size' is not a whole number": history({"action": "alloc", "addr": 1, "size": -1}),
    "'action' is missing": history(7),
    "'segments' is not a list": pickle.dumps({"segments": 3}),
    "a reference is out of range": b"\x80\x04Nr" + struct.pack("<I", 0xFFFFFFFF) + b".",
    "a text claims more than": b"\x80\x04X\xff\xff\xff\xff",
    "shared references expand": expanding(),
    "nested more than 200 deep": b"\x80\x04N" + b"\x85" * 500_000 + b".",
}


@pytest.mark.parametrize("words", FILES)
def test_a_bad_file_gets_one_line_with_its_name_and_cause(tenure, write, words):
    path = write(FILES[words])
    refusal = tenure.refusal("replay", path, "--json")
    assert refusal.startswith(f"tenure: {path}: ")
    assert words in refusal


def test_a_missing_file_and_a_folder(tenure, tmp_path):
    assert "no?such: cannot open it: No such file" in tenure.refusal(
        "replay", tmp_path / "no\nsuch"
    )
    assert "Is a directory" in tenure.refusal("replay", tmp_path)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_runs_nothing(tenure, write, tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    refusal = tenure.refusal("replay", write(pickle.dumps({"segments": MakesAFolder()}, protocol)))
    assert ("mkdir" if protocol >= 2 else "protocol 2 or later") in refusal
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--allocator", "pool(sim, limt=1g)"], "column 11: 'pool' has no key 'limt'; did you"),
        (["--allocator", "troch"], "did you mean 'torch'?"),
        (["--allocator", "expandable"], "did you mean 'torch-expandable'?"),
        (["--allocator", "torch(sim)"], "takes no arguments"),
        (["--capacity", "lots"], "--capacity: 'lots' is not a size"),
        (["--passes", "0"], "--passes: '0' is not a whole number from 1"),
        (["--device", "-1"], "--device"),
        (["--fast"], "unknown option '--fast'; see 'tenure replay --help'"),
        (["--capcity", "3g"], "unknown option '--capcity'; did you mean '--capacity'?"),
        (["--capacity", "24", "GB"], "one word too many, 'GB'"),
        (["--device", "cuda:3"], "nothing on device 3"),
        (["--html", "-"], "--html: cannot write '-'"),
    ],
)
def test_bad_arguments(tenure, write, arguments, words):
    assert words in tenure.refusal("replay", write(TRACE), *arguments)


def test_bad_usage(tenure):
    assert "name a command" in tenure.refusal()
    assert "unknown command 'reply'; did you mean 'replay'?" in tenure.refusal("reply", "file")
    assert "did you mean '--store'?" in tenure.refusal("kv", "file", "--stor=tiers")
    assert "--record: cannot write '-'" in tenure.refusal("run", "--record", "-", "--", "true")
    assert "FILE is required" in tenure.refusal("replay")
