"""SGLang's storage interface. It calls from threads of its own, and each call may wait."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorage,
    HiCacheStorageConfig,
    HiCacheStorageExtraInfo,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
    PoolTransferResult,
)

from .._server import connect, spec_in
from ._model import describe_engine, describe_pool
from ._pool import Pool


class TenureStorage(HiCacheStorage):
    """Keeps pages in the store whose spec is `store` in the back end's extra configuration."""

    rank_keyed_mha_drafts = True

    def __init__(self, storage_config: HiCacheStorageConfig, _options: object = None) -> None:
        if storage_config.unified_suffixes or storage_config.unified_pool_plans:
            raise ValueError("TenureStorage does not support --hicache-storage-key-scheme unified")
        extra = storage_config.extra_config if storage_config.extra_config is not None else {}
        # SGLang reads this after it has made the back end, and then uses the zero-copy calls.
        self._zero_copy = bool(extra.setdefault("interface_v1", 1))
        self._config = storage_config
        self._engine = describe_engine(storage_config)
        self._store = connect(spec_in(extra))
        self._pools: dict[str, Pool] = {}
        self._register(PoolName.KV, None)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        super().register_mem_pool_host(mem_pool_host)
        self._register(PoolName.KV, mem_pool_host)

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        super().register_mem_host_pool_v2(host_pool, host_pool_name)
        self._register(host_pool_name, host_pool)

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def batch_exists(
        self, keys: list[str], extra_info: HiCacheStorageExtraInfo | None = None
    ) -> int:
        return self._pools[PoolName.KV].count_leading(keys)

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: HiCacheStorageExtraInfo | None = None,
    ) -> PoolTransferResult:
        keys = keys[: self.batch_exists(keys)]
        hits = {str(PoolName.KV): len(keys)} if keys else {}
        restorable = set(range(1, len(keys) + 1))
        for transfer in pool_transfers or []:
            if lengths := self._restorable_lengths(keys, transfer):
                hits[transfer.name] = max(lengths)
            if transfer.hit_policy != PoolHitPolicy.BLOCK_GROUPS:  # which never limits a hit
                restorable &= lengths
        return PoolTransferResult(max(restorable, default=0), hits, sorted(restorable))

    def batch_get_v1(
        self,
        keys: list[str],
        host_indices: torch.Tensor,
        extra_info: HiCacheStorageExtraInfo | None = None,
    ) -> list[bool]:
        return self._pools[PoolName.KV].load(keys, host_indices)

    def batch_set_v1(
        self,
        keys: list[str],
        host_indices: torch.Tensor,
        extra_info: HiCacheStorageExtraInfo | None = None,
    ) -> list[bool]:
        return self._pools[PoolName.KV].save(keys, host_indices, _parent(extra_info))

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: HiCacheStorageExtraInfo | None = None
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {transfer.name: [] for transfer in transfers}
        for transfer in transfers:
            if transfer.keys:
                pool = self._pools[transfer.name]
                results[transfer.name] += pool.load(transfer.keys, transfer.host_indices)
        return results

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: HiCacheStorageExtraInfo | None = None
    ) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {transfer.name: [] for transfer in transfers}
        for transfer in transfers:
            if transfer.keys:
                chained = transfer.hit_policy == PoolHitPolicy.ALL_PAGES
                results[transfer.name] += self._pools[transfer.name].save(
                    transfer.keys, transfer.host_indices, _parent(extra_info), chained
                )
        return results

    def get(
        self, key: str, target_location: torch.Tensor | None = None, target_sizes: object = None
    ) -> torch.Tensor | None:
        return self._pools[PoolName.KV].get(key, target_location)

    def batch_get(
        self,
        keys: list[str],
        target_locations: list[torch.Tensor] | None = None,
        target_sizes: object = None,
    ) -> list[torch.Tensor | None]:
        targets = [None] * len(keys) if target_locations is None else target_locations
        return [self.get(key, target) for key, target in zip(keys, targets, strict=True)]

    def set(
        self,
        key: str,
        value: torch.Tensor | None = None,
        target_location: torch.Tensor | None = None,
        target_sizes: object = None,
    ) -> bool:
        page = target_location if value is None else value
        return page is not None and self.batch_set([key], [page])

    def batch_set(
        self,
        keys: list[str],
        values: list[torch.Tensor] | None = None,
        target_locations: list[torch.Tensor] | None = None,
        target_sizes: object = None,
    ) -> bool:
        pages = target_locations if values is None else values
        return pages is not None and all(self._pools[PoolName.KV].put(keys, pages))

    def clear(self) -> None:
        for pool in self._pools.values():
            pool.clear()

    def close(self) -> None:
        self._store.close()

    def _register(self, name: str, host: Any) -> None:
        identity = [self._engine, describe_pool(self._config, str(name), host)]
        zero_copy = self._zero_copy or name != PoolName.KV
        self._pools[name] = Pool(self._store, identity, host, zero_copy)

    def _restorable_lengths(self, keys: list[str], transfer: PoolTransfer) -> frozenset[int]:
        """The numbers of leading pages after which this pool has all that a request needs."""
        pool = self._pools.get(transfer.name)
        if pool is None or not keys or transfer.hit_policy == PoolHitPolicy.BLOCK_GROUPS:
            return frozenset()
        if transfer.hit_policy == PoolHitPolicy.ALL_PAGES:
            return frozenset(range(1, pool.count_leading(keys) + 1))
        stored, window = pool.contains(keys), len(transfer.keys or ()) or 1
        ends = range(1, len(keys) + 1)
        return frozenset(end for end in ends if all(stored[max(0, end - window) : end]))


def _parent(extra_info: HiCacheStorageExtraInfo | None) -> str | None:
    return extra_info.prefix_keys[-1] if extra_info and extra_info.prefix_keys else None
