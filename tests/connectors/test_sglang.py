"""The storage back end, made by SGLang's factory, on SGLang's own host pools."""

import hashlib
import json
import shlex
import sys
from unittest.mock import MagicMock

import pytest
import torch
import torch._inductor.codecache  # it must not see the stand-in for Triton
from docs.pages import BLOCKS

# SGLang's pools import Triton, for kernels that only a GPU runs.
for module in ("triton", "triton.language", "triton.language.extra"):
    sys.modules[module] = MagicMock(__version__="3.6.0")

from sglang.srt.mem_cache import device_pool_info as info  # noqa: E402
from sglang.srt.mem_cache import hicache_storage as hicache  # noqa: E402
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost  # noqa: E402
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost  # noqa: E402
from sglang.srt.mem_cache.storage import StorageBackendFactory  # noqa: E402
from tenure.connectors.sglang import _model, _pages  # noqa: E402

PAGE, LAYERS = 4, 3
KEYS = [hashlib.sha256(bytes([n])).hexdigest() for n in range(4)]
CPU = torch.device("cpu")
POINTERS = torch.zeros(LAYERS, dtype=torch.uint64)
POOL = {"pin_memory": False, "device_capacity_tokens": 32, "start_layer": 0, "end_layer": LAYERS}
LAYOUTS = ["layer_first", "page_first", "page_first_direct"]


def attention_pool(layout="page_first"):
    layers = (torch.zeros(32, 2, 8, dtype=torch.bfloat16),) * LAYERS
    buffers = info.KVBuffers(
        k=layers,
        v=layers,
        k_data_ptrs=POINTERS,
        v_data_ptrs=POINTERS,
        layout=info.KVBufferLayout.NHD,
    )
    sizes = {"page_size": PAGE, "head_num": 2, "head_dim": 8, "v_head_dim": 8}
    device = info.MHABufferInfo(buffers=buffers, dtype=torch.bfloat16, device=CPU, **sizes)
    return filled(MHATokenToKVPoolHost(device, 2, 0, PAGE, layout, **POOL))


def latent_pool(layout="page_first"):
    device = info.MLABufferInfo(
        buffers=(torch.zeros(32, 1, 24, dtype=torch.bfloat16),) * LAYERS,
        data_ptrs=POINTERS,
        layer_indices=tuple(range(LAYERS)),
        device_layer_num=LAYERS,
        page_size=PAGE,
        kv_lora_rank=16,
        qk_rope_head_dim=8,
        kv_cache_dim=24,
        dtype=torch.bfloat16,
        device=CPU,
    )
    return filled(MLATokenToKVPoolHost(device, 2, 0, PAGE, layout, target_layer_num=LAYERS, **POOL))


def filled(pool):
    pool.kv_buffer.normal_()
    return pool


def indices(*pages):
    return torch.cat([torch.arange(page * PAGE, (page + 1) * PAGE) for page in pages])


def contents(pool, *pages):
    return [pool.get_data_page(page * PAGE).tolist() for page in pages]


@pytest.fixture
def attach(server):
    backends = []

    def attach_backend(pool, **changes):
        documented = json.loads(shlex.split(BLOCKS["sglang/setting-it-up.bash"].text)[-1])
        settings = {
            **dict.fromkeys(["tp_rank", "pp_rank", "attn_cp_rank"], 0),
            **dict.fromkeys(["tp_size", "pp_size", "attn_cp_size"], 1),
            "is_mla_model": isinstance(pool, MLATokenToKVPoolHost),
            "enable_storage_metrics": False,
            "is_page_first_layout": True,
            "model_name": "model",
            "extra_config": documented | {"store": server.spec},
        }
        config = hicache.HiCacheStorageConfig(**settings | changes)
        backends.append(StorageBackendFactory.create_backend("dynamic", config, pool))
        assert config.extra_config["interface_v1"]
        if pool is not None:
            backends[-1].register_mem_pool_host(pool)
        return backends[-1]

    yield attach_backend
    for backend in backends:
        backend.close()


@pytest.mark.parametrize(
    ("make", "layout"),
    [(attention_pool, layout) for layout in [*LAYOUTS, "page_head", "page_unified"]]
    + [(latent_pool, layout) for layout in LAYOUTS],
)
def test_pages_move_straight_between_pools_and_agree_with_flat_pages(attach, make, layout):
    source, target = make(layout), make(layout)
    assert _pages.layout_of(source) is not None
    writer, reader = attach(source), attach(target)
    assert writer.batch_set_v1(KEYS[:2], indices(5, 1)) == [True] * 2
    assert writer.set(KEYS[2], source.get_data_page(9 * PAGE))
    assert reader.batch_exists(KEYS) == 3

    untouched = contents(target, 1, 3, 4)
    assert reader.batch_get_v1(KEYS, indices(0, 7, 2, 3)) == [True] * 3 + [False]
    assert contents(target, 0, 7, 2) == contents(source, 5, 1, 9)
    assert contents(target, 1, 3, 4) == untouched
    assert [reader.get(KEYS[0], target.get_dummy_flat_data_page()).tolist()] == contents(source, 5)


def test_a_pool_that_tells_no_addresses_moves_flat_pages(attach, monkeypatch):
    monkeypatch.delattr(MHATokenToKVPoolHost, "get_page_buffer_meta")
    source, target = attention_pool(), attention_pool()
    assert attach(source).batch_set_v1(KEYS[:2], indices(5, 1)) == [True] * 2
    assert attach(target).batch_get_v1(KEYS[:3], indices(0, 7, 2)) == [True, True, False]
    assert contents(target, 0, 7) == contents(source, 5, 1)


def test_the_plain_calls_and_clear(attach):
    backend, other = attach(None), attach(None, model_name="other")
    pages = list(torch.randn(2, 64).bfloat16())
    assert all(each.batch_set(["first", KEYS[0]], pages) for each in (backend, backend, other))
    targets = list(torch.zeros(3, 64).bfloat16())
    first, second, missing = backend.batch_get(["first", *KEYS[:2]], targets)
    assert (first.tolist(), second.tolist(), missing) == (*(page.tolist() for page in pages), None)
    assert backend.get("first", torch.zeros(3)) is None
    backend.clear()
    assert (backend.exists("first"), other.exists("first")) == (False, True)


def test_only_the_ranks_of_a_latent_attention_model_share_pages(attach):
    for make, shared in ((attention_pool, 0), (latent_pool, 4)):
        attach(make(), tp_size=2).batch_set_v1(KEYS, indices(0, 1, 2, 3))
        assert attach(make(), tp_size=2, tp_rank=1).batch_exists(KEYS) == shared
        assert attach(make(), tp_size=2, pp_size=2).batch_exists(KEYS) == 0
        assert attach(make("layer_first"), tp_size=2).batch_exists(KEYS) == 0


def test_the_servers_settings_and_weights_are_in_the_namespace(attach, monkeypatch):
    settings = {}
    monkeypatch.setattr(_model, "_setting", settings.get)
    first = attach(attention_pool())
    first.batch_set_v1(KEYS, indices(0, 1, 2, 3))
    settings["quantization"] = "fp8"
    assert (first.batch_exists(KEYS), attach(attention_pool()).batch_exists(KEYS)) == (4, 0)
    settings["weight_version"] = "2"
    assert first.batch_exists(KEYS) == 0


def test_a_hit_ends_where_every_extra_pool_has_what_it_needs(attach):
    window, index = attention_pool(), latent_pool()
    backend = attach(attention_pool())
    backend.register_mem_host_pool_v2(window, "swa")
    backend.register_mem_host_pool_v2(index, "indexer")
    backend.batch_set_v1(KEYS, indices(0, 1, 2, 3))

    def transfers(window_pages, index_pages):
        trailing = hicache.PoolHitPolicy.TRAILING_PAGES
        return [
            hicache.PoolTransfer(
                "swa", indices(*window_pages), keys=KEYS[1:3], hit_policy=trailing
            ),
            hicache.PoolTransfer("indexer", indices(*index_pages), keys=KEYS),
        ]

    assert backend.batch_exists_v2(KEYS, transfers([0, 1], range(4))).kv_hit_pages == 0
    succeeded = {"swa": [True] * 2, "indexer": [True] * 4}
    assert backend.batch_set_v2(transfers([0, 1], range(4))) == succeeded
    result = backend.batch_exists_v2(KEYS, transfers([0, 1], range(4)))
    assert (result.kv_hit_pages, result.restorable_prefix_pages) == (3, [3])
    assert backend.batch_get_v2(transfers([8, 9], range(4, 8))) == succeeded
    assert contents(window, 8, 9) == contents(window, 0, 1)
    assert contents(index, *range(4, 8)) == contents(index, *range(4))


def test_without_its_server_every_call_misses(attach, server):
    pool = attention_pool()
    backend = attach(pool)
    backend.batch_set_v1(KEYS[:1], indices(0))
    server.kill()
    assert backend.batch_exists(KEYS) == 0
    assert backend.batch_get_v1(KEYS[:1], indices(0)) == [False]
    assert backend.batch_set_v1(KEYS[1:2], indices(1)) == [False]
    assert not backend.set(KEYS[1], pool.get_data_page(0))
    assert backend.get(KEYS[0], pool.get_dummy_flat_data_page()) is None


def test_a_new_server_that_is_smaller_than_a_page_misses_and_says_so_once(attach, server, caplog):
    pool = attention_pool()
    backend = attach(pool)
    server.stop()
    server.start(host="512")
    with pytest.raises(ValueError, match="has no room for a block"):
        attach(pool)
    assert backend.batch_exists(KEYS) == 0
    assert backend.batch_set_v1(KEYS[:1], indices(0)) == [False]
    assert backend.batch_get_v1(KEYS[:1], indices(0)) == [False]
    assert not backend.set(KEYS[0], pool.get_data_page(0))
    assert backend.get(KEYS[0], pool.get_dummy_flat_data_page()) is None
    assert caplog.text.count("has no room for a block") == 1


def test_empty_calls_do_nothing_and_bad_ones_are_refused(attach):
    backend = attach(attention_pool())
    none = torch.empty(0, dtype=torch.int64)
    assert (backend.batch_exists([]), backend.batch_get([]), backend.set("key")) == (0, [], False)
    assert backend.batch_set_v1([], none) == backend.batch_get_v1([], none) == []
    for bad in (indices(0), indices(0, 1) + 1):
        with pytest.raises(ValueError, match="2 keys need as many whole pages"):
            backend.batch_set_v1(KEYS[:2], bad)
    with pytest.raises(IndexError, match="there is no block 99"):
        backend.batch_get_v1(KEYS[:1], indices(99))
