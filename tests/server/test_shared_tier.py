"""A server after a store's own tiers, in a Python list."""

import numpy as np
import pytest
from tenure import BlockStatus, BlockStore, Layout, Namespace

SPACE = Namespace("served")
SIZE = 4096


@pytest.fixture
def spec(socket_path):
    return f"server(socket={socket_path})"


def cache_of(dtype, value=0):
    tensor = np.full((2, SIZE // 2), value, dtype)
    return tensor, Layout.strided([tensor])


def status_of(transfer):
    transfer.wait()
    return transfer.statuses[0]


def test_a_list_of_tiers_may_end_with_a_server(serve, spec):
    serve()
    with BlockStore([np.zeros((4, SIZE), np.uint8), spec], SIZE, stall=120) as writer:
        writer.put(SPACE, 1, b"a" * SIZE)
    with (
        BlockStore(["host(size=16KiB)", spec], SIZE, stall=120) as reader,
        reader.lease(SPACE, 1) as lease,
    ):
        assert bytes(lease.view()) == b"a" * SIZE


def test_a_leased_block_keeps_the_layout_that_the_server_has_it_in(serve, spec):
    serve()
    with BlockStore(spec) as writer:
        _, layout = cache_of(np.float16, 7)
        assert status_of(writer.save(SPACE, [1], layout, [0])) == BlockStatus.DONE
    with BlockStore(["host(size=16KiB)", spec], SIZE, stall=120) as reader:
        reader.lease(SPACE, 1).close()
        for dtype, status, value in (
            (np.int16, BlockStatus.MISSING, 0),
            (np.float16, BlockStatus.DONE, 7),
        ):
            tensor, layout = cache_of(dtype)
            assert status_of(reader.load(SPACE, [1], layout, [0])) == status
            assert (tensor[0] == value).all()
