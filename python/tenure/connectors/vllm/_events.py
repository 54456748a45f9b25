"""KV events for routers. They name a block by vLLM's hash, as the engine's own events do."""

from __future__ import annotations

from vllm.distributed.kv_events import MEDIUM_CPU, BlockRemoved, BlockStored, KVCacheEvent
from vllm.v1.core.kv_cache_utils import (
    generate_block_hash_extra_keys,
    maybe_convert_block_hash,
    to_event_extra_keys,
)
from vllm.v1.request import Request

from tenure import BlockStore, block_key

from ._groups import Group


class Events:
    """Announces a block once all of its shards are stored, and takes that back once one is gone."""

    def __init__(self, store: BlockStore, groups: list[Group], hash_tokens: int) -> None:
        self._subscription = store.subscribe()
        self._group_of = {space: group.number for group in groups for _, space in group.shards}
        self._hash_tokens = hash_tokens
        self._announced: dict[tuple[int, int], object] = {}  # hashes, by group and key
        self._queue: list[KVCacheEvent] = []

    def describe(
        self, request: Request, group: Group, keys: list[bytes], blocks: range
    ) -> dict[bytes, BlockStored]:
        """What to announce when the save of these blocks has ended."""
        return {
            key: self._describe(request, group, block * group.block_tokens)
            for key, block in zip(keys, blocks)
            if (group.number, block_key(key)) not in self._announced
        }

    def announce(self, group: Group, described: dict[bytes, BlockStored]) -> None:
        self._follow_evictions()
        for (key, event), stored in zip(described.items(), group.contains(list(described))):
            entry = group.number, block_key(key)
            if stored and entry not in self._announced:
                self._announced[entry] = event.block_hashes[0]
                self._queue.append(event)

    def forget(self) -> None:
        """vLLM has told its routers that all blocks are gone."""
        self._announced.clear()
        self._queue.clear()

    def take(self) -> list[KVCacheEvent]:
        self._follow_evictions()
        events, self._queue = self._queue, []
        return events

    def _describe(self, request: Request, group: Group, start: int) -> BlockStored:
        def hash_at(tokens: int) -> object:
            return maybe_convert_block_hash(request.block_hashes[tokens // self._hash_tokens - 1])

        end = start + group.block_tokens
        extra, _ = generate_block_hash_extra_keys(request, start, end, 0)
        adapter = request.lora_request
        return BlockStored(
            block_hashes=[hash_at(end)],
            parent_block_hash=hash_at(start) if start else None,
            token_ids=request.all_token_ids[start:end],
            block_size=group.block_tokens,
            lora_id=adapter and adapter.adapter_id,
            lora_name=adapter and adapter.name,
            medium=MEDIUM_CPU,
            extra_keys=to_event_extra_keys([extra]),
            group_idx=group.number,
        )

    def _follow_evictions(self) -> None:
        for event in self._subscription.take():
            if event.kind == "lost":
                for entry in list(self._announced):
                    self._withdraw(entry)
            elif event.kind == "evicted" and event.space in self._group_of:
                self._withdraw((self._group_of[event.space], event.key))

    def _withdraw(self, entry: tuple[int, int]) -> None:
        if entry in self._announced:
            hashes = [self._announced.pop(entry)]
            self._queue.append(BlockRemoved(hashes, medium=MEDIUM_CPU, group_idx=entry[0]))
