"""The block store on a framework's tensors, with no stream given. The stand-in reports any race."""

import lenders
import pytest
import tenure
from lenders import SIZE

SPACE = tenure.Namespace("model")


@pytest.fixture(params=[*lenders.NAMING, lenders.Dlpack])
def lent(request, cuda, monkeypatch):
    return lenders.make(request.param, cuda, monkeypatch)


@pytest.fixture(params=["layout", "tensor", "second"])
def store(request, lent):
    """The tensor is its only slot on the device, and `tier` is where that is."""
    layout = tenure.Layout.contiguous(lent.tensor, layers=1, parts=1, part_size=SIZE)
    lent.write(2)
    tiers = [lent.tensor if request.param == "tensor" else layout, "host(size=1MiB)"]
    with tenure.BlockStore(tiers[::-1] if request.param == "second" else tiers, SIZE) as opened:
        yield opened, int(request.param == "second")


def saved(store, key, tier):
    store.flush()
    with store.lease(SPACE, key, tier=tier) as lease:
        return set(lease.view().tobytes())


def test_a_put_and_a_lease_s_copy_lie_between_the_framework_s_kernels(lent):
    with tenure.BlockStore("tiers(cuda:0(size=1MiB), host(size=1MiB))", SIZE) as store:
        view = tenure.borrow(lent.tensor)
        store.put(SPACE, 1, view)
        lent.write(2)
        store.put(SPACE, 2, lent.tensor)
        lent.write(3)
        with store.draft() as draft:
            draft.copy_from(view)
            lent.write(4)
            store.publish(draft, SPACE, 3).close()
        for key in [1, 2, 3]:
            with store.lease(SPACE, key) as lease:
                lent.write(9)
                lease.copy_to(view)
            assert (lent.read(), saved(store, key, 1)) == (key, {key})


def test_a_draft_is_saved_after_its_kernel(lent, store):
    store, tier = store
    for key in [3, 4]:
        with store.draft(tier=tier) as draft:
            lent.switch()
            lent.write(key)
            store.publish(draft, SPACE, key).close()
        assert saved(store, key, 1 - tier) == {key}


def test_a_slot_is_not_reused_under_the_framework_s_work(lent, store, cuda):
    store, tier = store
    sink = tenure.Source("cuda:0").allocate(SIZE)
    for key in [3, 4]:
        store.put(SPACE, key, bytes([key]) * SIZE)
    with store.lease(SPACE, 3, tier=tier):
        lent.switch()
        cuda.call("cuMemcpyAsync", sink.address, lent.address, SIZE, lent.stream)
    with store.lease(SPACE, 4, tier=tier):
        assert lent.read() == 4
    assert set(sink.tobytes()) == {3}
    draft = store.draft(tier=tier)
    lent.write(9)
    del draft
    if type(lent) is not lenders.Dlpack:  # only a call can ask such a producer
        assert saved(store, 3, tier) == {3}


def test_views_of_slots_and_layouts_are_ordered_too(lent, store):
    store, tier = store
    with store.draft(tier=tier) as draft:
        lent.switch()
        lent.write(3)
        draft.view().fill(4)
        assert lent.read() == 4
        lent.write(3)
        draft.copy_from(b"\5" * SIZE)
        assert lent.read() == 5
    layout = tenure.Layout.contiguous(lent.tensor, layers=1, parts=1, part_size=SIZE)
    lent.write(6)
    assert set(layout.block(0).tobytes()) == {6}
