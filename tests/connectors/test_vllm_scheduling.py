"""The connector under vLLM's scheduler. The workers check every byte that a model would read."""

import random
import time

import cpu_engine
import pytest
import tenure
from modelless import (
    CHUNKED,
    FULL,
    LATENT,
    NARROW_WINDOW,
    PROMPT,
    RECURRENT,
    WINDOW,
    Sequence,
    asynchronously,
    ranks,
)
from spy import Spy
from vllm.config import KVEventsConfig, KVTransferConfig, VllmConfig
from vllm.distributed.kv_events import BlockRemoved, BlockStored
from vllm.v1.request import RequestStatus

MODELS = {
    "full": (FULL, FULL),
    "window": (WINDOW, WINDOW),
    "hybrid": (FULL, WINDOW, WINDOW),
    "chunked": (FULL, CHUNKED),
    "two block sizes": (FULL, NARROW_WINDOW),
    "recurrent": (FULL, RECURRENT),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_second_engine_goes_on_from_what_the_first_saved(start, model):
    assert start(MODELS[model]).hit(PROMPT) == 0
    second = start(MODELS[model])
    assert second.hit(PROMPT) == 192
    if model != "recurrent":  # vLLM keeps a state only at some boundaries
        assert second.hit([*PROMPT[:140], 7]) == 128


def test_prompt_logprobs_read_no_cache_but_fill_it(start, log):
    engine = start()
    for _ in range(2):
        engine.submit(PROMPT, sampling={"prompt_logprobs": 1})
        engine.drain()
    assert "lookup" not in log.names()
    assert engine.counts["load_blocks"] == 0
    assert engine.hit(PROMPT) == 192


@pytest.mark.parametrize(("role", "hits"), [("kv_producer", [0, 192]), ("kv_consumer", [192, 0])])
def test_a_role_only_saves_or_only_loads(start, server, role, hits):
    config = KVTransferConfig(**cpu_engine.connector(server.spec) | {"kv_role": role})
    both, one = start(), start(kv_transfer_config=config)
    both.hit(PROMPT)
    one.hit(PROMPT[::-1])
    assert [one.hit(PROMPT), both.hit(PROMPT[::-1])] == hits


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"adjust": asynchronously},
        {"speculative_config": {"method": "ngram", "num_speculative_tokens": 3}},
    ],
    ids=["plain", "asynchronous", "speculative"],
)
def test_the_next_turn_of_a_chat_loads_the_answer_too(start, settings):
    engine = start(**settings)
    engine.hit(PROMPT, 57)  # the last token that is computed completes the eighth block
    assert engine.hit([*Sequence(PROMPT).tokens[:257], 7, 8]) == 256


@pytest.mark.parametrize("model", ["full", "hybrid"])
def test_a_hit_needs_the_block_of_every_rank(start, store, log, model):
    engine = start(MODELS[model], adjust=ranks(tensor=2, pipeline=2))
    engine.hit(PROMPT)
    log.calls.clear()
    assert engine.hit(PROMPT) == 192
    _, space, keys = [call for call in log.calls if call[0] == "lookup"][-1]
    assert store.erase(space, keys[4])
    assert engine.hit(PROMPT) == 128
    assert engine.counts["load_failed_blocks"] == 0


def test_every_pipeline_stage_saves_under_speculative_decoding(start):
    speculation = {"method": "ngram", "num_speculative_tokens": 3}
    engine = start(adjust=ranks(pipeline=2), speculative_config=speculation)
    assert [engine.hit(PROMPT), engine.hit(PROMPT)] == [0, 192]


def test_the_ranks_of_a_latent_attention_model_share_one_copy(start):
    engine = start((LATENT, LATENT), adjust=ranks(tensor=2))
    assert [engine.hit(PROMPT), engine.hit(PROMPT)] == [0, 192]
    assert (engine.counts["save_blocks"], engine.counts["load_blocks"]) == (6, 12)


def test_a_missing_window_shortens_the_hit(start, store, log):
    engine = start((FULL, WINDOW))
    engine.hit(PROMPT)
    log.calls.clear()
    engine.hit(PROMPT)
    ((_, space, window),) = [call for call in log.calls if call[0] == "peek"]
    assert store.erase(space, window[0])
    assert engine.hit(PROMPT) == 128


def test_a_request_that_waits_for_room_is_one_use(start, log):
    engine = start(num_gpu_blocks_override=17)
    engine.submit(list(range(450)), 20)
    engine.submit(PROMPT)
    engine.drain()
    assert log.names().count("lookup") == 2


@pytest.mark.parametrize("model", ["full", "hybrid", "recurrent"])
def test_loads_that_always_fail_cost_a_recomputation(start, log, model, monkeypatch):
    engine = start(MODELS[model], adjust=ranks(tensor=2))
    engine.hit(PROMPT)
    nowhere = tenure.Namespace("nowhere")
    monkeypatch.setattr(Spy, "load", lambda spy, _, *rest: spy.store.load(nowhere, *rest))
    assert engine.hit(PROMPT) == 0
    assert engine.counts["load_failed_blocks"] > 0


def test_a_server_that_dies_before_the_load_costs_a_recomputation(start, server, log):
    engine = start(MODELS["hybrid"])
    engine.hit(PROMPT)
    log.before_load = lambda *_: server.kill()
    assert engine.hit(PROMPT) == 0
    assert engine.core.reset_prefix_cache(reset_connector=True)
    assert engine.hit(PROMPT) == 0


def test_an_engine_starts_without_its_server_and_hits_once_that_is_back(start, server):
    server.kill()
    engine = start()
    assert engine.hit(PROMPT) == 0
    server.start()
    assert any(engine.hit(PROMPT) == 192 for _ in range(1000))


def test_a_server_that_comes_back_too_small_for_a_block_only_misses(start, server):
    engine = start()
    server.kill()
    server.start(host="4KiB")
    assert [engine.hit(PROMPT), engine.hit(PROMPT)] == [0, 0]


def test_a_request_that_is_aborted_while_it_loads_saves_nothing(start, log):
    engine = start(MODELS["hybrid"])
    engine.hit(PROMPT)
    engine.core.reset_prefix_cache()
    log.saved.clear()
    request = engine.submit(PROMPT)
    while request.status != RequestStatus.WAITING_FOR_REMOTE_KVS:
        engine.step()
    engine.core.abort_requests([request.request_id])
    engine.drain()
    assert log.saved == []


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("overlaps", [False, True], ids=["synchronous", "asynchronous"])
def test_slow_saves_amid_preemptions_and_aborts_store_no_wrong_byte(start, log, model, overlaps):
    log.delay, chance = 9, random.Random(1)
    engine = start(
        MODELS[model],
        adjust=asynchronously if overlaps else None,
        enable_prefix_caching=model == "recurrent" or overlaps,
        max_model_len=256,
        max_num_batched_tokens=40,
        num_gpu_blocks_override=11 if model in ("full", "window") else 20,
    )
    prompts = [[n] * 64 + [chance.randrange(2)] * chance.randrange(5, 60) for n in range(6)]
    requests = [engine.submit(prompt, 120) for prompt in prompts * 2]
    for request in chance.sample(requests, 3):
        for _ in range(40):
            engine.step()
        engine.core.abort_requests([request.request_id])
    engine.drain()
    assert any(request.num_preemptions for request in requests)
    assert all(engine.hit(Sequence(prompt).tokens[:180]) >= 64 for prompt in prompts)


def test_saves_that_never_end_give_their_blocks_up_to_requests(start, log):
    log.delay = 10**9
    engine = start(num_gpu_blocks_override=17)
    requests = [engine.submit([n] * 400) for n in range(3)]
    while not all(request.is_finished() for request in requests):
        engine.step()
    assert engine.counts["save_failed_blocks"] >= 12


def test_a_reset_succeeds_during_a_save_and_only_the_connectors_clears(start, log, server):
    log.delay = 50
    engine = start()
    for clears in (False, True):
        prompt = [clears + 1, *PROMPT]
        request = engine.submit(prompt)
        while not request.is_finished():
            engine.step()
        assert engine.core.reset_prefix_cache(reset_connector=clears)
        engine.drain()
        assert (server.stats()["blocks"] == 0) == clears
        assert engine.hit(prompt) == (0 if clears else 192)


def test_an_engine_that_may_sleep_in_its_users_process_leaves_no_save_behind(start, log, server):
    log.delay = 10**9
    engine = start(adjust=lambda config: setattr(config.model_config, "enable_sleep_mode", True))
    request = engine.submit(PROMPT)
    while not request.is_finished():
        engine.step()
    assert server.stats()["blocks"] == 6


@pytest.mark.parametrize("model", ["full", "recurrent"])
def test_with_a_drafter_a_block_hits_only_before_the_same_next_token(start, model, monkeypatch):
    monkeypatch.setattr(VllmConfig, "num_prefill_lookahead_tokens", 1)
    engine = start(MODELS[model])
    assert [engine.hit(PROMPT), engine.hit(PROMPT)] == [0, 192]
    assert engine.hit([*PROMPT[:192], 7, 8]) < 192


def test_events_name_blocks_as_vllm_does(start, store, log):
    events = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
    engine = start(adjust=ranks(tensor=2), kv_events_config=events)
    engine.hit(PROMPT)

    def announced(medium):
        stored = [e for e in engine.events if isinstance(e, BlockStored) and e.medium == medium]
        return [
            [item for e in stored for item in getattr(e, f)] for f in ("block_hashes", "token_ids")
        ]

    hashes, tokens = announced("CPU")
    assert (hashes, tokens) == (announced("GPU")[0], PROMPT[:192])

    assert store.erase(*log.saved[-1])
    while not (removed := engine.scheduler.connector.take_events()):
        time.sleep(0.001)
    assert removed == [BlockRemoved(hashes[-1:], medium="CPU", group_idx=0)]


def test_a_recurrent_model_without_checkpoints_is_refused(start):
    with pytest.raises(ValueError, match="--mamba-cache-mode align"):
        start((FULL, RECURRENT), enable_prefix_caching=False)
