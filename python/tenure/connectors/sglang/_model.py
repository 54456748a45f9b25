"""What decides the bytes of SGLang's pages. Its keys cover the tokens, adapter and cache salt."""

from __future__ import annotations

import functools
from importlib import metadata
from typing import Any

from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, PoolName
from sglang.srt.runtime_context import get_context

from .._identity import checkpoint_version, digest, settings

_SERVER_SETTINGS = (
    "attention_backend",
    "context_length",
    "decode_attention_backend",
    "dtype",
    "json_model_override_args",
    "kv_cache_dtype",
    "load_format",
    "mamba_ssm_dtype",
    "prefill_attention_backend",
    "quantization",
    "speculative_algorithm",
)


def describe_engine(config: HiCacheStorageConfig) -> list[object]:
    adapters = _setting("lora_paths") or ()
    files = [_setting("quantization_param_path"), _setting("speculative_draft_model_path")]
    files += [getattr(adapter, "lora_path", adapter) for adapter in adapters]
    return [
        metadata.version("sglang"),
        settings(config, "model_name", "is_mla_model", "is_page_first_layout"),
        settings(config, "pp_rank", "pp_size", "attn_cp_rank", "attn_cp_size"),
        settings(config, "dcp_rank", "dcp_size", "kv_sharded_store"),
        {name: _setting(name) for name in _SERVER_SETTINGS},
        [(name, checkpoint_version(name)) for name in files if name],
        (config.extra_config or {}).get("namespace", ""),
    ]


def describe_pool(config: HiCacheStorageConfig, name: str, pool: Any) -> list[object]:
    # The ranks of a latent-attention model hold the same pages, except for recurrent states.
    is_replicated = config.is_rank_replicated and name != PoolName.MAMBA
    if name in (PoolName.DRAFT, PoolName.DRAFT_SWA) and hasattr(pool, "head_num"):
        is_replicated = False  # this drafter's heads are split among the ranks
    return [
        name,
        type(pool),
        is_replicated or (config.tp_rank, config.tp_size),
        settings(pool, "layout", "storage_format_tag", "dtype", "page_size"),
        settings(pool, "layer_num", "start_layer", "head_num", "head_dim", "kv_cache_dim"),
    ]


def current_weights() -> str:
    """It changes when the server loads another checkpoint, or is told a new `weight_version`."""
    return _weights(_setting("model_path"), _setting("revision"), _setting("weight_version"))


@functools.lru_cache(maxsize=1)
def _weights(path: str | None, revision: str | None, label: str | None) -> str:
    return digest([path and (checkpoint_version(path, revision) or path), revision, label])


def _setting(name: str) -> Any:
    try:
        return get_context().config_leaf(name)
    except ValueError:  # there is no server in this process
        return None
