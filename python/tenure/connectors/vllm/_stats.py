"""Counters for vLLM's log and for its Prometheus endpoint. They are sums over the ranks."""

from __future__ import annotations

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from tenure import BlockStatus, BlockTransfer

_COUNTERS = {
    "load_blocks": "Blocks loaded from Tenure.",
    "load_bytes": "Bytes loaded from Tenure.",
    "load_seconds": "Time from the start to the end of each load.",
    "load_failed_blocks": "Blocks that were looked up but not loaded.",
    "save_blocks": "Blocks saved to Tenure.",
    "save_bytes": "Bytes saved to Tenure.",
    "save_seconds": "Time from the start to the end of each save.",
    "save_failed_blocks": "Blocks not saved, for want of room, time or a server.",
}


class TenureStats(KVConnectorStats):
    def record(self, direction: str, transfer: BlockTransfer) -> None:
        self._add(
            {
                f"{direction}_blocks": transfer.statuses.count(BlockStatus.DONE),
                f"{direction}_bytes": transfer.bytes,
                f"{direction}_seconds": transfer.seconds,
                f"{direction}_failed_blocks": len(transfer.failed),
            }
        )

    def aggregate(self, other: KVConnectorStats) -> TenureStats:
        total = TenureStats(dict(self.data))
        total._add(other.data)
        return total

    def reduce(self) -> dict[str, float]:
        return {f"tenure_{name}": round(value, 3) for name, value in sorted(self.data.items())}

    def is_empty(self) -> bool:
        return not self.data

    def reset(self) -> None:
        self.data.clear()

    def _add(self, counts: dict[str, float]) -> None:
        for name, value in counts.items():
            self.data[name] = self.data.get(name, 0) + value


class TenureMetrics(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters = {}
        for name, meaning in _COUNTERS.items():
            counter = self._counter_cls(f"vllm:tenure_{name}", meaning, labelnames=self._labelnames)
            for engine, labels in self.per_engine_labelvalues.items():
                self._counters[name, engine] = counter.labels(*labels)

    def observe(self, transfer_stats_data: dict[str, float], engine_idx: int = 0) -> None:
        for name, value in transfer_stats_data.items():
            self._counters[name, engine_idx].inc(value)
