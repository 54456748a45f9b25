"""The Python examples that need only the package and NumPy."""

import asyncio
import hashlib

import numpy as np
import tenure
from docs.pages import BLOCKS


def test_an_array_outlives_its_pool(capsys):
    array = BLOCKS["python/python.python"].run()["array"]
    assert capsys.readouterr().out == f"{4 * 1024 * 1024}\n"
    assert (array.shape, array.min()) == ((1024, 1024), 1)


def test_the_block_store_keeps_its_blocks_on_disk(capsys):
    names = BLOCKS["python/the-block-store.python"].run(np=np, tenure=tenure)
    assert capsys.readouterr().out == "1.0\n"
    with tenure.BlockStore([names["layout"], "disk(dir=kv-cache, size=1GiB)"]) as store:
        assert store.lookup(names["space"], [101, 102, 103]) == 2


def test_a_request_is_saved_and_loaded(capsys):
    example = BLOCKS["engine-calls/from-python.python"]
    example.run(asyncio=asyncio, hashlib=hashlib, np=np, tenure=tenure)
    assert capsys.readouterr().out == "[40]\n"


def test_blocks_outgrow_near_memory(capsys):
    names = BLOCKS["offloader/from-python.python"].run(np=np, tenure=tenure)
    assert capsys.readouterr().out == "0.0\n"
    stats = names["offloader"].stats()
    assert stats["live_bytes"] == 2 * stats["peak_reserved_bytes"]


def test_a_recording_replays():
    report = BLOCKS["python/recording-and-replay.python"].run(tenure=tenure)["report"]
    assert report["trace"]["peak_live_bytes"] == 64 * 1024 * 1024
    assert [(row["allocator"], row["fits"]) for row in report["results"]] == [
        ("torch", True),
        ("pool", True),
    ]
