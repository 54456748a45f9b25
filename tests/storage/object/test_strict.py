"""Signatures and checksums on each libcurl, and Ctrl-C while a server is silent."""

import os
import subprocess
import sys

import pytest
import seaweed
import strict_s3
import tenure

MIB = 1 << 20
OTHERS = os.environ.get("TENURE_LIBCURL", "").split() or [
    *seaweed.PREFIX.glob("lib/libcurl.so.4"),
    *seaweed.PREFIX.glob("*/lib/libcurl.so.4"),
]

PROGRAM = r"""
import sys, tenure
bucket = tenure.Bucket(sys.argv[1] + "/c++ 20", part_size="5MiB", timeout=120)
keys = ["a+b", "a b", "a+c=d&e", "größe/~*'", "%2B"]
for key in keys:
    bucket.put(key, key.encode())
assert list(bucket.list()) == sorted(keys)
assert list(bucket.list("a+")) == ["a+b", "a+c=d&e"]
assert [bucket.get(key, 1) for key in keys] == [key.encode()[1:] for key in keys]
bucket.put("in+parts", bytes(5 << 20) + b"end")
assert bucket.get("in+parts", 5 << 20) == b"end"
bucket.put("empty", b"")
bucket.remove("a+b")
assert (bucket.size_of("empty"), bucket.size_of("a+b")) == (0, None)
print(open("/proc/self/maps").read())
"""


@pytest.fixture
def server():
    with strict_s3.Server() as server:
        yield server


@pytest.fixture
def bucket(server):
    return tenure.Bucket(server.url, part_size="5MiB", timeout=120)


@pytest.mark.parametrize("libcurl", ["", *sorted(map(str, OTHERS))])
def test_every_libcurl_is_understood_under_object_lock(server, libcurl):
    server.secret = "longer than a block of SHA-256/+" * 3
    variables = {"AWS_SECRET_ACCESS_KEY": server.secret, "AWS_SESSION_TOKEN": "a+b/c="}
    variables |= {"LD_PRELOAD": libcurl}
    command = [sys.executable, "-B", "-c", PROGRAM, server.url]
    maps = subprocess.check_output(command, env=os.environ | variables, text=True, timeout=200)
    assert not libcurl or os.path.realpath(libcurl) in maps


def test_the_server_does_check(server, bucket):
    server.secret = "another"
    with pytest.raises(tenure.AccessError, match="SignatureDoesNotMatch"):
        bucket.list()


def test_bytes_that_are_damaged_on_their_way_are_sent_again(server, bucket):
    server.damage.append(b"?")
    bucket.put("key", b"whole")
    assert (server.objects, server.log) == ({"key": b"whole"}, ["PUT", "PUT"])


def test_an_object_may_have_more_than_5_tib(bucket):
    assert bucket.open("key", "48TiB").size == 48 << 40
    with pytest.raises(tenure.InvalidArgumentError, match="the most is"):
        bucket.open("key", "49TiB")


@pytest.mark.parametrize(
    "call",
    [
        lambda bucket: bucket.put("key", b"small"),
        lambda bucket: bucket.get("key", 0, 11 * MIB),
        lambda bucket: bucket.list(),
        lambda bucket: bucket.size_of("key"),
        lambda bucket: bucket.remove("key"),
        lambda bucket: tenure.Source(f"s3(url={bucket.url})"),
    ],
)
def test_ctrl_c_ends_a_request(server, bucket, ctrl_c, call):
    server.stalled = {"GET", "HEAD", "PUT", "DELETE"}
    ctrl_c(lambda: call(bucket))
    server.stalled = set()
    bucket.put("key", b"later")
    assert bucket.get("key") == b"later"


@pytest.mark.parametrize("stalled", [{"PUT"}, {"PUT", "DELETE"}])
def test_ctrl_c_aborts_an_upload(server, bucket, ctrl_c, stalled):
    server.stalled = stalled
    ctrl_c(lambda: bucket.put("key", bytes(11 * MIB)), when=lambda: "PUT" in server.log)
    assert server.objects == {}
    assert server.log.count("DELETE") <= 1
    for _ in range(0 if "DELETE" in stalled else 10_000):  # the client need not have waited
        if server.uploads:
            server.closing.wait(0.01)
    assert bool(server.uploads) == ("DELETE" in stalled)
