"""The half of the connector that runs in vLLM's scheduler: it decides what is loaded and saved.

A block is saved after the step that completes it, and only if all of its tokens are known by then.
So a speculative token, or a placeholder of asynchronous scheduling, is never stored.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import groupby

from vllm.config import VllmConfig
from vllm.distributed.kv_events import KVCacheEvent
from vllm.logger import init_logger
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request, RequestStatus

from tenure import BlockStore, Error

from ._events import Events
from ._groups import Group, longest_hit
from ._keys import KeyChain, KeyChains
from ._messages import Handshake, Orders, Report, Span
from ._saves import Saves
from ._weights import WeightChecks

logger = init_logger(f"vllm.{__name__}")

# A failed load has dropped the block that was damaged, so a second gets the prefix before it.
_LOAD_ATTEMPTS = 2

# vLLM asks about a waiting request in every step. An answer is reused for so many seconds.
_ANSWER_LIFETIME = 1.0


@dataclass
class _Progress:
    request: Request
    chain: KeyChain
    hit: int = 0  # tokens, as of the latest lookup
    hit_expires: float = 0.0
    local_hit: int = 0
    was_looked_up: bool = False
    loads: int = 0  # since it last ran
    running: bool = False  # then its computed tokens are really in its blocks
    saved: dict[int, int] = field(default_factory=dict)  # leading blocks, by group


class SchedulerHalf:
    def __init__(
        self, config: VllmConfig, cache: KVCacheConfig, manager: KVCacheManager, store: BlockStore
    ) -> None:
        self._config = config
        self._manager = manager
        self._store = store
        self._workers = config.parallel_config.world_size
        managers = manager.coordinator.single_type_managers
        self._groups = [Group(n, managers[n]) for n in cache.prefix_cacheable_group_ids]
        if not self._groups:
            raise ValueError("TenureConnector needs a model with a KV cache that can be reused")
        self._chains = KeyChains(config, math.gcd(*(group.block_tokens for group in self._groups)))
        self._saves = Saves(manager.block_pool, self._workers)
        self._requests: dict[str, _Progress] = {}
        self._orders = Orders()
        self._wants_blocks = False

        # After a reset, no request is admitted until the workers have said whether the weights
        # changed, and the saves from before a `clear` have ended.
        self._weight_checks = WeightChecks(self._chains, self._workers)
        self._must_clear = False
        self._watch_resets()

    def meet_workers(self, handshakes: Collection[Handshake]) -> None:
        if len({handshake.host for handshake in handshakes}) > 1:
            raise ValueError("TenureConnector needs all ranks of an engine on one machine")
        self._chains.set_weights(handshake.weights for handshake in handshakes)
        shards = [shard for handshake in handshakes for shard in handshake.shards]
        for group in self._groups:
            group.attach(self._store, shards)
        if getattr(self._config.kv_events_config, "enable_kv_cache_events", False):
            hash_tokens = self._manager.block_pool.hash_block_size
            self._saves.events = Events(self._store, self._groups, hash_tokens)

    def match(self, request: Request, local_hit: int) -> int | None:
        """How many tokens can be loaded after the local hit, or None if it is too early to say."""
        if self._weight_checks.hold_requests_back(self._orders) or self._must_clear:
            return None
        self._wants_blocks = True
        progress = self._progress_of(request)
        if progress is None:
            return 0
        progress.running = False
        progress.local_hit = local_hit
        if time.monotonic() >= progress.hit_expires:
            self._look_up(progress)
        return max(0, progress.hit - local_hit)

    def admit(self, request: Request, tokens_to_load: int) -> None:
        self._wants_blocks = False
        progress = self._requests.get(request.request_id)
        if progress is None:
            return
        progress.hit_expires = 0.0
        if tokens_to_load > 0:
            progress.loads += 1
            self._order_load(progress, progress.local_hit + tokens_to_load)

    def end_step(self, step: SchedulerOutput) -> Orders:
        states = step.kv_connector_block_state.boundary_state_offloads
        for request_id, scheduled in step.num_scheduled_tokens.items():
            progress = self._requests.get(request_id)
            if progress is None:
                continue
            progress.running, progress.loads = True, 0
            if self._may_save(progress):
                request = progress.request
                known = min(request.num_computed_tokens + scheduled, request.num_tokens)
                self._save_blocks(progress, known)
                for number, block, tokens in states.get(request_id, ()):
                    if tokens <= known:
                        self._save_state(progress, number, block, tokens)

        orders, self._orders = self._orders, Orders()
        orders.saves = self._saves.take_unsent()
        orders.short_of_blocks = self._wants_blocks and self._saves.pins.withhold_any()
        self._wants_blocks = False
        self._weight_checks.end_step(orders)
        return orders

    def finish(self, request: Request) -> None:
        progress = self._requests.pop(request.request_id, None)
        if progress is None or request.status == RequestStatus.FINISHED_ERROR:
            return
        if progress.running and self._may_save(progress):
            # These tokens were speculative, or placeholders, when their step was scheduled.
            computed = request.num_computed_tokens - request.num_in_flight_tokens
            self._save_blocks(progress, min(computed, request.num_tokens - 1))

    def hear(self, report: Report) -> None:
        for serial in report.ended_saves:
            self._saves.end_on_one_worker(serial)
        if self._must_clear and not self._saves:
            self._clear()
        self._weight_checks.hear(report)
        if report.weights_changed:
            self.distrust_weights()

    def is_saving(self) -> bool:
        return bool(self._saves)

    def will_free_blocks(self) -> bool:
        """vLLM asks when a running request has no room, before it preempts one."""
        self._wants_blocks = True
        return self._saves.pins.withhold_any()

    def take_events(self) -> list[KVCacheEvent]:
        return self._saves.events.take() if self._saves.events else []

    def distrust_weights(self) -> None:
        self._requests.clear()
        self._saves.drop_unsent()  # going to sleep discards what is in their blocks
        self._weight_checks.distrust()

    def clear(self) -> None:
        """Erases this model's blocks, and does so again once the saves so far have ended."""
        self.distrust_weights()
        self._clear()

    def _progress_of(self, request: Request) -> _Progress | None:
        if not self._requests:
            self._weight_checks.note_idleness()
        if request.request_id not in self._requests and (chain := self._chains.start(request)):
            self._requests[request.request_id] = _Progress(request, chain)
        return self._requests.get(request.request_id)

    def _look_up(self, progress: _Progress) -> None:
        request = progress.request
        may_load = self._config.kv_transfer_config.is_kv_consumer
        progress.hit = 0
        if may_load and not request.skip_reading_prefix_cache and progress.loads < _LOAD_ATTEMPTS:
            # The last token is always computed, for its logits.
            tokens = request.num_tokens - max(1, self._chains.lookahead)
            is_use = not progress.was_looked_up
            try:
                progress.hit = longest_hit(self._groups, progress.chain, max(0, tokens), is_use)
            except Error as error:  # such as from a new server whose tiers are too small
                logger.warning_once("Tenure could not look up blocks: %s", str(error))
            progress.was_looked_up = True
        progress.hit_expires = time.monotonic() + _ANSWER_LIFETIME

        # Saving a block that is stored copies nothing. It does mark a window's block as used, which
        # the lookup did not, and it announces one that was stored before this engine started.
        skipping = [] if self._saves.events else [group for group in self._groups if group.chained]
        progress.saved = {group.number: progress.hit // group.block_tokens for group in skipping}

    def _order_load(self, progress: _Progress, tokens: int) -> None:
        tables = self._manager.get_block_ids(progress.request.request_id)
        spans = self._orders.loads[progress.request.request_id] = []
        for group in self._groups:
            needed = group.needed(tokens)
            first = max(needed.start, progress.local_hit // group.block_tokens)
            if keys := group.keys(progress.chain, range(first, needed.stop)):
                spans.append(Span(group.number, keys, tables[group.number][first : needed.stop]))

    def _may_save(self, progress: _Progress) -> bool:
        is_producer: bool = self._config.kv_transfer_config.is_kv_producer
        return is_producer and self._chains.is_current(progress.request)

    def _save_blocks(self, progress: _Progress, tokens: int) -> None:
        """Saves what is new of the attention blocks of so many leading tokens."""
        for group in self._groups:
            first = progress.saved.get(group.number, 0)
            last = (tokens - self._chains.lookahead) // group.block_tokens
            if group.recurrent or first >= last:
                continue
            progress.saved[group.number] = last
            table = self._manager.get_blocks(progress.request.request_id).blocks[group.number]
            for is_freed, run in groupby(table[first:last], lambda block: block.is_null):
                blocks = [block.block_id for block in run]
                if not is_freed:
                    self._saves.add(progress.request, progress.chain, group, first, blocks)
                first += len(blocks)

    def _save_state(self, progress: _Progress, number: int, block: int, tokens: int) -> None:
        """vLLM offers the block in which a recurrent group keeps its state after so many tokens."""
        group = next(group for group in self._groups if group.number == number)
        blocks, rest = divmod(tokens, group.block_tokens)
        if rest == 0 and tokens + self._chains.lookahead <= progress.request.num_tokens:
            self._saves.add(progress.request, progress.chain, group, blocks - 1, [block])

    def _watch_resets(self) -> None:
        # vLLM does not tell a connector when it resets its own prefix cache. Yet that is what its
        # users do after changing the weights, and it fails while any block is pinned.
        reset = self._manager.reset_prefix_cache

        def reset_prefix_cache(*arguments: object, **options: object) -> bool:
            self.distrust_weights()
            with self._saves.pins.lifted():
                succeeded: bool = reset(*arguments, **options)
            self._weight_checks.note_reset(succeeded)
            if succeeded and self._saves.events:
                self._saves.events.forget()
            return succeeded

        self._manager.reset_prefix_cache = reset_prefix_cache

    def _clear(self) -> None:
        self._must_clear = bool(self._saves)
        try:
            for group in self._groups:
                for store, space in group.shards:
                    store.clear(space)
        except Error as error:
            logger.warning("Tenure could not clear its blocks, and uses new keys: %s", error)
            self._chains.start_afresh()
