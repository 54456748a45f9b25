"""The tier, made by vLLM's factory and driven by its tiering manager."""

import json
import time
import uuid

import pytest
import tenure
from docs.pages import BLOCKS
from vllm.v1.kv_offload import config as offloading
from vllm.v1.kv_offload.base import LookupResult, ReqContext, ScheduleEndContext, make_offload_key
from vllm.v1.kv_offload.factory import OffloadingSpecFactory

CHUNK = 8192
KEYS = [make_offload_key(bytes([n]) * 32, 0) for n in range(4)]


class Offloading:
    def __init__(self, store, model="model"):
        documented = json.loads(BLOCKS["vllm/below-vllms-own-offloading.json"].text)
        extra = documented["kv_connector_extra_config"]
        extra["secondary_tiers"][0]["store"] = store
        config = offloading.OffloadingConfig(
            groups=(offloading.OffloadingGroupConfig(16, ("layer",), 0),),
            worker_kv_bytes_per_block=CHUNK,
            enable_kv_cache_events=False,
            extra_config=extra | {"cpu_bytes_to_use": 8 * CHUNK},
            engine_id=uuid.uuid4().hex,
            model=offloading.OffloadingModelConfig(model, "bfloat16"),
            cache=offloading.OffloadingCacheConfig(16, 1),
            parallel=offloading.OffloadingParallelConfig(0, 1, 1, 1, 1, 1, 0, 1, None, False),
        )
        self.manager = OffloadingSpecFactory.create_spec(config).get_manager()
        self.request = ReqContext("request")
        self.manager.on_new_request(self.request)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.manager.shutdown()

    def chunks(self):
        return self.manager.primary_tier.get_kv_memoryview().obj

    def step(self):
        self.manager.on_schedule_end(ScheduleEndContext((), ()))
        time.sleep(0.001)

    def save(self):
        chunks = self.manager.prepare_store(KEYS, self.request).store_spec.chunk_ids
        for number, chunk in enumerate(chunks):
            self.chunks()[chunk] = number + 1
        self.manager.complete_store(KEYS, self.request)
        while self.manager.has_pending_work():
            self.step()

    def load(self):
        """The set of byte values in each chunk that hits."""
        while True:
            found = {key: self.manager.lookup(key, self.request) for key in KEYS}
            if set(found.values()) <= {LookupResult.HIT, LookupResult.MISS}:
                break
            self.step()
        hits = [key for key in KEYS if found[key] == LookupResult.HIT]
        chunks = self.manager.prepare_load(hits, self.request).chunk_ids
        return [set(self.chunks()[chunk].tolist()) for chunk in chunks]


@pytest.fixture
def filled(server):
    with Offloading(server.spec) as first:
        first.save()
    return server


def test_a_restarted_engine_gets_its_chunks_back_and_another_model_does_not(filled):
    with Offloading(filled.spec) as restarted:
        assert restarted.load() == [{1}, {2}, {3}, {4}]
    with Offloading(filled.spec, "other") as other:
        assert other.load() == []


def test_a_chunk_that_goes_after_its_lookup_is_a_miss_and_the_others_hit(filled, monkeypatch):
    with Offloading(filled.spec) as engine, tenure.BlockStore(filled.spec) as store:
        (tier,) = engine.manager.secondary_tiers
        submit = tier.submit_load

        def erase_and_submit(job):
            store.erase(tier._space, KEYS[3])
            submit(job)

        monkeypatch.setattr(tier, "submit_load", erase_and_submit)
        assert engine.load() == [{1}, {2}, {3}]


def test_without_its_server_every_job_ends_and_every_chunk_misses(filled):
    with Offloading(filled.spec) as engine:
        filled.kill()
        assert engine.load() == []
        engine.save()
