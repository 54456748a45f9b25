"""What decides the bytes of vLLM's KV cache, apart from the tokens."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import vllm
from vllm import envs
from vllm.config import ModelConfig, VllmConfig
from vllm.platforms import current_platform

from .._identity import checkpoint_version, settings


def describe_engine(config: VllmConfig) -> dict[str, object]:
    """All that the configuration says. It is the same for every rank."""
    draft = getattr(config.speculative_config, "draft_model_config", None)
    return {
        "vllm": vllm.__version__,
        "device": (current_platform.device_type, current_platform.get_device_capability()),
        "model": _describe_model(config.model_config),
        "draft": _describe_model(draft) if draft and draft is not config.model_config else None,
        "dummy": config.load_config.load_format == "dummy",
        # Such an engine's weights may change at any time, so it shares blocks with no other.
        "private": config.weight_transfer_config and config.instance_id,
        "attention": config.attention_config,
        "layouts": {name: getattr(envs, name) for name in dir(envs) if "LAYOUT" in name},
        **settings(
            config.cache_config, "cache_dtype", "mamba_cache_dtype", "mamba_ssm_cache_dtype"
        ),
        **settings(config.lora_config, "lora_dtype", "enable_tower_connector_lora"),
        **settings(
            config.parallel_config,
            "tensor_parallel_size",
            "pipeline_parallel_size",
            "prefill_context_parallel_size",
            "decode_context_parallel_size",
            "cp_kv_cache_interleave_size",
        ),
    }


def describe_layer(layer: object, cache: torch.Tensor) -> dict[str, object]:
    """All that only a worker knows of a layer. The first dimension of its cache counts blocks."""
    kernel = getattr(layer, "impl", None)
    return {
        "dtype": cache.dtype,
        "shape": cache.shape[1:],
        "order": sorted(range(cache.ndim), key=cache.stride),
        "kernel": type(kernel),
        **settings(kernel, "vllm_flash_attn_version"),
        **settings(layer, "attn_backend", "isa", "_k_scale_float", "_v_scale_float"),
    }


def has_known_weights(config: VllmConfig) -> bool:
    """Whether `describe_engine` changes whenever the weights that are loaded do."""
    return config.load_config.load_format != "dummy" and _version(config.model_config) is not None


def held_by_caller(kind: type) -> Any:
    """The nearest object of that class in the frames of the callers, or None.

    vLLM passes a connector neither the model nor the scheduler, and a tier no configuration.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        for value in frame.f_locals.values():
            if issubclass(type(value), kind):
                return value
    return None


def _describe_model(model: ModelConfig) -> dict[str, object]:
    architecture = model.hf_config.to_dict()  # with hf_overrides applied
    architecture.pop("_name_or_path", None)
    rope = str(getattr(model.hf_text_config, "rope_parameters", None))
    return {
        "checkpoint": _version(model) or (model.model_weights or model.model, model.revision),
        "architecture": architecture,
        # These kinds of RoPE choose their frequencies by the longest context.
        "length": ("longrope" in rope or "dynamic" in rope) and model.max_model_len,
        **settings(model, "dtype", "quantization", "quantization_config", "model_impl"),
        **settings(model, "code_revision", "disable_sliding_window", "override_attention_dtype"),
        **settings(
            model.multimodal_config, "mm_processor_kwargs", "media_io_kwargs", "video_pruning_rate"
        ),
    }


def _version(model: ModelConfig) -> str | None:
    revision = getattr(model.revision, "resolved", model.revision)
    return checkpoint_version(model.model_weights or model.model, revision)
