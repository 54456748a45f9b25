"""`tenure kv`, as a user runs it."""

import gzip
import json
import os
import random
import resource
import subprocess

import pytest

REQUESTS = [[0, 1, 2], [0, 1, 3, 4], [5], [], [0, 1, 2, 6]]
HOST = "tiers(host(size=1MiB))"


def lines_of(requests):
    return "".join(json.dumps({"timestamp": 0, "hash_ids": ids}) + "\n" for ids in requests)


@pytest.fixture
def kv(tenure):
    def run(file, store=HOST, block="1KiB", stdin=b""):
        arguments = ["kv", file, "--store", store, "--block", block, "--json"]
        code, output, errors = tenure.run(*arguments, stdin=stdin)
        assert (code, errors) == (0, "")
        result = json.loads(output)
        assert result["wrong"] == 0
        return result

    return run


@pytest.fixture
def small(write):
    return write(lines_of(REQUESTS))


@pytest.fixture
def chats(write):
    """Conversations that grow from one system prompt."""
    choose, turns, requests = random.Random(1), [[0] for _ in range(12)], []
    for serial in range(1, 120):
        turn = choose.choice(turns)
        turn.append(serial)
        requests.append(list(turn))
    return write(lines_of(requests), "chats")


@pytest.mark.parametrize("block", [1, 1001, 4096])
def test_it_counts_the_leading_blocks_that_were_found(kv, small, block):
    result = kv(small, block=block)
    assert [result[name] for name in ("requests", "blocks", "hits", "puts")] == [5, 12, 5, 7]
    assert (result["block_bytes"], result["contents_checked"]) == (block, True)
    (tier,) = result["tiers"]
    assert (tier["capacity"], tier["hits"], tier["hit_rate"]) == (2**20 // block, 5, 5 / 12)
    assert result["bytes_per_second"] == pytest.approx(12 * block / result["seconds"])


def test_the_table_has_a_row_for_each_tier(tenure, small, tmp_path):
    store = f"tiers(host(size=1MiB), disk(dir={tmp_path}/d, size=1MiB), eviction=lru)"
    code, output, errors = tenure.run("kv", small, "--store", store, "--block", "1k")
    rows = [line.split() for line in output.splitlines()]
    assert (code, errors) == (0, "")
    assert output.startswith("5 requests for 12 blocks of 1.00 KiB, eviction=lru\n")
    assert rows[3][:5] == ["host", "1,024", "7", "5", "41.7%"]
    assert rows[4][:5] == ["disk", "1,024", "7", "0", "0.0%"]
    assert "Every hit had the right bytes" in output


def test_it_reads_gzip_standard_input_and_other_habits(kv, write):
    text = lines_of(REQUESTS)
    assert kv("-", stdin=gzip.compress(text.encode()))["hits"] == 5
    assert kv(write(text.replace("\n", "\r\n \r\n").strip().encode("utf-16")))["hits"] == 5
    assert kv(write(lines_of([[-5, 2**64 - 1], [2**64 - 5, -1]])))["hits"] == 2
    long = [2**60 + number for number in range(5000)]
    assert kv(write(lines_of([long, long])), block=8)["hits"] == 5000


def test_a_tier_without_bytes_counts_hits_and_says_that_it_checked_none(kv, small):
    result = kv(small, "tiers(null(size=1TiB))", "1GiB")
    assert (result["hits"], result["contents_checked"]) == (5, False)


def test_a_disk_serves_what_memory_has_lost_and_all_after_a_restart(kv, chats, tmp_path):
    disk = f"disk(dir={tmp_path}/d, size=1GiB)"
    first = kv(chats, f"tiers(host(size=1MiB), {disk})", "64KiB")
    assert first["hits"] == first["blocks"] - 120 == sum(tier["hits"] for tier in first["tiers"])
    assert all(tier["hits"] > 0 for tier in first["tiers"])
    again = kv(chats, f"tiers({disk})", "64KiB")
    assert again["hits"] == again["blocks"]


def test_damage_costs_hits_and_is_reported_and_healed(kv, chats, tmp_path):
    store = f"tiers(host(size=8KiB), disk(dir={tmp_path}/d, size=1MiB))"
    kv(chats, store)
    for file in (tmp_path / "d").iterdir():
        content = bytearray(file.read_bytes())
        for offset in range(len(content) // 2, len(content), len(content) // 11):
            content[offset] ^= 4
        file.write_bytes(content)
    result = kv(chats, store)
    assert result["hits"] < result["blocks"]
    assert min(result["lost"], result["tiers"][1]["errors"]) > 0
    assert "the index was damaged" in result["tiers"][1]["notes"][0]
    assert kv(chats, store)["hits"] == result["blocks"]


def test_a_full_disk_is_reported_and_the_run_goes_on(tenure, chats, tmp_path):
    store = f"tiers(host(size=8KiB), disk(dir={tmp_path}/d, size=1MiB))"
    done = subprocess.run(
        [tenure.program, "kv", chats, "--store", store, "--block", "1KiB"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        env=os.environ | {"LLVM_PROFILE_FILE": os.devnull},  # coverage counts exceed the limit
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Every hit had the right bytes" in done.stdout
    assert "Not every block was saved" in done.stdout
    assert "File too large" in done.stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it has no requests"),
        ('{"hash_ids": [1]}\n\n{"hash_ids": [1, ', "line 3: the JSON is cut short"),
        ('{"hash_ids": [1,, 2]}', "line 1: the JSON is damaged at column 17"),
        ('{"hash_ids": [1]}\n{"ids": [1]}', "line 2: there is no list 'hash_ids'"),
        ('{"hash_ids": 1}', "line 1: there is no list"),
        ('{"hash_ids": [1, "2"]}', "line 1: item 2 of 'hash_ids' is not a whole number"),
        ('{"hash_ids": [1.5]}', "line 1: item 1"),
        ('{"hash_ids": [18446744073709551616]}', "line 1: item 1"),
        ('{"hash_ids": [1e999]}', "line 1: a number is too large"),
        ("timestamp,hash_ids\n", "line 1: this is not a Mooncake request trace"),
    ],
)
def test_a_bad_trace_is_refused_before_a_tier_is_touched(tenure, write, tmp_path, text, words):
    file, store = write(text), f"tiers(disk(dir={tmp_path}/d, size=1MiB))"
    assert f"{file}: {words}" in tenure.refusal("kv", file, "--store", store, "--block", "1k")
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize(
    ("store", "block", "words"),
    [
        (HOST, "big", "--block: "),
        (HOST, "0", "--block: a block must have at least one byte"),
        (HOST, "2MiB", "--store: "),
        ("tiers(hots(size=1MiB))", "1k", "did you mean 'host'"),
        ("tiers(host(size=900TiB))", "1GiB", "--store: "),
        ("tiers(disk(dir=d))", "1k", "needs the key 'size'"),
    ],
)
def test_bad_arguments_are_named(tenure, small, store, block, words):
    assert words in tenure.refusal("kv", small, "--store", store, "--block", block)


def test_another_block_size_is_refused(tenure, kv, small, tmp_path):
    store = f"tiers(disk(dir={tmp_path}/d, size=1MiB))"
    kv(small, store)
    refusal = tenure.refusal("kv", small, "--store", store, "--block", "2k")
    assert "block size of 1024 bytes, not 2048" in refusal


@pytest.mark.parametrize(("capacity", "rate"), [(4000, 0.087), (10000, 0.212), (30000, 0.326)])
def test_lru_has_the_known_hit_rates_on_the_public_trace(kv, shared, capacity, rate):
    store = f"tiers(host(size={capacity * 64}), eviction=lru)"
    assert round(kv(shared / "kv/conversation.jsonl", store, 64)["hit_rate"], 3) == rate


@pytest.mark.parametrize(("capacity", "rate"), [(4000, 0.16), (10000, 0.24), (30000, 0.335)])
def test_the_default_eviction_beats_them(kv, shared, capacity, rate):
    store = f"tiers(host(size={capacity * 64}))"
    assert kv(shared / "kv/conversation.jsonl", store, 64)["hit_rate"] >= rate
