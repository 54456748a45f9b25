"""vLLM's KV cache groups as the scheduler sees them, and the search for a hit in all of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import accumulate

from vllm.v1.core.single_type_kv_cache_manager import SingleTypeKVCacheManager

from tenure import BlockStore, Namespace

from ._keys import KeyChain
from ._messages import Shard

_CHAINED = {"FullAttentionManager", "SinkFullAttentionManager"}
_WINDOWED = {"SlidingWindowManager", "ChunkedLocalAttentionManager"}
_RECURRENT = {"MambaManager"}


class Group:
    """Layers with one block table. A block is stored only if every shard of it is."""

    def __init__(self, number: int, manager: SingleTypeKVCacheManager) -> None:
        kind = type(manager).__name__
        if kind not in _CHAINED | _WINDOWED | _RECURRENT:
            raise ValueError(f"TenureConnector does not support the layers of vLLM's {kind}")
        self.number = number
        self.block_tokens: int = manager.block_size
        self.chained = kind in _CHAINED  # a token attends to all blocks before it
        self.recurrent = kind in _RECURRENT
        self.shards: list[tuple[BlockStore, Namespace]] = []
        self._manager = manager

    def attach(self, store: BlockStore, shards: Iterable[Shard]) -> None:
        ours = dict.fromkeys(shard for shard in shards if shard.group == self.number)
        self.shards = [(store.with_block_size(shard.block_size), shard.space) for shard in ours]

    def needed(self, tokens: int) -> range:
        """The blocks that a request needs to go on after so many tokens."""
        skipped = self._manager.get_num_skipped_tokens(tokens)
        return range(skipped // self.block_tokens, tokens // self.block_tokens)

    def keys(self, chain: KeyChain, blocks: range) -> list[bytes]:
        return chain.keys(self.block_tokens, blocks.start, blocks.stop)

    def count_leading(self, keys: list[bytes], is_use: bool) -> int:
        for store, space in self.shards:
            if keys:
                keys = keys[: store.lookup(space, keys) if is_use else store.peek(space, keys)]
        return len(keys)

    def contains(self, keys: list[bytes]) -> list[bool]:
        answers = [store.contains(space, keys) for store, space in self.shards]
        return [all(answer) for answer in zip(*answers)]


def longest_hit(groups: list[Group], chain: KeyChain, tokens: int, is_use: bool) -> int:
    """The longest prefix of at most so many tokens from which every group can go on.

    It takes one round trip for each shard. Only if the window at the end of the full-attention hit
    is not stored does it take a second, to search for an earlier one.
    """
    alignment = math.lcm(*(group.block_tokens for group in groups))
    tokens -= tokens % alignment
    for group in groups:
        if group.chained:
            found = group.count_leading(group.keys(chain, group.needed(tokens)), is_use)
            tokens = found * group.block_tokens // alignment * alignment

    windowed = [group for group in groups if not group.chained]
    if tokens == 0 or all(_has_window(group, chain, tokens) for group in windowed):
        return tokens
    ends = list(range(alignment, tokens, alignment))
    for group in windowed:
        ends = _ends_with_window(group, chain, ends)
    return max(ends, default=0)


def _has_window(group: Group, chain: KeyChain, tokens: int) -> bool:
    window = group.keys(chain, group.needed(tokens))
    return group.count_leading(window, is_use=False) == len(window)


def _ends_with_window(group: Group, chain: KeyChain, ends: list[int]) -> list[int]:
    if not ends:
        return []
    stored = group.contains(group.keys(chain, range(ends[-1] // group.block_tokens)))
    gaps_before = [0, *accumulate(not found for found in stored)]
    windows = ((end, group.needed(end)) for end in ends)
    return [end for end, window in windows if gaps_before[window.start] == gaps_before[window.stop]]
