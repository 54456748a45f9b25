"""The keys of a request's blocks.

vLLM's own block hashes will not do. They depend on PYTHONHASHSEED and on the algorithm, are seeded
at random for some algorithms, and know a LoRA adapter only by its name and path.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from array import array
from collections.abc import Iterable

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.v1.core.kv_cache_utils import generate_block_hash_extra_keys
from vllm.v1.request import Request

from .._identity import changed_since, checkpoint_version, digest

logger = init_logger(f"vllm.{__name__}")

_KEY_SIZE = 16


class KeyChain:
    """Hashes a request as it grows. A key stands for all tokens up to the end of its block."""

    def __init__(self, request: Request, root: bytes, unit: int, lookahead: int) -> None:
        self._request = request
        self._unit = unit
        self._lookahead = lookahead
        self._keys = [root]  # entry n stands for n units of tokens
        self._next_media = 0

    def keys(self, block_tokens: int, start: int, end: int) -> list[bytes]:
        """Of the blocks from `start` to before `end`, whose tokens and lookahead must be known."""
        step = block_tokens // self._unit
        self._extend(end * step)
        return self._keys[(start + 1) * step : end * step + 1 : step]

    def _extend(self, units: int) -> None:
        request, keys = self._request, self._keys
        has_more_than_tokens = request.mm_features or request.prompt_embeds is not None
        for start in range((len(keys) - 1) * self._unit, units * self._unit, self._unit):
            end = start + self._unit
            tokens = array("q", request.all_token_ids[start : end + self._lookahead])
            content = keys[-1] + tokens.tobytes()
            if has_more_than_tokens:
                extra, self._next_media = generate_block_hash_extra_keys(
                    request, start, end, self._next_media
                )
                content += repr(extra).encode()
            keys.append(hashlib.sha256(content).digest()[:_KEY_SIZE])


class KeyChains:
    """Starts each request's chain from its cache salt, its adapter and the current weights."""

    def __init__(self, config: VllmConfig, unit: int) -> None:
        self._unit = unit
        self._adapters: dict[int, str | None] = {}
        self._adapter_salts: dict[int, str] = {}
        self._weights: list[str] = []
        self._salt = ""
        self._started_at = time.time()

        # A drafter's cache entry for a token depends on the tokens after it.
        self.lookahead: int = config.num_prefill_lookahead_tokens

        # With both of its caches off, vLLM names an image by a counter instead of its content.
        media_cache = getattr(config.model_config.multimodal_config, "mm_processor_cache_gb", 0)
        self._hashes_media = bool(media_cache or config.cache_config.enable_prefix_caching)

    def set_weights(self, checksums: Iterable[str]) -> bool:
        """From every rank, since one's weights decide the others' bytes. True if they are new."""
        before, self._weights = self._weights, sorted(set(checksums))
        return self._weights != before

    def start_afresh(self) -> None:
        """Until `share`, no chain has a key of any other engine, or of an earlier chain."""
        self._salt = secrets.token_hex()

    def share(self) -> None:
        self._salt = ""

    def start(self, request: Request) -> KeyChain | None:
        """None for a request that is neither looked up nor saved."""
        if request.pooling_params is not None or request.resumable:
            return None
        if request.mm_features and not self._hashes_media:
            return None
        adapter = self._adapter_version(request.lora_request) if request.lora_request else ""
        if adapter is None:
            return None
        root = digest([self._salt, self._weights, adapter, request.cache_salt, self.lookahead])
        return KeyChain(request, root.encode(), self._unit, self.lookahead)

    def is_current(self, request: Request) -> bool:
        """False once the adapter of a request that has a chain has been replaced."""
        adapter = request.lora_request
        return adapter is None or self._adapters[adapter.lora_int_id] is not None

    def _adapter_version(self, adapter: LoRARequest) -> str | None:
        # Workers keep an adapter by its number, and read its files again whenever they have dropped
        # it. So once the files of a number have changed, nobody knows which weights are in use.
        version = checkpoint_version(adapter.lora_path)
        if self._adapters.setdefault(adapter.lora_int_id, version) != version or version is None:
            self._adapters[adapter.lora_int_id] = None
            logger.warning_once(
                "Tenure does not cache for the LoRA adapter %r: its files changed or are gone",
                adapter.lora_name,
            )
        if adapter.lora_int_id not in self._adapter_salts:
            # Files that are newer than the engine may have replaced those that the workers read.
            is_new = changed_since(adapter.lora_path, self._started_at)
            self._adapter_salts[adapter.lora_int_id] = secrets.token_hex() if is_new else ""
        version = self._adapters[adapter.lora_int_id]
        return version and version + self._adapter_salts[adapter.lora_int_id]
