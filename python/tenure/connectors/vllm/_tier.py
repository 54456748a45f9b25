"""A secondary tier for vLLM's own offloading, below its cache in host memory."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.v1.kv_offload.base import (
    LookupResult,
    Medium,
    OffloadingSpec,
    ReqContext,
    RequestOffloadingContext,
    get_offload_group_idx,
)
from vllm.v1.kv_offload.tiering.base import JobResult, SecondaryTierManager, TransferJob

from tenure import BlockStatus, BlockStore, BlockTransfer, Layout, Namespace

from .._identity import checkpoint_version, digest, settings
from .._server import connect
from . import _model

try:
    from vllm.v1.kv_offload.tiering.async_lookup import AsyncLookupManager
except ImportError:  # vLLM 0.36
    from vllm.v1.kv_offload.async_lookup import AsyncLookupManager

logger = init_logger(f"vllm.{__name__}")


class _Lookups(AsyncLookupManager):
    """Asks the store about each step's keys together, on a thread of its own."""

    def __init__(self, store: BlockStore, space: Namespace) -> None:
        self._store = store
        self._space = space
        super().__init__("tenure")

    def batch_lookup(self, keys: list[bytes], req_context: ReqContext) -> list[bool]:
        # The keys of the first group are a prefix, in order. Looking them up is the request's use.
        group = get_offload_group_idx(keys[0])
        prefix = list(takewhile(lambda key: get_offload_group_idx(key) == group, keys))
        found = self._store.lookup(self._space, prefix)
        rest = keys[found:]
        return [True] * found + (self._store.contains(self._space, rest) if rest else [])


class TenureTier(SecondaryTierManager):
    """Only `drain_jobs` and `shutdown` wait for the store."""

    medium = Medium.STORAGE

    def __init__(
        self,
        offloading_spec: OffloadingSpec,
        *arguments: Any,
        store: str | None = None,
        namespace: str = "",
        **options: Any,
    ) -> None:
        super().__init__(offloading_spec, *arguments, **options)
        self._space = Namespace(engine=digest([_describe(offloading_spec), namespace]))
        self._layout = Layout.contiguous(
            self._primary_kv_view.cast("B"), layers=1, parts=1, part_size=self.block_size_bytes
        )
        self._store = connect(store, logger).with_block_size(self.block_size_bytes)
        self._lookups = _Lookups(self._store, self._space)
        self._jobs: dict[int, tuple[TransferJob, BlockTransfer]] = {}

    def on_new_request(self, req_context: ReqContext) -> RequestOffloadingContext:
        return RequestOffloadingContext()

    def lookup(self, key: bytes, req_context: ReqContext) -> LookupResult:
        found = self._lookups.lookup(key, req_context)
        if found is None:
            return LookupResult.RETRY
        return LookupResult.HIT if found else LookupResult.MISS

    def on_schedule_end(self, context: object) -> None:
        self._lookups.flush()

    def on_request_finished(self, req_context: ReqContext) -> None:
        self._lookups.cleanup(req_context.req_id)

    def submit_store(self, job_metadata: TransferJob) -> None:
        # A job mixes groups, and does not say which chunk follows which.
        transfer = self._store.save(*self._arguments(job_metadata), chained=False)
        self._jobs[job_metadata.job_id] = job_metadata, transfer

    def submit_load(self, job_metadata: TransferJob) -> None:
        transfer = self._store.load(*self._arguments(job_metadata))
        self._jobs[job_metadata.job_id] = job_metadata, transfer

    def get_finished_jobs(self) -> Iterable[JobResult]:
        ended = [number for number, (_, transfer) in self._jobs.items() if transfer.done()]
        return [self._result(*self._jobs.pop(number)) for number in ended]

    def has_pending_work(self) -> bool:
        return bool(self._jobs)

    def drain_jobs(self) -> None:
        for _, transfer in self._jobs.values():
            transfer.wait()

    def shutdown(self) -> None:
        self._lookups.shutdown()
        self.drain_jobs()
        self._jobs.clear()
        self._store.close()
        del self._layout  # vLLM unmaps its memory next, which it cannot while that is exported

    def _arguments(self, job: TransferJob) -> tuple[Namespace, list[bytes], Layout, list[int]]:
        return self._space, list(job.keys), self._layout, [int(chunk) for chunk in job.chunk_ids]

    def _result(self, job: TransferJob, transfer: BlockTransfer) -> JobResult:
        result = JobResult(job.job_id, success=not transfer.failed)
        result.transfer_time, result.transfer_bytes = transfer.seconds, transfer.bytes
        if job.is_promotion and transfer.failed:
            statuses = dict(zip(job.keys, transfer.statuses))
            result.successful_keys = [key for key in job.keys if statuses[key] == BlockStatus.DONE]
            # Otherwise vLLM would load them again and again.
            self._lookups.mark_miss([key for key in job.keys if statuses[key] != BlockStatus.DONE])
        return result


def _describe(spec: OffloadingSpec) -> list[object]:
    """A chunk holds the blocks of all ranks."""
    offloading, engine = spec.config, _model.held_by_caller(VllmConfig)
    return [
        _model.describe_engine(engine) if engine else checkpoint_version(offloading.model.name),
        settings(offloading, "model", "groups", "cache", "worker_kv_bytes_per_block"),
        settings(offloading, "replicated_layout", "canonical_layout", "kv_cache_layout"),
        settings(offloading.parallel, "tp_size", "pp_size", "pcp_size", "dcp_size"),
    ]
