"""Which engines and requests share blocks, under vLLM's scheduler."""

import os
import time

import modelless
import pytest
import torch
from modelless import (
    PROMPT,
    ranks,
)
from tenure.connectors.vllm._keys import KeyChains
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.request import Request


def test_each_layout_has_blocks_of_its_own(start):
    for layout in modelless.KVCacheLayout:
        assert start(layout=layout.name).hit(PROMPT) == 0
        assert start(layout=layout.name, num_gpu_blocks_override=40).hit(PROMPT) == 192


@pytest.mark.parametrize(
    "settings",
    [
        {"dtype": "float32"},
        {"hf_overrides": {"rms_norm_eps": 0.001}},
        {"load_format": "dummy"},
        {"adjust": ranks(tensor=2)},
        {"adjust": lambda config: setattr(config.cache_config, "cache_dtype", "fp8")},
        {"adjust": lambda config: setattr(config.model_config, "quantization", "fp8")},
    ],
    ids=["dtype", "overrides", "dummy", "ranks", "cache dtype", "quantization"],
)
def test_what_changes_the_bytes_misses(start, settings):
    start().hit(PROMPT)
    assert start(**settings).hit(PROMPT) == 0


def test_what_does_not_change_the_bytes_hits(start, monkeypatch):
    start().hit(PROMPT)
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    other = start(
        enable_prefix_caching=False, prefix_caching_hash_algo="sha256_cbor", max_model_len=400
    )
    assert other.hit(PROMPT) == 192


def test_a_folder_whose_weights_changed_misses(start, tmp_path):
    start().core.vllm_config.model_config.hf_config.save_pretrained(tmp_path)
    hits = []
    for weights in (b"first", None, b"other"):
        if weights:
            (tmp_path / "pytorch_model.bin").write_bytes(weights)
            os.utime(tmp_path / "pytorch_model.bin", (0, 0))
        hits.append(start(model=str(tmp_path)).hit(PROMPT))
    assert hits == [0, 192, 0]


def test_a_salt_and_an_adapter_keep_blocks_apart(start, tmp_path):
    weights = tmp_path / "adapter_model.safetensors"
    weights.write_bytes(b"first")
    adapted = {"lora_request": LoRARequest("name", 1, str(tmp_path))}
    engine = start()
    for options in ({}, {"cache_salt": "a"}, {"cache_salt": "b"}, adapted):
        assert [engine.hit(PROMPT, **options) for _ in range(2)] == [0, 192]

    weights.write_bytes(b"other weights")
    assert [engine.hit(PROMPT, **adapted) for _ in range(2)] == [0, 0]
    restarted = start()
    assert [restarted.hit(PROMPT, **adapted) for _ in range(2)] == [0, 192]


def test_an_adapter_that_is_newer_than_its_engine_is_not_shared(start, tmp_path):
    """The engine may have loaded what was there before."""
    engine = start()
    time.sleep(0.02)  # a file's times come from a coarse clock
    (tmp_path / "adapter_model.safetensors").write_bytes(b"second")
    adapted = {"lora_request": LoRARequest("name", 1, str(tmp_path))}
    assert [engine.hit(PROMPT, **adapted) for _ in range(2)] == [0, 192]
    assert start().hit(PROMPT, **adapted) == 0


def test_data_parallel_engines_share_blocks(start):
    def second_replica(config):
        config.parallel_config.data_parallel_index = 1

    start().hit(PROMPT)
    assert start(adjust=second_replica).hit(PROMPT) == 192


def test_keys_cover_media_embeddings_and_a_drafters_lookahead(start):
    chains = KeyChains(start().core.vllm_config, 32)

    def keys(prompt=PROMPT, **options):
        request = Request("name", prompt, modelless.SamplingParams(), None, **options)
        return chains.start(request).keys(32, 0, 3)

    def same(first, second):
        return [a == b for a, b in zip(first, second, strict=True)]

    def image(name):
        return [MultiModalFeatureSpec(None, "image", name, PlaceholderRange(40, 10))]

    assert same(keys(mm_features=image("a")), keys(mm_features=image("b"))) == [True, False, False]
    zeros, late = torch.zeros(100, 4), torch.zeros(100, 4).index_fill(0, torch.tensor(70), 1)
    embedded = [keys(None, prompt_embeds=embeds) for embeds in (zeros, late)]
    assert same(*embedded) == [True, True, False]

    changed = [*PROMPT[:64], 7, *PROMPT[65:]]
    assert same(keys(), keys(changed)) == [True, True, False]
    chains.lookahead = 1
    assert same(keys(), keys(changed)) == [True, False, False]
