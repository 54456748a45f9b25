"""Against a real S3 server, which checks every signature."""

import contextlib
import json
import os
import random
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import seaweed
from tenure import (
    AccessError,
    BlockStore,
    Bucket,
    InvalidArgumentError,
    Namespace,
    NotFoundError,
    OutOfBoundsError,
    Source,
    TransferError,
    copy,
    open_allocator,
)

MIB = 1 << 20
ODD_KEYS = [
    "a b",
    " edge ",
    "größe/模型 😀",
    "a+b=c&d",
    "100%",
    "%2F",
    "q?x#y",
    "<'\">",
    "~!*(),;:@$[]",
    "\x01\t\r\n",
    "...",
]


@pytest.fixture(scope="module")
def server():
    with seaweed.running(seaweed.find_weed() or pytest.skip(seaweed.MISSING)) as server:
        for _ in range(2):
            Bucket(f"{server.endpoint}/bucket").create()
        yield server


@pytest.fixture
def url(server, request):
    return f"{server.endpoint}/bucket/{request.node.originalname}"


@pytest.fixture
def bucket(url):
    return Bucket(url, part_size="5MiB", timeout=120)


def run(program, *arguments, **variables):
    command = [sys.executable, "-B", "-c", textwrap.dedent(program), *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=200)


def test_put_get_and_remove(bucket):
    bucket.put("k", b"0123456789")
    bucket.put("empty", b"")
    assert (bucket.get("k"), bucket.get("k", 7), bucket.get("k", 2, 3)) == (
        b"0123456789",
        b"789",
        b"234",
    )
    assert (bucket.get("empty"), bucket.size_of("empty"), bucket.get("k", 10, 0)) == (b"", 0, b"")
    room = bytearray(4)
    bucket.get_into("k", room, 6)
    assert room == b"6789"
    with pytest.raises(AccessError):
        bucket.get_into("k", b"read-only")
    for key, offset, size in [("k", 8, 3), ("k", 10, 1), ("k", 11, None), ("empty", 0, 1)]:
        with pytest.raises(OutOfBoundsError):
            bucket.get(key, offset, size)
    bucket.remove("k")
    bucket.remove("k")
    assert bucket.list() == {"empty": 0}
    with pytest.raises(NotFoundError, match="NoSuchKey"):
        bucket.get("k", 0, 1)


@pytest.mark.parametrize("libcurl", ["the system's", "a later one"])
def test_odd_keys_are_signed_right(url, libcurl):
    later = os.environ.get("TENURE_LIBCURL", seaweed.PREFIX / "lib/libcurl.so.4")
    if libcurl == "a later one" and not os.path.exists(later):
        pytest.skip(f"there is no {later}; TENURE_LIBCURL names another")
    program = """
        import ctypes, json, sys, tenure
        bucket = tenure.Bucket(sys.argv[1], part_size="5MiB", timeout=120)
        keys = json.loads(sys.argv[2])
        for key in keys:
            bucket.put(key, key.encode())
        assert list(bucket.list()) == sorted(keys), bucket.list()
        for key in keys:
            assert bucket.get(key, 1) == key.encode()[1:]
            assert bucket.list(key) == {key: len(key.encode())}
        bucket.put(keys[2], bytes(5 << 20) + b"end")
        assert bucket.get(keys[2], 5 << 20) == b"end"
        for key in keys:
            bucket.remove(key)
        assert bucket.list() == {}
        print(open("/proc/self/maps").read())
    """
    preload = {"LD_PRELOAD": str(later)} if libcurl == "a later one" else {}
    maps = run(program, f"{url}/pré fixe", json.dumps(ODD_KEYS), **preload)
    assert (os.path.realpath(later) in maps) == bool(preload)


def test_a_listing_of_several_pages(bucket):
    keys = [f"page é+/{number:04} &" for number in range(2003)]  # a page has 1,000
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: bucket.put(key, b""), keys))
    assert list(bucket.list("page é+/")) == keys


def test_a_large_object_goes_in_parts_through_a_disk(bucket, tmp_path):
    data = random.Random(1).randbytes(21 * MIB + 5)
    disk = Source(f"disk(dir='{tmp_path}')").allocate(len(data))
    copy(disk, data)
    copy(bucket.open("large", len(data)), disk)
    assert bucket.get("large") == data
    assert bucket.open("large").view(5 * MIB - 2, 4).tobytes() == data[5 * MIB - 2 :][:4]


def test_wrong_credentials_are_refused_and_never_shown(url, server, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-wrong")
    with pytest.raises(AccessError, match="SignatureDoesNotMatch") as refused:
        Bucket(url).put("k", bytes(8 * MIB))
    assert "hush" not in f"{refused.value} {Bucket(url)}"
    with pytest.raises(AccessError, match="403"):
        Bucket(url, anonymous=True).list()

    (tmp_path / "file").write_text(
        f"[p]\naws_access_key_id = {seaweed.KEY_ID}\naws_secret_access_key = {seaweed.SECRET}\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "file"))
    assert Bucket("s3://bucket/none", endpoint=server.endpoint, profile="p").list() == {}
    with pytest.raises(NotFoundError, match="NoSuchBucket"):
        Source(f"s3(url={server.endpoint}/missing, profile=p)")


def test_a_cache_stands_on_the_source(url, bucket):
    with open_allocator(f"cache(s3(url={url}))") as cache, cache.allocate(5) as buffer:
        copy(buffer, b"hello")
        assert (buffer.place, buffer.view(1, 3).tobytes()) == ("object", b"ell")
        assert list(bucket.list().values()) == [5]
        with pytest.raises(InvalidArgumentError, match="written whole"):
            buffer.view(1, 3).fill(0)
    assert bucket.list() == {}


def test_doctor_tries_only_the_bucket_that_it_is_given(tenure, url, server, bucket, monkeypatch):
    def finding(*arguments):
        rows = json.loads(tenure.run("doctor", "--json", *arguments)[1])["backends"]
        return next((row["usable"], row["detail"]) for row in rows if row["name"] == "s3")

    assert finding("--s3", url) == (True, f"tried in {url}")
    assert bucket.list() == {}
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert finding() == (True, "libcurl works; to try a bucket, give --s3 URL")
    usable, detail = finding("--s3", "s3://bucket")
    assert (usable, "SignatureDoesNotMatch" in detail) == (False, True)


def test_the_command_never_repeats_a_secret_from_a_spec(tenure, url, example):
    for source in [f"s3(url={url.replace('//', '//id:hush@')})", f"S3 (url={url}, secret=hush)"]:
        assert "hush" not in tenure.refusal("replay", example, "--allocator", f"pool({source})")
        assert "hush" not in tenure.refusal("run", "--allocator", f"pool({source})", "--", "true")


def block(key):
    return random.Random(key).randbytes(4096)


def holds_right_bytes(store, key):
    lease = store.try_lease(Namespace("model"), key)
    if lease is not None:
        with lease:
            assert lease.view().tobytes() == block(key)
    return lease is not None


def test_processes_share_blocks(url):
    spec = f"tiers(host(size=160KiB), s3(url={url}, timeout_ms=400000), stall_ms=400000)"
    writer = """
        import random, sys, tenure
        with tenure.BlockStore(sys.argv[1], 4096) as store:
            for key in range(int(sys.argv[2]), int(sys.argv[2]) + 40):
                store.put(tenure.Namespace("model"), key, random.Random(key).randbytes(4096))
            store.flush()
    """
    with BlockStore(spec, 4096) as store, ThreadPoolExecutor(3) as threads:
        writers = [threads.submit(run, writer, spec, first) for first in (0, 0, 20)]
        while not all(one.done() for one in writers):
            holds_right_bytes(store, random.randrange(60))
            time.sleep(0.005)
        assert [one.result() for one in writers] == [""] * 3
        assert store.lookup(Namespace("model"), range(70)) == 60
        assert store.lookup(Namespace("another"), range(70)) == 0
        assert all(holds_right_bytes(store, key) for key in range(60))
        assert store.stats()[1]["errors"] == 0


def test_a_store_outlives_a_server_that_is_killed(url, server):
    spec = f"tiers(host(size=64KiB), s3(url={url}, timeout_ms=400000, retries=1))"
    with BlockStore(spec, 4096) as store:
        server.kill()
        try:
            store.put(Namespace("model"), 1, block(1))
            assert (holds_right_bytes(store, 1), holds_right_bytes(store, 2)) == (True, False)
            with pytest.raises(TransferError):
                store.flush()
        finally:
            server.start()
        for _ in range(1000):
            with contextlib.suppress(TransferError):
                store.flush()
                break
            time.sleep(0.1)
    with BlockStore(spec, 4096) as store:
        assert holds_right_bytes(store, 1)
