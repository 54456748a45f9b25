"""What an engine asks of a store besides its bytes: long keys, several sizes, peeks and events."""

import hashlib
import pickle

import pytest
import tenure
from tenure import BlockEvent, BlockStatus

SPACE = tenure.Namespace("model")
DIGEST = hashlib.sha256(b"tokens").digest()


@pytest.fixture
def store():
    with tenure.BlockStore("tiers(host(size=64KiB))") as opened:
        yield opened


def test_all_the_bytes_of_a_long_key_count(store):
    store.put(SPACE, DIGEST, b"block")
    same = [DIGEST.hex(), DIGEST.hex().upper(), tenure.block_key(DIGEST)]
    same += [bytearray(DIGEST), memoryview(DIGEST)]
    others = [DIGEST[:16], DIGEST[:-1] + b"\0"]
    assert store.contains(SPACE, same + others) == [True] * 5 + [False] * 2
    assert [tenure.block_key(key) for key in ("0102", -1, 2**127)] == [0x201, 2**64 - 1, 2**127]


@pytest.mark.parametrize("key", ["abc", "0x12", "\N{SNOWMAN}a", "\ud800", "00" * 65, bytes(65)])
def test_a_bad_key_is_refused(key):
    with pytest.raises(ValueError, match=r"key|surrogate"):
        tenure.block_key(key)


def test_a_put_says_why_it_stored_nothing():
    with tenure.BlockStore("tiers(host(size=1))", 1) as store:
        assert store.put(SPACE, 1, b"a") is True
        assert store.put(SPACE, 1, b"a", with_status=True) is BlockStatus.ALREADY_STORED
        assert store.put(SPACE, 2, b"b", parent=1, with_status=True) is BlockStatus.NO_ROOM
        assert store.put(SPACE, 2, b"b", parent=1) is False


def test_a_peek_is_not_a_use(store):
    store.put(SPACE, 1, b"block")
    assert (store.peek(SPACE, [1, 2]), store.stats()[0]["hits"]) == (1, 0)
    assert (store.lookup(SPACE, [1, 2]), store.stats()[0]["hits"]) == (1, 1)


def test_sizes_share_the_tiers_and_are_cleared_and_closed_together(store):
    small, large = store.with_block_size(4), store.with_block_size("1KiB")
    assert (store.block_size, small.block_size, large.block_size) == (0, 4, 1024)
    assert small.put(SPACE, 1, b"four")
    assert large.put(SPACE, 1, bytes(1024))
    assert [store.stats()[0][name] for name in ("size_bytes", "used_bytes")] == [2**16, 1028]
    assert (small.clear(SPACE), large.lookup(SPACE, [1])) == (2, 0)
    large.close()
    assert (store.closed, small.closed) == (True, True)
    with pytest.raises(ValueError, match="closed"):
        small.with_block_size(8)


def test_a_store_stays_open_until_its_last_size_is_dropped():
    sized = tenure.BlockStore("tiers(host(size=64KiB))").with_block_size(4)
    sized.with_block_size(8)
    assert sized.put(SPACE, 1, b"four")


def test_events_and_namespaces_can_be_sent_to_another_process(store):
    with store.subscribe() as events:
        store.put(SPACE, DIGEST, b"block", parent=7)
        store.erase(SPACE, DIGEST)
        stored, evicted = pickle.loads(pickle.dumps(events.take()))
        assert events.take() == []
    assert stored == BlockEvent("stored", SPACE, tenure.block_key(DIGEST), 7, 5)
    assert (evicted.kind, evicted.key) == ("evicted", stored.key)
    assert pickle.loads(pickle.dumps(BlockStatus.MISSING)) is BlockStatus.MISSING
    with pytest.raises(ValueError, match="closed"):
        events.take()
