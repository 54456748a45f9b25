"""Weights that change while an engine runs, and vLLM's resets."""

import pytest
from modelless import PROMPT
from tenure.connectors.vllm import _weights

OTHER_PROMPT = PROMPT[::-1]


def train(engine, change=lambda weight: weight.add_(0.3)):
    for worker in engine.executor.workers:
        change(worker.model[0].data)


def test_sleep_erases_nothing(start):
    engine = start()
    engine.hit(PROMPT)
    engine.core.sleep()
    engine.core.wake_up()
    assert start().hit(PROMPT) == 192
    assert engine.run(PROMPT) == 192


@pytest.mark.parametrize(
    "change",
    [lambda weight: weight[7].zero_(), lambda weight: weight.copy_(weight.roll(2048))],
    ids=["one value", "their order"],
)
def test_weights_that_change_during_a_pause_miss(start, change):
    engine = start()
    engine.hit(PROMPT)
    engine.core.pause_scheduler()
    train(engine, change)
    engine.core.resume_scheduler()
    assert engine.run(PROMPT) == 0
    assert start().hit(PROMPT) == 192


@pytest.mark.parametrize("first", [PROMPT, OTHER_PROMPT], ids=["loads", "saves"])
def test_weights_that_change_with_no_reset_neither_hit_nor_spoil_the_cache(start, first):
    engine = start(enable_prefix_caching=False)
    engine.hit(PROMPT)
    train(engine)
    request = engine.submit(first)
    engine.drain()
    assert engine.cached[request.request_id] == 0
    engine.run(OTHER_PROMPT)
    assert engine.run(OTHER_PROMPT) == 192
    assert start().hit(OTHER_PROMPT) == 0


def test_weights_that_change_under_a_paused_request_do_not_spoil_the_cache(start, monkeypatch):
    engine = start()
    engine.submit(PROMPT)
    engine.step()
    train(engine)
    monkeypatch.setattr(_weights, "_PAUSE", 0)
    engine.drain()
    assert start().hit(PROMPT) == 64


def test_new_weights_are_shared_only_once_vllm_has_dropped_its_old_blocks(start):
    busy, other = start(), start()
    busy.submit(PROMPT, 20)
    for _ in range(5):
        busy.step()
    train(busy)
    train(other)
    assert not busy.core.reset_prefix_cache()
    busy.run(PROMPT)
    assert other.hit(PROMPT) == 0
    assert busy.hit(PROMPT) == 192


def test_weights_that_cannot_be_found_miss_after_a_reset(start, monkeypatch):
    start().hit(PROMPT)
    monkeypatch.setattr(_weights, "WorkerBase", type("Renamed", (), {}))
    engine = start()
    assert engine.run(PROMPT) == 192
    assert engine.hit(PROMPT) == 0
    assert [start(load_format="dummy").run(PROMPT) for _ in range(2)] == [0, 0]
