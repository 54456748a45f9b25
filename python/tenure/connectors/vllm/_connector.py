"""vLLM's connector interface, passed on to the scheduler's half or the worker's."""

from __future__ import annotations

from typing import Any

import torch
from vllm.config import VllmConfig
from vllm.distributed.kv_events import KVCacheEvent
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    KVConnectorTransferResults,
    SupportsHMA,
)
from vllm.logger import init_logger
from vllm.v1.core.kv_cache_manager import KVCacheBlocks, KVCacheManager
from vllm.v1.core.sched.interface import PauseState, SchedulerInterface
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.request import Request

from .._server import connect, spec_in
from ._messages import Handshake, Orders, Report
from ._model import held_by_caller
from ._scheduler import SchedulerHalf
from ._stats import TenureMetrics, TenureStats
from ._worker import WorkerHalf

logger = init_logger(f"vllm.{__name__}")


class TenureConnector(KVConnectorBase_V1, SupportsHMA):
    """Keeps the KV cache in the store whose spec is `store` in `kv_connector_extra_config`."""

    _scheduler: SchedulerHalf

    def __init__(
        self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: KVCacheConfig
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        _check_supported(vllm_config, kv_cache_config)
        # A cache may forget, so a failed load must not fail its request. The scheduler reads this
        # setting after it has made the connector.
        self._kv_transfer_config.kv_load_failure_policy = "recompute"
        self._store = connect(spec_in(self._kv_transfer_config.kv_connector_extra_config), logger)
        self._worker_half: WorkerHalf | None = None

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def shutdown(self) -> None:
        if self._worker_half is not None:
            self._worker_half.shut_down()
            self._worker_half = None
        self._store.close()

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, float] | None = None) -> TenureStats:
        return TenureStats(dict(data or {}))

    @classmethod
    def build_prom_metrics(
        cls,
        vllm_config: VllmConfig,
        metric_types: dict[type, type],
        labelnames: list[str],
        per_engine_labelvalues: dict[int, list[object]],
    ) -> TenureMetrics:
        return TenureMetrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)

    # In the scheduler.

    def bind_kv_cache_manager(self, kv_cache_manager: KVCacheManager) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        self._scheduler = SchedulerHalf(
            self._vllm_config, self._kv_cache_config, kv_cache_manager, self._store
        )

    def set_xfer_handshake_metadata_pp_aware(
        self, metadata: dict[tuple[int, int], Handshake]
    ) -> None:
        self._scheduler.meet_workers(metadata.values())

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._scheduler.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(
        self, request: Request, blocks: KVCacheBlocks, num_external_tokens: int
    ) -> None:
        self._scheduler.admit(request, num_external_tokens)

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> Orders:
        return self._scheduler.end_step(scheduler_output)

    def update_connector_output(self, connector_output: KVConnectorOutput) -> None:
        if connector_output.kv_connector_worker_meta is not None:
            self._scheduler.hear(connector_output.kv_connector_worker_meta)

    def request_finished(self, request: Request, block_ids: object) -> tuple[bool, None]:
        self._scheduler.finish(request)
        return False, None

    request_finished_all_groups = request_finished

    def has_pending_push_work(self) -> bool:
        return self._scheduler.is_saving()

    def has_pending_block_frees(self) -> bool:
        return self._scheduler.will_free_blocks()

    def take_events(self) -> list[KVCacheEvent]:
        return self._scheduler.take_events()

    def reset_cache(self) -> bool:
        # vLLM also calls this as it pauses or sleeps, which is no wish to erase shared blocks.
        scheduler = held_by_caller(SchedulerInterface)
        if scheduler is not None and scheduler.pause_state == PauseState.UNPAUSED:
            self._scheduler.clear()
        else:
            self._scheduler.distrust_weights()
        return True

    # In a worker.

    @property
    def _worker(self) -> WorkerHalf:
        assert self._worker_half is not None, "vLLM has not registered its KV cache"
        return self._worker_half

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        self._worker_half = WorkerHalf(
            self._vllm_config, self._kv_cache_config, kv_caches, self._store
        )

    def get_handshake_metadata(self) -> Handshake:
        return self._worker.handshake()

    def start_load_kv(self, forward_context: object, **_: Any) -> None:
        self._worker.start_loads(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once its load has ended."""

    def save_kv_layer(self, *_: Any, **__: Any) -> None:
        """All layers are saved together, which lets the model run as one CUDA graph."""

    def wait_for_save(self) -> None:
        if self._worker.is_last_stage:
            self._worker.start_saves(self._get_connector_metadata())

    def get_transfer_results(self, finished_req_ids: set[str]) -> KVConnectorTransferResults:
        # With speculative decoding, vLLM calls `wait_for_save` only where the drafter runs.
        if not self._worker.is_last_stage:
            self._worker.start_saves(self._get_connector_metadata())
        return self._worker.poll_loads(finished_req_ids)

    def build_connector_worker_meta(self) -> Report | None:
        return self._worker.take_report()

    def get_kv_connector_stats(self) -> TenureStats | None:
        return self._worker_half.take_stats() if self._worker_half else None


def _check_supported(config: VllmConfig, cache: KVCacheConfig) -> None:
    def refuse(what: str) -> None:
        raise ValueError(f"TenureConnector does not support {what}")

    parallel = config.parallel_config
    if parallel.distributed_executor_backend == "external_launcher" and parallel.world_size > 1:
        refuse("external_launcher with several ranks, whose schedulers would disagree on hits")
    if config.model_config.is_diffusion:
        refuse("diffusion models")
    mode = getattr(config.cache_config, "mamba_cache_mode", "align")  # vLLM 0.36 has no other
    if cache.has_mamba_layers and not (
        config.cache_config.enable_prefix_caching and mode == "align"
    ):
        refuse("recurrent layers without --enable-prefix-caching --mamba-cache-mode align")
    for group in cache.kv_cache_groups:
        if group.host_resident or not group.enable_kv_transfer:
            refuse("HiSparse")
        if getattr(getattr(group, "kv_cache_spec", None), "non_causal", False):
            refuse("attention that is not causal, since later tokens change a prefix's cache")
