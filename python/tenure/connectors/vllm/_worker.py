"""The half of the connector that runs in each of vLLM's workers: it moves the bytes."""

from __future__ import annotations

import socket
from dataclasses import dataclass

import torch
from vllm import envs
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults
from vllm.logger import init_logger
from vllm.v1.kv_cache_interface import KVCacheConfig, group_kernel_blocks

from tenure import BlockStore, BlockTransfer, Layout, Namespace

from .._identity import digest
from . import _model
from ._messages import Handshake, Orders, Report, Shard
from ._stats import TenureStats
from ._weights import Weights

logger = init_logger(f"vllm.{__name__}")

# Seconds after which a save is cancelled, if requests are waiting for its blocks; and seconds that
# it is given where the engine must wait for it.
_GRACE = 0.25
_PATIENCE = 5.0


@dataclass(frozen=True)
class _Cache:
    space: Namespace
    layout: Layout


class WorkerHalf:
    def __init__(
        self,
        config: VllmConfig,
        cache: KVCacheConfig,
        tensors: dict[str, torch.Tensor],
        store: BlockStore,
    ) -> None:
        self._store = store
        parallel = config.parallel_config
        self._rank = parallel.rank % parallel.world_size
        stage = self._rank * parallel.pipeline_parallel_size // parallel.world_size
        self.is_last_stage: bool = stage == parallel.pipeline_parallel_size - 1
        first_replica = _first_replica(config, cache, self._rank)
        self._is_writer = self._rank == first_replica

        # An engine in its user's process goes to sleep, and unmaps its cache, without another step.
        self._waits_for_saves = (
            config.model_config.enable_sleep_mode and not envs.VLLM_ENABLE_V1_MULTIPROCESSING
        )

        # Once a sample has shown other weights, every key is wrong until the next checksum.
        self._weights = Weights(config)
        self._has_wrong_keys = False
        self._wrong_loads: set[str] = set()

        self._shards: list[Shard] = []
        self._caches: dict[int, _Cache] = {}
        self._loads: dict[str, list[BlockTransfer]] = {}
        self._saves: dict[int, BlockTransfer] = {}
        self._report = Report()
        self._stats = TenureStats()

        identity = [
            _model.describe_engine(config),
            config.kv_transfer_config.get_from_extra_config("namespace", ""),
            cache.kv_cache_layout,
            first_replica,
        ]
        for number in cache.prefix_cacheable_group_ids:
            self._register(config, cache, number, tensors, identity)

    def handshake(self) -> Handshake:
        """vLLM asks after its warm-up, which may repack weights."""
        return Handshake(socket.gethostname(), self._weights.identify(), self._shards)

    def start_loads(self, orders: Orders) -> None:
        for request_id, spans in orders.loads.items():
            self._loads[request_id] = [
                self._store.load(cache.space, span.keys, cache.layout, span.blocks)
                for span in spans
                if (cache := self._caches.get(span.group))
            ]
        self._check_weights(orders)  # while the loads run

    def start_saves(self, orders: Orders) -> None:
        if orders.short_of_blocks:
            for transfer in self._saves.values():
                if transfer.seconds > _GRACE:
                    transfer.cancel()
        for serial, span in orders.saves.items():
            cache = self._caches.get(span.group)
            if cache is None or not self._is_writer or self._has_wrong_keys:
                self._report.ended_saves.append(serial)
                continue
            self._saves[serial] = self._store.save(
                cache.space,
                span.keys,
                cache.layout,
                span.blocks,
                parent=span.parent,
                chained=span.chained,
            )
        if self._waits_for_saves:
            self._finish_saves()

    def poll_loads(self, finished_requests: set[str]) -> KVConnectorTransferResults:
        results = KVConnectorTransferResults()
        for request_id, transfers in list(self._loads.items()):
            if request_id in finished_requests:
                for transfer in transfers:
                    transfer.cancel()
            if not all(transfer.done() for transfer in transfers):
                continue
            del self._loads[request_id]
            results.finished_recving.add(request_id)
            for transfer in transfers:
                self._stats.record("load", transfer)
            causes = [t.error or "a block was evicted or damaged" for t in transfers if t.failed]
            if request_id in self._wrong_loads:
                self._wrong_loads.remove(request_id)
                causes = ["the weights have changed"]
            if causes and request_id not in finished_requests:
                results.failed_recving.add(request_id)
                logger.warning("Tenure could not load for request %r: %s", request_id, causes[0])
        return results

    def take_report(self) -> Report | None:
        self._poll_saves()
        report, self._report = self._report, Report()
        return report if report != self._report else None

    def take_stats(self) -> TenureStats | None:
        self._poll_saves()
        stats, self._stats = self._stats, TenureStats()
        return None if stats.is_empty() else stats

    def shut_down(self) -> None:
        for transfers in self._loads.values():
            for transfer in transfers:
                transfer.cancel()
        self._finish_saves()

    def _register(
        self,
        config: VllmConfig,
        cache: KVCacheConfig,
        number: int,
        tensors: dict[str, torch.Tensor],
        identity: list[object],
    ) -> None:
        group = cache.kv_cache_groups[number]
        layers = {
            name: group_kernel_blocks(tensors[name], cache.num_blocks) for name in group.layer_names
        }
        if not layers:  # they are all in other pipeline stages
            return
        # A layer may share the cache of another.
        layout = Layout.strided(list({each.data_ptr(): each for each in layers.values()}.values()))
        modules = config.compilation_config.static_forward_context
        kernels = [_model.describe_layer(modules.get(name), layers[name]) for name in layers]
        shard = Shard(number, layout.block_size, digest([identity, group, kernels]))
        self._caches[number] = _Cache(shard.space, layout)
        self._shards.append(shard)

    def _check_weights(self, orders: Orders) -> None:
        if orders.checksum_weights:
            self._report.weights[self._rank] = self._weights.identify()
            self._has_wrong_keys = False
        elif orders.sample_weights and not self._has_wrong_keys:
            self._has_wrong_keys = self._report.weights_changed = self._weights.have_changed()
        if self._has_wrong_keys:
            self._wrong_loads.update(self._loads)

    def _poll_saves(self) -> None:
        for serial in [serial for serial, transfer in self._saves.items() if transfer.done()]:
            self._stats.record("save", self._saves.pop(serial))
            self._report.ended_saves.append(serial)

    def _finish_saves(self) -> None:
        for transfer in self._saves.values():
            if not transfer.wait(max(0.0, _PATIENCE - transfer.seconds)):
                transfer.cancel()


def _first_replica(config: VllmConfig, cache: KVCacheConfig, rank: int) -> int:
    """The lowest rank whose cache has the same bytes, as those of a latent-attention model do."""
    parallel = config.parallel_config
    tensor_ranks = parallel.tensor_parallel_size
    if parallel.decode_context_parallel_size == 1:
        # The ranks of prefill context parallelism then gather all tokens.
        rank -= rank // tensor_ranks % parallel.prefill_context_parallel_size * tensor_ranks
    return int(rank - rank % cache.kv_tp_replicas)
