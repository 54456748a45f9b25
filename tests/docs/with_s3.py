"""The examples of S3, against SeaweedFS on loopback."""

import os

import pytest
import seaweed
import tenure
from docs.pages import BLOCKS


@pytest.fixture(scope="module")
def endpoint(build):
    if not (build / "lib/libtenure_curl.so").exists():
        pytest.skip("libcurl is not installed; install libcurl4-openssl-dev")
    with seaweed.running(seaweed.find_weed() or pytest.skip(seaweed.MISSING)) as server:
        os.environ.update(seaweed.variables(), TENURE_TEST_ENDPOINT=server.endpoint)
        tenure.Bucket(f"{server.endpoint}/my-bucket").create()
        yield server.endpoint


@pytest.fixture
def bucket(endpoint):
    bucket = tenure.Bucket(f"{endpoint}/my-bucket/run-7")
    yield bucket
    for key in bucket.list():
        bucket.remove(key)


def test_cpp_puts_gets_and_copies(bucket, run_cpp):
    run_cpp("WithS3")
    assert bucket.get("weights") == b"0123456789"


def test_python_puts_gets_and_lists(bucket, endpoint):
    BLOCKS["s3/python.python"].run(endpoint=endpoint)
    assert bucket.get("notes") == b"hello"
