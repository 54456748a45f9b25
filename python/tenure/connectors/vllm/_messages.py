"""What the connector's scheduler and workers tell each other, through vLLM."""

from __future__ import annotations

from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from tenure import Namespace


@dataclass(frozen=True)
class Shard:
    """One rank's part of one KV cache group. Ranks that hold the same bytes have equal shards."""

    group: int
    block_size: int
    identity: str

    @property
    def space(self) -> Namespace:
        return Namespace(engine=self.identity)


@dataclass
class Handshake(KVConnectorHandshakeMetadata):
    """From each worker, once."""

    host: str
    weights: str  # their checksum, or empty if the shards' identities describe them
    shards: list[Shard]


@dataclass
class Span:
    """Blocks of one KV cache group, and their keys."""

    group: int
    keys: list[bytes]
    blocks: list[int]
    parent: bytes | None = None
    chained: bool = False


@dataclass
class Orders(KVConnectorMetadata):
    """From the scheduler to every worker, with each step."""

    loads: dict[str, list[Span]] = field(default_factory=dict)  # by request
    saves: dict[int, Span] = field(default_factory=dict)  # by a serial number
    short_of_blocks: bool = False  # saves hold blocks that requests are waiting for
    checksum_weights: bool = False
    sample_weights: bool = False


@dataclass
class Report(KVConnectorWorkerMetadata):
    """From the workers to the scheduler, after a step."""

    ended_saves: list[int] = field(default_factory=list)  # once for each worker
    weights: dict[int, str] = field(default_factory=dict)  # by rank, as in a handshake
    weights_changed: bool = False  # by a sample

    def aggregate(self, other: Report) -> Report:
        return Report(
            self.ended_saves + other.ended_saves,
            self.weights | other.weights,
            self.weights_changed or other.weights_changed,
        )
